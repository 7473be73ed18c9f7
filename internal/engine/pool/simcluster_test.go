package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corev1fake "k8s.io/client-go/kubernetes/typed/core/v1/fake"
	"k8s.io/client-go/rest"
	clienttesting "k8s.io/client-go/testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// This file simulates an API server, a node and its pods' wrappers, for a real Pool on the clock of testing/synctest.

const (
	// startCPU is the CPU time that the node spends on starting a pod.
	startCPU = 300 * time.Millisecond
	// statusLag is how long the kubelet takes to report that a pod is ready, and stopTime how long it takes to remove one.
	statusLag = 700 * time.Millisecond
	stopTime  = time.Second
	// nodeMemory is in bytes.
	nodeMemory = 8 << 30
)

// A machine describes a simulated cluster. A zero quota or nodePods sets no limit.
type machine struct {
	cores    float64
	quota    int
	nodePods int
	// startTime is how long a pod's start waits, beside its startCPU.
	startTime time.Duration
	roundTrip time.Duration
	// uploadTime is how long an upload of the wrapper takes alone on the uplink. It is zero if there is a webhook.
	uploadTime time.Duration
}

// A sharedResource divides its capacity evenly among its users, as a CPU or a link does. No user gets more than 1.
type sharedResource struct {
	capacity float64

	mu      sync.Mutex
	users   int
	peak    int
	changed chan struct{}
}

func (r *sharedResource) addUsers(n int) (share float64, changed <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n != 0 {
		if r.changed != nil {
			close(r.changed)
		}
		r.changed = make(chan struct{})
		r.users += n
		r.peak = max(r.peak, r.users)
	}
	return min(1, r.capacity/float64(r.users)), r.changed
}

// use returns once the caller has had the resource for so long.
func (r *sharedResource) use(ctx context.Context, work time.Duration) error {
	if work <= 0 {
		return nil
	}
	r.addUsers(1)
	defer r.addUsers(-1)
	for {
		share, changed := r.addUsers(0)
		begun := time.Now()
		select {
		case <-time.After(time.Duration(float64(work) / share)):
			return nil
		case <-changed:
			work -= time.Duration(float64(time.Since(begun)) * share)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A simPod is a pod with its wrapper. The cluster's mutex guards the fields that change.
type simPod struct {
	object *corev1.Pod
	// life ends when the pod is removed or killed.
	life context.Context
	kill context.CancelFunc
	// turn holds a token while a call runs. uploaded is closed when the wrapper has arrived.
	turn     chan struct{}
	uploaded chan struct{}
	watchers []*watch.RaceFreeFakeWatcher

	isListening bool
	calls       int
	lastUsed    time.Time
}

type simCluster struct {
	corev1client.CoreV1Interface
	wrapperpb.UnimplementedWrapperServer
	machine
	cpu      sharedResource
	uplink   sharedResource
	listener *bufconn.Listener
	server   *grpc.Server

	mu   sync.Mutex
	pods map[string]*simPod
	tally
}

// A tally is what a simulated cluster has counted.
type tally struct {
	requests, created, deleted int
	// addedPodsRun counts the pods that were added for load, and got a node.
	addedPodsRun int
	// runs counts how often each call's function has started, and killedRuns the runs that ended with their pod.
	runs       map[string]int
	killedRuns int
	// peakPods is the most pods that any one function has had, without those that were terminating.
	peakPods int
}

func newSimCluster(m machine) *simCluster {
	c := &simCluster{machine: m, listener: bufconn.Listen(16 << 10), server: grpc.NewServer(), pods: map[string]*simPod{}}
	c.cpu.capacity = m.cores
	c.uplink.capacity = 1
	c.runs = map[string]int{}
	wrapperpb.RegisterWrapperServer(c.server, c)
	go func() { _ = c.server.Serve(c.listener) }() // It ends with stop.
	return c
}

func (c *simCluster) stop() {
	c.server.Stop()
	c.locked(func() {
		for _, pod := range c.pods {
			pod.kill()
		}
	})
	time.Sleep(time.Hour) // Let the timers run out, so that the bubble can end.
}

func (c *simCluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// jitter returns a few microseconds that depend on a key. It orders events that would otherwise fall on one instant.
func jitter(key string) time.Duration { return time.Duration(crc32.ChecksumIEEE([]byte(key)) % 50000) }

// request counts a request to the API server, and runs its handler half a round trip later.
func (c *simCluster) request(key string, handle func()) {
	time.Sleep(c.roundTrip/2 + jitter(key))
	c.locked(func() {
		c.requests++
		handle()
	})
	time.Sleep(c.roundTrip / 2)
}

func (c *simCluster) sortedPods() []*simPod {
	return slices.SortedFunc(maps.Values(c.pods), func(a, b *simPod) int { return cmp.Compare(a.object.UID, b.object.UID) })
}

// change replaces a pod's object, and tells its watchers.
func (p *simPod) change(edit func(*corev1.Pod)) {
	p.object = p.object.DeepCopy()
	edit(p.object)
	for _, watcher := range p.watchers {
		watcher.Modify(p.object)
	}
}

// schedule binds the oldest pods that fit on the node, and marks the others as unschedulable.
func (c *simCluster) schedule() {
	memoryOf := func(pod *simPod) int64 { return pod.object.Spec.Containers[0].Resources.Requests.Memory().Value() }
	bound := 0
	free := int64(nodeMemory)
	for _, pod := range c.pods {
		if pod.object.Spec.NodeName != "" {
			bound++
			free -= memoryOf(pod)
		}
	}
	for _, pod := range c.sortedPods() {
		if pod.object.Spec.NodeName != "" {
			continue
		}
		reason := ""
		if memoryOf(pod) > free {
			reason = "0/1 nodes are available: 1 Insufficient memory."
		} else if c.nodePods > 0 && bound >= c.nodePods {
			reason = "0/1 nodes are available: 1 Too many pods."
		}
		pod.change(func(object *corev1.Pod) {
			object.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: reason}}
			if reason == "" {
				object.Spec.NodeName = "node"
				object.Status = corev1.PodStatus{StartTime: new(metav1.Now())}
			}
		})
		if reason == "" {
			bound++
			free -= memoryOf(pod)
			if podspec.IsAdded(pod.object) {
				c.addedPodsRun++
			}
			go c.runKubelet(pod)
		}
	}
}

func (c *simCluster) runKubelet(pod *simPod) {
	report := func(edit func(*corev1.PodStatus)) {
		c.locked(func() {
			if pod.life.Err() == nil {
				pod.change(func(object *corev1.Pod) { edit(&object.Status) })
			}
		})
	}
	running := corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}
	if cmp.Or(c.cpu.use(pod.life, startCPU), sleep(pod.life, c.startTime)) != nil {
		return
	}
	if c.uploadTime > 0 {
		report(func(status *corev1.PodStatus) {
			status.InitContainerStatuses = []corev1.ContainerStatus{{Name: templating.CopyContainer, State: running}}
		})
		select {
		case <-pod.uploaded:
		case <-pod.life.Done():
		}
	}
	report(func(status *corev1.PodStatus) {
		status.InitContainerStatuses = nil
		status.Conditions = []corev1.PodCondition{{Type: corev1.PodInitialized, Status: corev1.ConditionTrue}}
	})
	time.Sleep(100 * time.Millisecond)
	c.locked(func() {
		pod.isListening = pod.object.DeletionTimestamp == nil
		pod.lastUsed = time.Now()
	})
	time.Sleep(statusLag)
	report(func(status *corev1.PodStatus) {
		status.ContainerStatuses = []corev1.ContainerStatus{{Name: templating.FunctionContainer, State: running}}
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
	})
}

func (c *simCluster) remove(pod *simPod) {
	if pod.life.Err() != nil {
		return
	}
	pod.kill()
	delete(c.pods, pod.object.Name)
	for _, watcher := range pod.watchers {
		watcher.Delete(pod.object)
	}
	c.schedule()
}

func (c *simCluster) upload(ctx context.Context, object *corev1.Pod, _ func(int)) error {
	var pod *simPod
	c.request("attach "+object.Name, func() { pod = c.podWithUID(string(object.UID)) })
	if pod == nil {
		return podclient.ErrGone
	}
	if err := c.uplink.use(ctx, c.uploadTime); err != nil {
		return err
	}
	close(pod.uploaded)
	return nil
}

func (c *simCluster) podWithUID(uid string) *simPod {
	for _, pod := range c.pods {
		if string(pod.object.UID) == uid {
			return pod
		}
	}
	return nil
}

// The API server.

type simPods struct {
	corev1client.PodInterface
	*simCluster
}

type simEvents struct {
	corev1client.EventInterface
	cluster *simCluster
}

func (c *simCluster) Pods(string) corev1client.PodInterface     { return simPods{simCluster: c} }
func (c *simCluster) Events(string) corev1client.EventInterface { return simEvents{cluster: c} }

func (e simEvents) List(context.Context, metav1.ListOptions) (*corev1.EventList, error) {
	e.cluster.request("events", func() {})
	return new(corev1.EventList), nil
}

// admittedPods caches admit across simulations, since filling a pod in takes milliseconds.
var admittedPods sync.Map

func admit(pod *corev1.Pod) *corev1.Pod {
	key := fmt.Sprint(pod.Name, podspec.IsAdded(pod))
	if cached, ok := admittedPods.Load(key); ok {
		return cached.(*corev1.Pod).DeepCopy()
	}
	wrapper := admission.Wrapper{Image: "registry.example/wrapper", Architectures: []string{"amd64"}}
	admitted, err := admission.AdmitLocally(context.Background(), pod, wrapper, admission.Registries{})
	if err != nil {
		panic(err)
	}
	admittedPods.Store(key, admitted)
	return admitted.DeepCopy()
}

func (c simPods) Create(_ context.Context, object *corev1.Pod, _ metav1.CreateOptions) (created *corev1.Pod, err error) {
	c.request("create "+object.Name, func() {
		if c.quota > 0 && len(c.pods) >= c.quota {
			refusal := fmt.Errorf("exceeded quota: q, requested: pods=1, used: pods=%d, limited: pods=%d", len(c.pods), c.quota)
			err = apierrors.NewForbidden(corev1.Resource("pods"), object.Name, refusal)
			return
		}
		if c.pods[object.Name] != nil {
			err = apierrors.NewAlreadyExists(corev1.Resource("pods"), object.Name)
			return
		}
		c.created++
		created = admit(object)
		created.UID = types.UID(fmt.Sprintf("%06d", c.created))
		created.CreationTimestamp = metav1.Now()
		for i := range created.Spec.InitContainers {
			created.Spec.InitContainers[i].Stdin = c.uploadTime > 0
		}
		pod := &simPod{object: created, turn: make(chan struct{}, 1), uploaded: make(chan struct{})}
		pod.life, pod.kill = context.WithCancel(context.Background())
		c.pods[object.Name] = pod
		siblings := slices.DeleteFunc(c.sortedPods(), func(other *simPod) bool {
			return other.object.Labels[podspec.HashLabel] != object.Labels[podspec.HashLabel] || other.object.DeletionTimestamp != nil
		})
		c.peakPods = max(c.peakPods, len(siblings))
		c.schedule()
	})
	return created, err
}

func (c simPods) Get(_ context.Context, name string, _ metav1.GetOptions) (found *corev1.Pod, err error) {
	c.request("get "+name, func() {
		if pod := c.pods[name]; pod != nil {
			found = pod.object
		} else {
			err = apierrors.NewNotFound(corev1.Resource("pods"), name)
		}
	})
	return found, err
}

func (c simPods) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	_, hash, _ := strings.Cut(options.LabelSelector, "=")
	_, name, _ := strings.Cut(options.FieldSelector, "=")
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
	c.request("list "+hash+name, func() {
		for _, pod := range c.sortedPods() {
			if (hash == "" || pod.object.Labels[podspec.HashLabel] == hash) && (name == "" || pod.object.Name == name) {
				list.Items = append(list.Items, *pod.object)
			}
		}
	})
	return list, nil
}

// GetLogs returns a log that is not empty, since no simulated command dies before its upload.
func (c simPods) GetLogs(name string, options *corev1.PodLogOptions) *rest.Request {
	c.request("logs "+name, func() {})
	return (&corev1fake.FakeCoreV1{Fake: new(clienttesting.Fake)}).Pods("").GetLogs(name, options)
}

func (c simPods) Watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	_, name, _ := strings.Cut(options.FieldSelector, "=")
	watcher := watch.NewRaceFreeFake()
	c.request("watch "+name, func() {
		pod := c.pods[name]
		if pod == nil { // It went after the list.
			watcher.Delete(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}})
			return
		}
		pod.watchers = append(pod.watchers, watcher)
		watcher.Modify(pod.object)
	})
	return watcher, nil
}

func (c simPods) Delete(_ context.Context, name string, options metav1.DeleteOptions) error {
	c.request("delete "+name, func() {
		pod := c.podWithUID(string(*options.Preconditions.UID))
		if pod == nil || pod.object.DeletionTimestamp != nil {
			return
		}
		c.deleted++
		if *options.GracePeriodSeconds == 0 {
			c.remove(pod)
			return
		}
		pod.isListening = false
		pod.change(func(object *corev1.Pod) { object.DeletionTimestamp = new(metav1.Now()) })
		go func() {
			select {
			case pod.turn <- struct{}{}: // Its call has ended.
			case <-pod.life.Done():
			}
			time.Sleep(stopTime)
			c.locked(func() { c.remove(pod) })
		}()
	})
	return nil
}

// Port-forward.

type simRoute struct {
	cluster *simCluster
	uid     types.UID
}

func (c *simCluster) Route(pod *corev1.Pod, _ *podspec.Spec) dial.Route {
	if pod.Spec.NodeName == "" {
		return nil
	}
	return simRoute{cluster: c, uid: pod.UID}
}

func (r simRoute) Open(ctx context.Context) (net.Conn, error) {
	isListening := false
	r.cluster.request("dial "+string(r.uid), func() {
		pod := r.cluster.podWithUID(string(r.uid))
		isListening = pod != nil && pod.isListening
	})
	if !isListening {
		return nil, errors.New("connection refused")
	}
	return r.cluster.listener.DialContext(ctx)
}

func (simRoute) Authority() string { return "pod" }
func (simRoute) Close()            {}

// The wrappers. One gRPC server plays them all, since each request names its pod.

var errPodIsGone = status.Error(codes.Unavailable, "the pod is gone")

func (c *simCluster) Status(_ context.Context, req *wrapperpb.StatusRequest) (reply *wrapperpb.StatusResponse, err error) {
	time.Sleep(c.roundTrip + jitter(req.GetPodUid()))
	c.locked(func() {
		pod := c.podWithUID(req.GetPodUid())
		if pod == nil || !pod.isListening {
			err = errPodIsGone
			return
		}
		if req.GetKeepWarm() {
			pod.lastUsed = time.Now()
		}
		left := podspec.TTL(pod.object) - time.Since(pod.lastUsed)
		reply = &wrapperpb.StatusResponse{CallsActive: int32(pod.calls), RetiresInMs: new(left.Milliseconds())}
	})
	return reply, err
}

// Run serves a call whose one variable is "ID WAIT CPU", with both times in nanoseconds. It answers with the ID.
func (c *simCluster) Run(stream wrapperpb.Wrapper_RunServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	begin := first.GetBegin()
	var id string
	var wait, cpu time.Duration
	if _, err := fmt.Sscan(begin.GetEnv()[0], &id, &wait, &cpu); err != nil {
		return err
	}
	time.Sleep(c.roundTrip + jitter(id))
	pod, err := c.enter(begin)
	if err != nil {
		return err
	}
	defer c.leave(pod)
	c.locked(func() { c.runs[id]++ })
	if err := stream.Send(&wrapperpb.RunResponse{Part: &wrapperpb.RunResponse_Accepted{}}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(pod.life, time.Duration(begin.GetTimeoutMs())*time.Millisecond)
	defer cancel()
	err = cmp.Or(sleep(ctx, wait), c.cpu.use(ctx, cpu))
	if errors.Is(err, context.DeadlineExceeded) {
		return evaluator.ToStatus(evaluator.Errorf(evaluator.TimedOut, "the call %s timed out", id))
	}
	if err != nil {
		c.locked(func() { c.killedRuns++ })
		return errPodIsGone
	}
	exit := &wrapperpb.Exit{CpuTimeUs: max(cpu.Microseconds(), 1)}
	return errors.Join(
		stream.Send(&wrapperpb.RunResponse{Part: &wrapperpb.RunResponse_Stdout{Stdout: []byte(id)}}),
		stream.Send(&wrapperpb.RunResponse{Part: &wrapperpb.RunResponse_Exit{Exit: exit}}),
	)
}

// enter waits for a call's turn in its pod.
func (c *simCluster) enter(begin *wrapperpb.Begin) (pod *simPod, err error) {
	err = errPodIsGone
	c.locked(func() {
		if pod = c.podWithUID(begin.GetPodUid()); pod != nil && pod.isListening {
			pod.calls++
			err = nil
		}
	})
	if err != nil {
		return nil, err
	}
	select {
	case pod.turn <- struct{}{}:
		return pod, nil
	case <-time.After(time.Duration(begin.GetMaxWaitMs()) * time.Millisecond):
		err = status.Error(codes.ResourceExhausted, "busy")
	case <-pod.life.Done():
		err = errPodIsGone
	}
	c.locked(func() { pod.calls-- })
	return nil, err
}

func (c *simCluster) leave(pod *simPod) {
	c.locked(func() {
		pod.calls--
		pod.lastUsed = time.Now()
	})
	<-pod.turn
}
