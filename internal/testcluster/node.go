package testcluster

import (
	"context"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/wrapper"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Node is the scheduler and the kubelet of one namespace, and a pool.Router. A function's
// argv runs on this machine, in Dir, with its pod's name in POD. A pod with a nodeName is left alone.
type Node struct {
	Client    kubernetes.Interface
	Namespace string
	Dir       string

	t    *testing.T
	work sync.WaitGroup

	mu      sync.Mutex
	running map[types.UID]*container
}

// A container is one pod's wrapper.
type container struct {
	listener *podListener
	// terminate is SIGTERM.
	terminate context.CancelFunc
}

// kill is SIGKILL, as far as a caller can tell.
func (c *container) kill() {
	_ = c.listener.Close()
	c.listener.breakConnections()
	c.terminate()
}

// NewNode returns the Node of a new namespace. It ends with the test.
func NewNode(t *testing.T) *Node {
	t.Helper()
	client, namespace := Namespace(t)
	n := &Node{Client: client, Namespace: namespace, Dir: t.TempDir(), t: t, running: map[types.UID]*container{}}
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(namespace))
	_, err := factory.Core().V1().Pods().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { n.onCreated(object.(*corev1.Pod)) },
		UpdateFunc: func(_, object any) { n.onUpdated(object.(*corev1.Pod)) },
		DeleteFunc: n.onRemoved,
	})
	if err != nil {
		t.Fatal(err)
	}
	factory.Start(t.Context().Done())
	factory.WaitForCacheSync(t.Context().Done())
	t.Cleanup(func() {
		factory.Shutdown()
		for _, c := range n.running {
			c.kill()
		}
		n.work.Wait()
	})
	return n
}

// Pods returns the namespace's client.
func (n *Node) Pods() corev1client.PodInterface { return n.Client.CoreV1().Pods(n.Namespace) }

// List returns the namespace's pods, by name.
func (n *Node) List() []corev1.Pod {
	list, err := n.Pods().List(context.Background(), metav1.ListOptions{})
	if err != nil {
		n.t.Error(err)
	}
	return list.Items
}

// Route implements pool.Router.
func (n *Node) Route(pod *corev1.Pod, _ *podspec.Spec) dial.Route {
	c := n.container(pod)
	if c == nil {
		return nil
	}
	return dial.Address(c.listener.Addr().String())
}

// BreakConnections drops the links to a pod, which goes on serving.
func (n *Node) BreakConnections(pod *corev1.Pod) {
	if c := n.container(pod); c != nil {
		c.listener.breakConnections()
	}
}

// SetStatus changes the status of a pod, if it is still there.
func (n *Node) SetStatus(pod *corev1.Pod, change func(*corev1.PodStatus)) {
	ctx := n.t.Context()
	_ = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		current, err := n.Pods().Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil || current.UID != pod.UID {
			return err
		}
		change(&current.Status)
		_, err = n.Pods().UpdateStatus(ctx, current, metav1.UpdateOptions{})
		return err
	})
}

func (n *Node) container(pod *corev1.Pod) *container {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.running[pod.UID]
}

func (n *Node) onCreated(pod *corev1.Pod) {
	if pod.Spec.NodeName != "" {
		return
	}
	ctx, terminate := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		terminate()
		n.t.Error(err)
		return
	}
	c := &container{listener: &podListener{Listener: listener}, terminate: terminate}
	n.mu.Lock()
	n.running[pod.UID] = c
	n.mu.Unlock()
	n.work.Go(func() { n.run(ctx, pod, c) })
}

func (n *Node) onUpdated(pod *corev1.Pod) {
	if c := n.container(pod); c != nil && pod.DeletionTimestamp != nil {
		c.terminate()
	}
}

func (n *Node) onRemoved(object any) {
	pod, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	if c := n.container(pod); c != nil {
		c.kill()
	}
}

// run takes a pod through its life. A request fails only for a pod that has gone, or a test that has ended.
func (n *Node) run(ctx context.Context, pod *corev1.Pod, c *container) {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: "node"},
	}
	_ = n.Pods().Bind(n.t.Context(), binding, metav1.CreateOptions{})
	n.report(pod, corev1.PodRunning, corev1.ContainerState{Running: new(corev1.ContainerStateRunning)})

	args := []string{"--", "sh", "-c", `cd "$0" && exec "$@"`, n.Dir}
	_, argv := templating.Argv(pod)
	for _, word := range argv {
		args = append(args, expansion.Unescape(word))
	}
	_ = wrapper.Serve(ctx, c.listener, io.Discard, args, environ(pod)) // its error is that of a killed listener

	if ctx.Err() == nil {
		n.report(pod, corev1.PodSucceeded, corev1.ContainerState{Terminated: new(corev1.ContainerStateTerminated)})
		return
	}
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = new(int64(0))
	_ = n.Pods().Delete(n.t.Context(), pod.Name, *options)
}

func (n *Node) report(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	ready := corev1.ConditionFalse
	if phase == corev1.PodRunning {
		ready = corev1.ConditionTrue
	}
	n.SetStatus(pod, func(status *corev1.PodStatus) {
		status.Phase = phase
		status.ContainerStatuses = []corev1.ContainerStatus{{Name: templating.FunctionContainer, State: state}}
		status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodInitialized, Status: corev1.ConditionTrue},
			{Type: corev1.PodReady, Status: ready},
		}
	})
}

// environ leaves out the settings that need a container. Above all, the wrapper must not empty this machine's /tmp.
func environ(pod *corev1.Pod) []string {
	env := []string{"PATH=" + os.Getenv("PATH"), "POD=" + pod.Name, evaluator.EnvPodUID + "=" + string(pod.UID)}
	harmless := []string{evaluator.EnvIdleTimeout, evaluator.EnvConcurrency, evaluator.EnvToken}
	for _, variable := range templating.Function(pod).Env {
		if slices.Contains(harmless, variable.Name) {
			env = append(env, variable.Name+"="+variable.Value)
		}
	}
	return env
}
