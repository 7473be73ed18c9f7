package testcluster

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"runtime"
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

// A Node simulates the scheduler and the kubelet of one namespace. It runs a function's argv on this machine,
// in Dir, with the pod's name in the variable POD. It ignores a pod that was created with a nodeName.
//
// A test can reach its pods through the API server's port-forward, or directly with the Node as a pool.Router.
type Node struct {
	Client    kubernetes.Interface
	Namespace string
	// Name is that of the Node object.
	Name string
	Dir  string

	t    *testing.T
	work sync.WaitGroup

	mu sync.Mutex
	// running keeps the containers of deleted pods too, so that a caller who still has such a pod is refused a connection.
	running map[types.UID]*container
	byName  map[string]*container
	// programs maps a program of an image to the shell script that runs in its place.
	programs map[string]string
}

// NewNode returns the Node of a new namespace. It stops when the test ends.
func NewNode(t *testing.T) *Node {
	t.Helper()
	_, namespace := Namespace(t)
	return NodeFor(t, namespace)
}

// NodeFor returns a Node for a namespace, which need not exist yet. It stops when the test ends.
func NodeFor(t *testing.T, namespace string) *Node {
	t.Helper()
	client := Client(t)
	n := &Node{
		Client:    client,
		Namespace: namespace,
		Name:      "node-" + namespace,
		Dir:       t.TempDir(),
		t:         t,
		running:   map[types.UID]*container{},
		byName:    map[string]*container{},
		programs:  map[string]string{"/bin/busybox": `exec "$@"`},
	}
	n.register()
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

// register starts the kubelet's server, and creates the Node object that tells the API server where it is.
func (n *Node) register() {
	kubelet := n.serveKubelet()
	n.t.Cleanup(kubelet.Close)
	node := new(corev1.Node)
	node.Name = n.Name
	node.Labels = map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH}
	node.Status.NodeInfo.Architecture = runtime.GOARCH
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(kubelet.Listener.Addr().(*net.TCPAddr).Port)
	nodes := n.Client.CoreV1().Nodes()
	if _, err := nodes.Create(n.t.Context(), node, metav1.CreateOptions{}); err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { _ = nodes.Delete(context.Background(), n.Name, metav1.DeleteOptions{}) })
}

// Substitute runs a shell script in place of a program that only an image has. The script gets the program's arguments.
func (n *Node) Substitute(program, script string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.programs[program] = script
}

// Pods returns a client for the namespace's pods.
func (n *Node) Pods() corev1client.PodInterface { return n.Client.CoreV1().Pods(n.Namespace) }

// List returns the namespace's pods, sorted by name.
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

func (n *Node) containerNamed(pod string) *container {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byName[pod]
}

func (n *Node) onCreated(pod *corev1.Pod) {
	if pod.Spec.NodeName != "" {
		return
	}
	ctx, c, err := newContainer(n.t, pod)
	if err != nil {
		n.t.Error(err)
		return
	}
	n.mu.Lock()
	n.running[pod.UID] = c
	n.byName[pod.Name] = c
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
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byName, pod.Name)
}

// run binds a pod, runs it and reports its status. It ignores the errors of its requests,
// which fail only when the pod has gone or the test has ended.
func (n *Node) run(ctx context.Context, pod *corev1.Pod, c *container) {
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: n.Name},
	}
	_ = n.Pods().Bind(n.t.Context(), binding, metav1.CreateOptions{})
	n.awaitUpload(ctx, c)
	n.report(pod, corev1.PodRunning, corev1.ContainerState{Running: new(corev1.ContainerStateRunning)})
	if templating.Function(pod) == nil { // The pod is no evaluator, so it only has to exist.
		<-ctx.Done()
	} else {
		_ = wrapper.Serve(ctx, c.listener, &c.log, n.wrapperArgs(pod), environ(pod)) // Only a killed listener gives an error.
	}

	if ctx.Err() == nil {
		n.report(pod, corev1.PodSucceeded, corev1.ContainerState{Terminated: new(corev1.ContainerStateTerminated)})
		return
	}
	options := metav1.NewPreconditionDeleteOptions(string(pod.UID))
	options.GracePeriodSeconds = new(int64(0))
	_ = n.Pods().Delete(n.t.Context(), pod.Name, *options)
}

// awaitUpload keeps a pod in its first init container, if that reads stdin, until the wrapper has been uploaded.
func (n *Node) awaitUpload(ctx context.Context, c *container) {
	initContainers := c.pod.Spec.InitContainers
	if len(initContainers) == 0 || !initContainers[0].Stdin {
		return
	}
	n.SetStatus(c.pod, func(status *corev1.PodStatus) {
		running := corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}
		status.InitContainerStatuses = []corev1.ContainerStatus{{Name: initContainers[0].Name, State: running}}
	})
	select {
	case <-c.uploaded:
	case <-ctx.Done():
	}
}

// wrapperArgs returns the arguments that make a wrapper run the pod's function in Dir.
func (n *Node) wrapperArgs(pod *corev1.Pod) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	args := []string{"--", "sh", "-c", `cd "$0" && exec "$@"`, n.Dir}
	_, argv := templating.Argv(pod)
	if len(argv) > 0 && n.programs[argv[0]] != "" {
		args = append(args, "sh", "-c", n.programs[argv[0]])
	}
	for _, word := range argv {
		args = append(args, expansion.Unescape(word))
	}
	return args
}

func (n *Node) report(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	ready := corev1.ConditionFalse
	if phase == corev1.PodRunning {
		ready = corev1.ConditionTrue
	}
	n.SetStatus(pod, func(status *corev1.PodStatus) {
		status.Phase = phase
		status.PodIP = "127.0.0.1"
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
		status.InitContainerStatuses = nil
		status.ContainerStatuses = []corev1.ContainerStatus{{Name: templating.FunctionContainer, State: state}}
		status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodInitialized, Status: corev1.ConditionTrue},
			{Type: corev1.PodReady, Status: ready},
		}
	})
}

// environ returns the wrapper's environment, without the settings that need a container.
// Above all, the wrapper must not empty this machine's /tmp.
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

var writeWrapperArchive = sync.OnceValue(func() error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	path := filepath.Join(filepath.Dir(self), "fnrunner-wrapper-"+runtime.GOARCH+".tar.gz")
	return os.WriteFile(path, []byte("A Node checks this file's checksum, and runs the wrapper in the test's process."), 0o644)
})

// UseFromPlugin points the plugin at a Node, as a user's environment would: it sets KUBECONFIG and the cache's directories.
// It also puts a wrapper archive beside the test binary, which the plugin uploads where there is no webhook.
func (n *Node) UseFromPlugin(t *testing.T) {
	t.Helper()
	if err := writeWrapperArchive(); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KUBECONFIG", Kubeconfig(t, n.Namespace))
	t.Setenv("KUBECACHEDIR", t.TempDir())
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
}
