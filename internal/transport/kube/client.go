package kube

import (
	"context"
	"errors"
	"math"
	"net"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchv1client "k8s.io/client-go/kubernetes/typed/batch/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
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
	for i, pod := range list.Items {
		pods[i] = &pod // Point to a copy, so that a pod that is kept does not keep the whole list in memory.
	}
	return pods, nil
}

// ConnectLimit is the timeout of a TCP connection to the API server. client-go's 30 seconds would look like a hang.
const ConnectLimit = 8 * time.Second

// Dial connects to the API server within ConnectLimit.
var Dial = (&net.Dialer{Timeout: ConnectLimit, KeepAlive: 30 * time.Second}).DialContext

// RequestLimit is the timeout of one request. It is longer than the webhook's, so that the webhook's error arrives.
const RequestLimit = 20 * time.Second

const (
	// retryWindow is how long a transient error is retried.
	retryWindow = 2 * time.Second
	// outageWindow is how long an unreachable API server is retried if it has answered before.
	// If it never has, its address may be wrong, so the shorter firstContactWindow applies.
	outageWindow       = 20 * time.Second
	firstContactWindow = 5 * time.Second
	// webhookWindow allows three attempts when the webhook times out. If one of its replicas
	// is on a dead node, only some requests go to that replica.
	webhookWindow = 25 * time.Second
	maxRetryDelay = time.Second
)

// Request calls the API server, retries transient errors, and explains the last error.
func Request[T any](ctx context.Context, call func(context.Context) (T, error)) (T, error) {
	return retry(ctx, call, transientWindow)
}

func transientWindow(err error) time.Duration {
	if isTransient(err) {
		return retryWindow
	}
	return 0
}

// RetryThroughOutage is like Request, but gets credentials first, and also retries while the API server is briefly unreachable.
func RetryThroughOutage[T any](ctx context.Context, c *Client, call func(context.Context) (T, error)) (result T, err error) {
	// The API server may refuse a credential before it expires. The second attempt then gets a new one.
	for range 2 {
		if c.Authenticate != nil {
			if err := c.Authenticate(ctx); err != nil {
				return result, err
			}
		}
		if result, err = retry(ctx, call, c.window); !apierrors.IsUnauthorized(err) {
			break
		}
	}
	if err == nil {
		c.reached.Store(true)
	}
	return result, err
}

// window returns how long after the first attempt an error is still retried.
func (c *Client) window(err error) time.Duration {
	if reasonOf(err) == problem.WebhookUnreachable {
		return webhookWindow
	}
	if !isOutage(err) {
		c.reached.Store(true)
		return transientWindow(err)
	}
	if c.OnOutage != nil {
		c.OnOutage(err)
	}
	if c.reached.Load() {
		return outageWindow
	}
	return firstContactWindow
}

// retry repeats a call until it succeeds, or until the time since the first attempt exceeds the error's window.
func retry[T any](ctx context.Context, call func(context.Context) (T, error), window func(error) time.Duration) (T, error) {
	var result T
	var err error
	if log := klog.FromContext(ctx); log.GetSink() != nil {
		ctx = klog.NewContext(ctx, log.WithSink(errorsAtLevel4{LogSink: log.GetSink()}))
	}
	begun := time.Now()
	delays := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: maxRetryDelay, Steps: math.MaxInt}
	// Ignore the wait's error, and return the call's, which names the cause.
	_ = delays.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, RequestLimit)
		defer cancel()
		result, err = call(ctx)
		return err == nil || time.Since(begun) >= window(err), nil
	})
	return result, Explain(err)
}

// errorsAtLevel4 keeps client-go from printing errors that it also returns, such as a response that is cut off.
type errorsAtLevel4 struct{ klog.LogSink }

func (s errorsAtLevel4) Error(err error, message string, keysAndValues ...any) {
	if s.Enabled(4) {
		s.Info(4, message, append(keysAndValues, "err", err)...)
	}
}
