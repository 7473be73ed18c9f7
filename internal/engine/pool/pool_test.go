//go:build unix

package pool_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A fixture is a namespace and one function. That is a shell, so each call's input is its script.
type fixture struct {
	*testing.T
	*testcluster.Node
	spec *podspec.Spec
}

func newFixture(t *testing.T, settings podspec.Settings) fixture {
	t.Parallel()
	f := fixture{T: t, Node: testcluster.NewNode(t)}
	f.spec = f.specOf("shell", settings)
	return f
}

func (f fixture) specOf(name string, settings podspec.Settings) *podspec.Spec {
	settings.WrapperImage = "registry.example/wrapper"
	settings.Entrypoint = []string{"sh"}
	ref, err := image.Parse("registry.example/" + name + ":v1.0.0")
	f.must(err)
	spec, _, err := podspec.Build(ref, podspec.Template{}, settings)
	f.must(err)
	return spec
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// newPool stands for one process.
func (f fixture) newPool(options pool.Options) *pool.Pool {
	options.Client = &kube.Client{CoreV1Interface: f.Client.CoreV1()}
	options.Namespace = f.Namespace
	options.Router = f.Node
	options.Images = noRegistry{}
	p := pool.New(options)
	f.Cleanup(p.Close)
	return p
}

func (f fixture) caller() *pool.Group {
	return f.newPool(pool.Options{Retries: pool.DefaultRetries}).Group(f.spec, "", pool.Policy{MaxPods: 1})
}

type answer struct {
	stdout string
	err    error
}

func (f fixture) call(group *pool.Group, script string) answer {
	out, err := group.Evaluate(f.Context(), evaluator.Call{Stdin: []byte(script)})
	return answer{stdout: strings.TrimSpace(string(out.Stdout)), err: err}
}

// hold begins a call that lasts until release, and then prints its pod's name.
func (f fixture) hold(group *pool.Group) <-chan answer {
	result := make(chan answer, 1)
	go func() {
		result <- f.call(group, `: >begun-$$; until [ -e release ]; do sleep 0.02; done; echo $POD`)
	}()
	return result
}

func (f fixture) awaitBegun(calls int) {
	f.Helper()
	testcluster.Await(f.T, fmt.Sprint(calls, " calls to begin"), func() bool {
		begun, _ := filepath.Glob(filepath.Join(f.Dir, "begun-*"))
		return len(begun) >= calls
	})
}

func (f fixture) release() { f.must(os.WriteFile(filepath.Join(f.Dir, "release"), nil, 0o600)) }

func (f fixture) want(got answer, stdout string) {
	f.Helper()
	if got.err != nil || got.stdout != stdout {
		f.Errorf("got %q and the error %v, want %q", got.stdout, got.err, stdout)
	}
}

func (f fixture) wantPods(count int) {
	f.Helper()
	if pods := f.List(); len(pods) != count {
		f.Errorf("there are %d pods, want %d", len(pods), count)
	}
}

func (f fixture) forceDelete(name string) {
	f.must(f.Pods().Delete(f.Context(), name, *metav1.NewDeleteOptions(0)))
}

func TestColdCallersShareOnePod(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	var callers sync.WaitGroup
	for range 6 {
		callers.Go(func() { f.want(f.call(f.caller(), "echo $POD"), f.spec.Name(0)) })
	}
	callers.Wait()
	f.wantPods(1)
}

func TestSeparateCallersSpreadOverThePods(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	_, err := f.caller().Warm(t.Context(), 4)
	f.must(err)
	var results []<-chan answer
	for range 4 {
		results = append(results, f.hold(f.caller()))
	}
	f.awaitBegun(4)
	f.release()
	var used []string
	for _, result := range results {
		used = append(used, (<-result).stdout)
	}
	slices.Sort(used)
	if want := []string{f.spec.Name(0), f.spec.Name(1), f.spec.Name(2), f.spec.Name(3)}; !slices.Equal(used, want) {
		t.Errorf("got %q, want %q", used, want)
	}
}

func TestWaitForABusyPodIsToldAndBounded(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	first := f.hold(f.caller())
	f.awaitBegun(1)
	var told atomic.Bool
	observe := func(event pool.Event) { told.CompareAndSwap(false, event.Kind == pool.Busy) }
	second := f.newPool(pool.Options{ReadyTimeout: 8 * time.Second, Observe: observe}).Group(f.spec, "", pool.Policy{MaxPods: 1})
	if got := f.call(second, "echo"); problem.ReasonOf(got.err) != problem.PodBusy || !told.Load() {
		t.Errorf("got %v, and told is %t", got.err, told.Load())
	}
	f.release()
	f.want(<-first, f.spec.Name(0))
}

func TestAPipelinedCallOutlastsASlowOne(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	busy := make(chan struct{}, 8)
	p := f.newPool(pool.Options{Observe: func(event pool.Event) {
		if event.Kind == pool.Busy && len(busy) == 0 {
			busy <- struct{}{}
		}
	}})
	group := p.Group(f.spec, "", pool.Policy{MaxPods: 1, Pipelining: true})
	f.want(f.call(group, "echo quick"), "quick")
	slow := f.hold(group)
	f.awaitBegun(1)
	assigned := make(chan string, 8)
	next := make(chan answer)
	go func() {
		call := evaluator.Call{Stdin: []byte("echo next"), OnAssigned: func(pod, _ string) { assigned <- pod }}
		out, err := group.Evaluate(f.Context(), call)
		next <- answer{stdout: string(out.Stdout), err: err}
	}()
	<-busy
	f.release()
	f.want(<-slow, <-assigned)
	f.want(<-next, "next\n")
}

func TestFullQueueRefuses(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	p := f.newPool(pool.Options{})
	group := p.Group(f.spec, "", pool.Policy{MaxPods: 1, MaxQueue: 1})
	first := f.hold(group)
	f.awaitBegun(1)
	second := f.hold(group)
	testcluster.Await(t, "the second call to wait", func() bool {
		_, waiting := p.Load()
		return waiting == 1
	})
	if got := f.call(group, "echo"); !errors.Is(got.err, pool.ErrOverloaded) {
		t.Errorf("got %v", got.err)
	}
	f.release()
	f.want(<-first, f.spec.Name(0))
	f.want(<-second, f.spec.Name(0))
}

func TestCrashedSidecarEndsNoCall(t *testing.T) {
	f := newFixture(t, podspec.Settings{Network: true})
	first := f.hold(f.caller())
	f.awaitBegun(1)
	f.SetStatus(&f.List()[0], func(status *corev1.PodStatus) {
		crashed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}}
		status.InitContainerStatuses = []corev1.ContainerStatus{{Name: templating.CopyContainer, State: crashed}}
	})
	f.want(f.call(f.caller(), "echo $POD"), f.spec.Name(1))
	f.release()
	f.want(<-first, f.spec.Name(0))
}

func TestLostCallIsRunAgainOnlyWithoutNetwork(t *testing.T) {
	losses := map[string]func(fixture){
		"pod":  func(f fixture) { f.forceDelete(f.spec.Name(0)) },
		"link": func(f fixture) { f.BreakConnections(&f.List()[0]) },
	}
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, podspec.Settings{})
			result := f.hold(f.caller())
			f.awaitBegun(1)
			lose(f)
			f.awaitBegun(2)
			f.release()
			f.want(<-result, f.spec.Name(0))
		})
		t.Run(name+", with network", func(t *testing.T) {
			f := newFixture(t, podspec.Settings{Network: true})
			result := f.hold(f.caller())
			f.awaitBegun(1)
			lose(f)
			if got := <-result; got.err == nil || !strings.Contains(got.err.Error(), "is not run twice") {
				t.Errorf("got %v", got.err)
			}
		})
	}
}

func TestACallIsRunAgainOnlyAsOftenAsAllowed(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	result := f.hold(f.newPool(pool.Options{Retries: 1}).Group(f.spec, "", pool.Policy{}))
	for attempt := range 2 {
		f.awaitBegun(attempt + 1)
		f.BreakConnections(&f.List()[0])
	}
	f.release()
	if got := <-result; got.err == nil || !strings.Contains(got.err.Error(), "was lost in mid-call") {
		t.Errorf("got %q and the error %v", got.stdout, got.err)
	}
}

func TestRetiredPodIsReplaced(t *testing.T) {
	f := newFixture(t, podspec.Settings{TTL: 3 * time.Second})
	group := f.caller()
	f.want(f.call(group, "echo one"), "one")
	old := f.List()[0]
	testcluster.Await(t, "the pod to retire", func() bool { return f.List()[0].Status.Phase == corev1.PodSucceeded })
	f.want(f.call(group, "echo two"), "two")
	if pods := f.List(); len(pods) != 1 || pods[0].UID == old.UID {
		t.Errorf("got %d pods, and the first is %s", len(pods), pods[0].Status.Phase)
	}
}

// deadRouter leads nowhere for one pod, and tells when that is first wanted.
type deadRouter struct {
	*testcluster.Node
	dead     *corev1.Pod
	onWanted func()
}

func (r deadRouter) Route(pod *corev1.Pod, spec *podspec.Spec) dial.Route {
	if pod.UID != r.dead.UID {
		return r.Node.Route(pod, spec)
	}
	r.onWanted()
	return dial.Address("127.0.0.1:0")
}

func TestPodThatDiedWhileListedAsReadyIsReplaced(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	f.want(f.call(f.caller(), "echo warm"), "warm")
	dead := &f.List()[0]
	reportDeath := func() {
		f.SetStatus(dead, func(status *corev1.PodStatus) {
			status.Phase = corev1.PodFailed
			status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137}}
		})
	}
	p := pool.New(pool.Options{
		Client:    &kube.Client{CoreV1Interface: f.Client.CoreV1()},
		Namespace: f.Namespace,
		Images:    noRegistry{},
		Router:    deadRouter{Node: f.Node, dead: dead, onWanted: sync.OnceFunc(reportDeath)},
	})
	defer p.Close()
	f.want(f.call(p.Group(f.spec, "", pool.Policy{}), "echo anew"), "anew")
}

func TestPodOfAnotherDigestGetsNoCall(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	p := f.newPool(pool.Options{})
	for _, digit := range []string{"1", "2", "1"} {
		wanted := "sha256:" + strings.Repeat(digit, 64)
		var got string
		call := evaluator.Call{OnAssigned: func(_, digest string) { got = digest }}
		_, err := p.Group(f.spec, wanted, pool.Policy{}).Evaluate(t.Context(), call)
		if err != nil || got != wanted {
			t.Errorf("got %s and the error %v, want %s", got, err, wanted)
		}
	}
	f.wantPods(2)
}

func TestSinglePodIsNotReplaced(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	group := f.newPool(pool.Options{}).Group(f.spec, "", pool.Policy{SinglePod: true})
	f.want(f.call(group, "echo one"), "one")
	f.forceDelete(f.spec.Name(0))
	testcluster.Await(t, "a call to fail", func() bool {
		got := f.call(group, "echo")
		return got.err != nil && strings.Contains(got.err.Error(), "might run other code")
	})
	f.wantPods(0)
}

func TestFailureDoesNotOutliveItsCause(t *testing.T) {
	// A default limit would be lowered to fit.
	f := newFixture(t, podspec.Settings{Limits: corev1.ResourceList{"memory": resource.MustParse("1Gi")}})
	// The API server refuses every pod of ours while a namespace allows only such small ones.
	tiny := corev1.LimitRangeItem{Type: corev1.LimitTypePod, Max: corev1.ResourceList{"memory": resource.MustParse("1Mi")}}
	limit := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Name: "tiny"}}
	limit.Spec.Limits = []corev1.LimitRangeItem{tiny}
	limits := f.Client.CoreV1().LimitRanges(f.Namespace)
	_, err := limits.Create(t.Context(), limit, metav1.CreateOptions{})
	f.must(err)
	group := f.caller()
	if got := f.call(group, "echo"); problem.ReasonOf(got.err) != problem.PodSizeQuota {
		t.Fatalf("got %v", got.err)
	}
	f.must(limits.Delete(t.Context(), limit.Name, metav1.DeleteOptions{}))
	testcluster.Await(t, "a call to succeed", func() bool { return f.call(group, "echo").err == nil })
}

func TestOnlyDisposablePodsGoWithThePool(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	p := f.newPool(pool.Options{})
	f.want(f.call(p.Group(f.spec, "", pool.Policy{}), "echo kept"), "kept")
	f.want(f.call(p.Group(f.specOf("fresh", podspec.Settings{}), "", pool.Policy{Disposable: true}), "echo"), "")
	f.wantPods(2)
	p.Close()
	if pods := f.List(); len(pods) != 1 || pods[0].Name != f.spec.Name(0) {
		t.Errorf("%d pods are left", len(pods))
	}
}

type noRegistry struct{}

func (noRegistry) Resolve(context.Context, image.Request) (image.Config, error) {
	return image.Config{}, errors.New("these tests have no registry")
}
