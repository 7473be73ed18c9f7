//go:build unix

package pool_test

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestSweepDeletesFinishedPodsAndDisconnectsFromThem(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	p := f.newPool(pool.Options{})
	other := f.specOf("finished", podspec.Settings{})
	f.want(f.call(p.Group(f.spec, "", pool.Policy{}), "echo"), "")
	f.want(f.call(p.Group(other, "", pool.Policy{}), "echo"), "")
	f.awaitRunning()
	f.SetStatus(&f.List()[0], func(status *corev1.PodStatus) { status.Phase = corev1.PodSucceeded })

	f.must(p.Sweep(t.Context()))
	connected, _ := p.Load()
	if pods := f.List(); connected != 1 || len(pods) != 1 || pods[0].Name != f.spec.Name(0) {
		t.Errorf("%d pods are left, and %d are connected", len(pods), connected)
	}
}

// awaitRunning waits for the pods' status, which may lag behind their first answers.
func (f fixture) awaitRunning() {
	testcluster.Await(f.T, "the pods to run", func() bool {
		for _, pod := range f.List() {
			if pod.Status.Phase != corev1.PodRunning {
				return false
			}
		}
		return true
	})
}

// setQuota does the quota controller's work: it sets how many pods the namespace may have, and how many it has.
func (f fixture) setQuota(hard, used string) {
	quotas := f.Client.CoreV1().ResourceQuotas(f.Namespace)
	quota, err := quotas.Get(f.Context(), "pods", metav1.GetOptions{})
	if err != nil {
		quota = &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "pods"}}
		quota.Spec.Hard = corev1.ResourceList{"count/pods": resource.MustParse(hard)}
		quota, err = quotas.Create(f.Context(), quota, metav1.CreateOptions{})
		f.must(err)
	}
	quota.Status.Hard = quota.Spec.Hard
	quota.Status.Used = corev1.ResourceList{"count/pods": resource.MustParse(used)}
	_, err = quotas.UpdateStatus(f.Context(), quota, metav1.UpdateOptions{})
	f.must(err)
}

func TestAnIdlePodMakesWayInARealQuota(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	f.want(f.call(f.caller(), "echo"), "")
	f.awaitRunning()
	second := f.specOf("second", podspec.Settings{})
	p := f.newPool(pool.Options{})
	awaitRefusal := func(used string) {
		f.setQuota("1", used)
		testcluster.Await(t, "the quota to be enforced", func() bool {
			_, err := p.Pods.Preview(t.Context(), second, 0, true)
			return err != nil && strings.Contains(err.Error(), "used: count/pods="+used)
		})
	}
	group := p.Group(second, "", pool.Policy{})

	awaitRefusal("2") // One pod is not ours, so deleting ours would not help.
	got := f.call(group, "echo")
	if problem.ReasonOf(got.err) != problem.PodCountQuota || !strings.Contains(got.err.Error(), "1 of those that it has are") {
		t.Fatalf("got %v", got.err)
	}
	f.wantPods(1)

	awaitRefusal("1")
	result := make(chan answer)
	go func() { result <- f.call(group, "echo $POD") }()
	testcluster.Await(t, "the idle pod to be deleted", func() bool { return len(f.List()) == 0 })
	f.setQuota("1", "0")
	// If the test was slow to update the quota, the first call has given up.
	if got := <-result; got.err != nil && problem.ReasonOf(got.err) != problem.PodCountQuota {
		t.Error(got.err)
	}
	f.want(f.call(group, "echo $POD"), second.Name(0))
}

func TestCreatingAPodDeletesTheFinishedOnes(t *testing.T) {
	f := newFixture(t, podspec.Settings{})
	p := f.newPool(pool.Options{})
	f.want(f.call(p.Group(f.specOf("finished", podspec.Settings{}), "", pool.Policy{}), "echo"), "")
	idle := f.specOf("idle", podspec.Settings{})
	f.want(f.call(p.Group(idle, "", pool.Policy{}), "echo"), "")
	f.awaitRunning()
	f.SetStatus(&f.List()[0], func(status *corev1.PodStatus) { status.Phase = corev1.PodSucceeded })

	f.want(f.call(f.caller(), "echo"), "")
	testcluster.Await(t, "the finished pod to be deleted", func() bool { return len(f.List()) == 2 })
	if pods := f.List(); pods[0].Name != idle.Name(0) || pods[0].DeletionTimestamp != nil {
		t.Errorf("the idle pod did not stay: %s", pods[0].Name)
	}
}

// stuckOn returns settings whose pods the Node leaves alone, so that a test can write their status.
func stuckOn(node string) podspec.Settings {
	return podspec.Settings{Edit: func(pod *corev1.Pod) { pod.Spec.NodeName = node }}
}

func TestAPodThatCannotStartFailsTheCallAndIsDeleted(t *testing.T) {
	f := newFixture(t, stuckOn("elsewhere"))
	result := make(chan answer)
	go func() { result <- f.call(f.caller(), "echo") }()
	testcluster.Await(t, "the pod", func() bool { return len(f.List()) == 1 })
	f.SetStatus(&f.List()[0], func(status *corev1.PodStatus) {
		waiting := &corev1.ContainerStateWaiting{Reason: "ErrImagePull", Message: "not found"}
		status.ContainerStatuses = []corev1.ContainerStatus{{Name: "function", State: corev1.ContainerState{Waiting: waiting}}}
	})
	got := <-result
	want := "pod " + f.spec.Name(0) + ` cannot start: container "function": ErrImagePull: not found`
	if problem.ReasonOf(got.err) != problem.ImagePull || got.err.Error() != want {
		t.Errorf("got %v, want %s", got.err, want)
	}
	if pods := f.List(); len(pods) > 0 && pods[0].DeletionTimestamp == nil {
		t.Error("the pod was not deleted")
	}
}

func TestAPodThatIsSlowToPullFailsTheCallAndIsKept(t *testing.T) {
	f := newFixture(t, stuckOn("elsewhere"))
	group := f.newPool(pool.Options{ReadyTimeout: 3 * time.Second}).Group(f.spec, "", pool.Policy{})
	got := f.call(group, "echo")
	if want := "pod " + f.spec.Name(0) + " was not ready after 3s: pulling"; problem.ReasonOf(got.err) != problem.PodNotReady ||
		!strings.HasPrefix(got.err.Error(), want) {
		t.Errorf("got %v, want %s", got.err, want)
	}
	if pods := f.List(); len(pods) != 1 || pods[0].DeletionTimestamp != nil {
		t.Error("the pod was deleted")
	}
}

func TestOutputIsMarkedInputOnlyIfTheFunctionHadNothingElse(t *testing.T) {
	withEnv := func(pod *corev1.Pod) {
		fn := &pod.Spec.Containers[0]
		fn.Env = append(fn.Env, corev1.EnvVar{Name: "PASSWORD", Value: "secret"})
	}
	for name, c := range map[string]struct {
		settings podspec.Settings
		call     evaluator.Call
		want     bool
	}{
		"nothing else":           {want: true},
		"a variable in the call": {call: evaluator.Call{Env: []string{"A=b"}}},
		"a variable in the pod":  {settings: podspec.Settings{Edit: withEnv}},
		"a Secret":               {settings: podspec.Settings{Secrets: []podspec.SecretMount{{Name: "key", Path: "/key"}}}},
		"the network":            {settings: podspec.Settings{Network: true}},
		"a ServiceAccount":       {settings: podspec.Settings{ServiceAccount: "ci"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, c.settings)
			if out, err := f.caller().Evaluate(t.Context(), c.call); err != nil || out.InputOnly != c.want {
				t.Errorf("got %t and the error %v", out.InputOnly, err)
			}
		})
	}
}
