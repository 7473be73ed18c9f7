package kube

import (
	"context"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchv1client "k8s.io/client-go/kubernetes/typed/batch/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// A Client holds the typed clients for the API server, and the state that RetryThroughOutage needs.
type Client struct {
	corev1client.CoreV1Interface
	Apps  appsv1client.AppsV1Interface
	Batch batchv1client.BatchV1Interface
	// Host is the API server's address.
	Host string
	// OnOutage, if set, is called after each attempt that cannot reach the API server.
	OnOutage func(error)
	// Authenticate, if set, gets valid credentials unless there are some. It runs before each request,
	// so that its time does not count towards the request's timeout.
	Authenticate func(context.Context) error
	// CachesFirstReads is set if the first read of each object may be answered from memory, and so be out of date.
	CachesFirstReads bool

	// reached is set once the API server has answered.
	reached atomic.Bool
}

// NewClient returns a Client. It makes no request.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	PreferProtobuf(config)
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	plugin, pluginErr := NewCredentialPlugin(config)
	core, coreErr := corev1client.NewForConfigAndClient(config, shared)
	apps, appsErr := appsv1client.NewForConfigAndClient(config, shared)
	batch, batchErr := batchv1client.NewForConfigAndClient(config, shared)
	client := &Client{CoreV1Interface: core, Apps: apps, Batch: batch, Host: config.Host, Authenticate: plugin.Authenticate}
	return client, errors.Join(pluginErr, coreErr, appsErr, batchErr)
}

// PreferProtobuf makes a config's typed clients use protobuf, which they decode faster than JSON.
func PreferProtobuf(config *rest.Config) {
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
}

// GetPod reads a pod.
func (c *Client) GetPod(ctx context.Context, namespace, name string) (*corev1.Pod, error) {
	return RetryThroughOutage(ctx, c, func(ctx context.Context) (*corev1.Pod, error) {
		return c.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

// ListPods returns the pods that match a label selector. The namespace is "" for all.
func (c *Client) ListPods(ctx context.Context, namespace, selector string) ([]*corev1.Pod, error) {
	list, err := RetryThroughOutage(ctx, c, func(ctx context.Context) (*corev1.PodList, error) {
		return c.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	})
	if err != nil {
		return nil, err
	}
	pods := make([]*corev1.Pod, len(list.Items))
	for i := range pods {
		pods[i] = &list.Items[i]
	}
	return pods, nil
}
