package pool

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// measured returns a throughput whose calls took so many seconds at each number of busy pods.
func measured(seconds map[float64]float64) (t throughput) {
	for busyPods, took := range seconds {
		for range minSamples {
			t.noteCall(time.Duration(took*float64(time.Second)), busyPods*took, false, now)
		}
	}
	return t
}

func TestLimitsFollowTheThroughput(t *testing.T) {
	type limits struct{ busyPods, pods int }
	for name, c := range map[string]struct {
		seconds    map[float64]float64
		timeoutUse float64
		age        time.Duration
		want       limits
	}{
		"before the first answer":     {want: limits{1, 6}},
		"one pod":                     {seconds: map[float64]float64{1: 1}, want: limits{6, 6}},
		"three were thrice as fast":   {seconds: map[float64]float64{1: 1, 3: 1}, want: limits{14, 14}},
		"eight were too":              {seconds: map[float64]float64{1: 1, 8: 1}, want: limits{34, DefaultMaxPods}},
		"three were no faster":        {seconds: map[float64]float64{1: 1, 3: 3}, want: limits{1, 1}},
		"two helped, and six did not": {seconds: map[float64]float64{1: 1, 2: 1, 6: 3}, want: limits{2, 2}},
		"that was long ago":           {seconds: map[float64]float64{1: 1, 3: 3}, age: time.Hour, want: limits{6, 6}},
		"a sixth of the timeout":      {seconds: map[float64]float64{1: 1}, timeoutUse: 0.16, want: limits{3, 3}},
		"most of the timeout":         {seconds: map[float64]float64{1: 1}, timeoutUse: 0.9, want: limits{1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			l := ledger{throughput: measured(c.seconds), poolTimeoutUse: c.timeoutUse}
			if c.seconds != nil {
				l.callTime = time.Second
			}
			var got limits
			if got.busyPods, got.pods = l.limits(now.Add(c.age)); got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestGrowth(t *testing.T) {
	busy := func(more ...*record) []*record { return append([]*record{serving("0", 1)}, more...) }
	runningFor := func(d time.Duration) []*record {
		r := serving("0", 1)
		r.busySince = ago(d)
		return []*record{r}
	}
	fresh := serving("0", 1)
	fresh.readyAt = now
	idleAdded := serving("1", 0)
	idleAdded.isAdded = true
	scales := measured(map[float64]float64{1: 1, 8: 1})
	sevenStarting := slices.Repeat([]*record{inState("1", starting)}, 7)
	for name, c := range map[string]struct {
		ledger ledger
		want   string
	}{
		"a fast function stays": {ledger{callTime: 30 * time.Millisecond, waiters: calls(24), pods: busy()}, ""},
		"a slow one tries more": {ledger{callTime: time.Second, waiters: calls(9), pods: busy()}, "create 1, create 2"},
		"and grows once they have helped": {
			ledger{throughput: scales, callTime: time.Second, waiters: calls(3), pods: busy()}, "create 1, create 2",
		},
		"less if starts are slow": {
			ledger{throughput: scales, callTime: time.Second, startTime: 3 * time.Second, waiters: calls(3), pods: busy()}, "create 1",
		},
		"less those on their way": {ledger{callTime: time.Second, waiters: calls(9), pods: busy(inState("1", starting))}, "create 2"},
		"to the limit": {
			ledger{policy: Policy{MaxPods: 2}, callTime: time.Hour, waiters: calls(9), pods: busy()}, "create 1",
		},
		"eight at a time": {
			ledger{throughput: scales, callTime: time.Hour, waiters: calls(24), pods: busy(sevenStarting...)}, "create 2",
		},
		"silent pods count": {
			ledger{policy: Policy{MaxPods: 2}, callTime: time.Hour, waiters: calls(9), pods: busy(inState("1", unreachable))}, "",
		},
		"not by its first moments": {ledger{callTime: time.Second, waiters: calls(9), pods: []*record{fresh}}, ""},
		"nor with an unknown tag": {
			ledger{policy: Policy{SinglePod: true}, callTime: time.Hour, waiters: calls(9), pods: busy()}, "",
		},
		"a moment's stall is no ground": {
			ledger{callTime: time.Millisecond, waiters: calls(24), pods: runningFor(time.Second / 5)}, "",
		},
		"a hang counts as slow": {
			ledger{callTime: time.Millisecond, waiters: calls(1), pods: runningFor(time.Minute)}, "create 1",
		},
		"an added pod waits for the first answer": {ledger{waiters: calls(1), pods: busy(idleAdded)}, ""},
		"a requested replica does not":            {ledger{waiters: calls(1), pods: busy(serving("1", 0))}, "call 1 for 100ms"},

		"a short wait behind others": {ledger{waiters: rejected(time.Second), pods: []*record{refusing("0", 0)}}, "call 0 for 100ms"},
		"a long one": {
			ledger{slotOffset: 1, waiters: rejected(2 * time.Second), pods: []*record{refusing("0", 0)}}, "call 0 for 200ms, create 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.ledger.podName = func(slot int) string { return fmt.Sprint(slot) }
			c.ledger.listedAt = now
			if got := decide(&c.ledger, now).String(); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestOnlyPodsThatMakeEnoughRoomAreChosen(t *testing.T) {
	pod := func(name, node, memory string) *corev1.Pod {
		amount := corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(memory)}
		pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}}
		pod.Name = name
		pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: amount, Limits: amount}}}
		return pod
	}
	finished := pod("finished", "n1", "1Gi")
	finished.Status.Phase = corev1.PodSucceeded
	candidates := []*corev1.Pod{finished, pod("a", "n1", "1Gi"), pod("b", "n2", "1Gi"), pod("c", "n2", "1Gi")}
	quota := func(figures string) shortage {
		return quotaShortage(pod("new", "", "1Gi"), errors.New("exceeded quota: q, "+figures))
	}
	unscheduled := func(memory, message string, selector map[string]string) shortage {
		wanted := pod("new", "", memory)
		wanted.Spec.NodeSelector = selector
		wanted.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Message: message}}
		return nodeShortage(wanted)
	}
	const full = "2 Insufficient memory."
	for name, c := range map[string]struct {
		shortage shortage
		want     []string
	}{
		"one pod too many":    {quota("requested: pods=1, used: pods=3, limited: pods=3"), []string{"a"}},
		"one object too many": {quota("requested: count/pods=1, used: count/pods=4, limited: count/pods=4"), []string{"finished"}},
		"two resources": {
			quota("requested: limits.memory=2Gi,pods=1, used: limits.memory=3Gi,pods=3, limited: limits.memory=3500Mi,pods=3"),
			[]string{"a", "b"},
		},
		"more than the quota": {
			quota("requested: requests.memory=400Gi, used: requests.memory=3Gi, limited: requests.memory=8Gi"), nil,
		},
		"a resource of nobody's": {quota("requested: requests.cpu=1, used: requests.cpu=1, limited: requests.cpu=1"), nil},
		"an unknown refusal":     {quota("no figures"), nil},
		"room on one node":       {unscheduled("2Gi", full, nil), []string{"b", "c"}},
		"room on no single node": {unscheduled("3Gi", full, nil), nil},
		"other nodes":            {unscheduled("1Gi", full, map[string]string{"pool": "gpu"}), nil},
		"a taint":                {unscheduled("1Gi", "2 node(s) had untolerated taint", nil), nil},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, pod := range c.shortage.choose(candidates) {
				got = append(got, pod.Name)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
