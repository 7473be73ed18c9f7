//go:build unix

package cluster_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/webhook"
)

const system = "fnrunner-system"

// controllers do what install and uninstall wait for, in place of the controller manager. They roll out the Deployments
// of fnrunner-system, run the real webhook in this process behind its Service, and finish the deletion of namespaces.
// A request that fails is made again in the next round.
type controllers struct {
	t      *testing.T
	client kubernetes.Interface
	// stopWebhook stops the running webhook, and waits for it.
	stopWebhook func()
}

func startControllers(t *testing.T) {
	c := &controllers{t: t, client: testcluster.Client(t), stopWebhook: func() {}}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			c.rollOutDeployments(ctx)
			c.finishNamespaces(ctx)
			account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
			_, _ = c.client.CoreV1().ServiceAccounts(system).Create(ctx, account, metav1.CreateOptions{})
			time.Sleep(100 * time.Millisecond)
		}
		c.stopWebhook()
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
}

func (c *controllers) rollOutDeployments(ctx context.Context) {
	deployments := c.client.AppsV1().Deployments(system)
	list, err := deployments.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	for _, d := range list.Items {
		if d.Status.ObservedGeneration == d.Generation {
			continue
		}
		replicas := *d.Spec.Replicas
		if d.Spec.Template.Labels["crashes"] != "" {
			replicas = 0
		}
		if d.Name == "fnrunner-webhook" && !c.restartWebhook(ctx, &d, replicas) {
			continue
		}
		c.replacePods(ctx, &d, replicas)
		d.Status = appsv1.DeploymentStatus{
			ObservedGeneration: d.Generation,
			Replicas:           replicas,
			UpdatedReplicas:    replicas,
			ReadyReplicas:      replicas,
			AvailableReplicas:  replicas,
		}
		_, _ = deployments.UpdateStatus(ctx, &d, metav1.UpdateOptions{})
	}
}

func (c *controllers) replacePods(ctx context.Context, d *appsv1.Deployment, replicas int32) {
	pods := c.client.CoreV1().Pods(system)
	own := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)}
	_ = pods.DeleteCollection(ctx, *metav1.NewDeleteOptions(0), own)
	for i := range replicas {
		pod := &corev1.Pod{ObjectMeta: d.Spec.Template.ObjectMeta, Spec: d.Spec.Template.Spec}
		pod.Name = fmt.Sprint(d.Name, "-", i)
		pod.Spec.TopologySpreadConstraints = nil
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: d.Name, UID: d.UID}}
		pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
		for err == nil && pod.Status.Phase != corev1.PodRunning && c.isActive(ctx) {
			time.Sleep(20 * time.Millisecond)
			pod, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
		}
	}
}

// isActive reports whether fnrunner-system still admits pods. In a namespace that is being deleted, none is scheduled.
func (c *controllers) isActive(ctx context.Context) bool {
	namespace, err := c.client.CoreV1().Namespaces().Get(ctx, system, metav1.GetOptions{})
	return err == nil && namespace.Status.Phase == corev1.NamespaceActive
}

// restartWebhook runs the webhook with the Deployment's arguments, and reports whether it could.
func (c *controllers) restartWebhook(ctx context.Context, d *appsv1.Deployment, replicas int32) bool {
	c.stopWebhook()
	service, err := c.client.CoreV1().Services(system).Get(ctx, d.Name, metav1.GetOptions{})
	if err != nil || replicas == 0 {
		return err == nil
	}
	server := d.Spec.Template.Spec.Containers[0]
	_ = os.Setenv("WRAPPER_SERVER_IMAGE", server.Env[0].Value)
	_ = os.Setenv("POD_NAMESPACE", system)
	port := c.freePort()
	testcluster.Expose(c.t, service.Spec.ClusterIP+":443", "127.0.0.1:"+port)
	testcluster.Expose(c.t, system+":10250", "127.0.0.1:"+port)
	args := slices.Concat(server.Args, []string{"--port", port, "--metrics-port", c.freePort(), "--shutdown-delay", "0"})

	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := webhook.Run(ctx, io.Discard, args); err != nil && ctx.Err() == nil {
			c.t.Error("the webhook failed: ", err)
		}
	})
	c.stopWebhook = func() {
		cancel()
		running.Wait()
	}
	return true
}

func (c *controllers) freePort() string {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Error(err)
		return "0"
	}
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func (c *controllers) finishNamespaces(ctx context.Context) {
	namespaces := c.client.CoreV1().Namespaces()
	list, err := namespaces.List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Terminating"})
	if err != nil {
		return
	}
	objects := dynamic.NewForConfigOrDie(testcluster.Config())
	for _, namespace := range list.Items {
		if namespace.Name == system {
			c.stopWebhook()
		}
		for _, resource := range []string{"pods", "secrets", "configmaps", "podtemplates"} {
			all := objects.Resource(schema.GroupVersionResource{Version: "v1", Resource: resource}).Namespace(namespace.Name)
			_ = all.DeleteCollection(ctx, *metav1.NewDeleteOptions(0), metav1.ListOptions{})
		}
		namespace.Spec.Finalizers = nil
		_, _ = namespaces.Finalize(ctx, &namespace, metav1.UpdateOptions{})
	}
}
