package pool

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func ago(d time.Duration) time.Time { return now.Add(-d) }

func calls(n int) []*waiter {
	waiters := make([]*waiter, n)
	for i := range waiters {
		waiters[i] = &waiter{since: now, timeout: time.Hour}
	}
	return waiters
}

func rejected(since time.Duration) []*waiter {
	return []*waiter{{since: ago(since), rejectedAt: ago(since), timeout: time.Hour}}
}

func inState(name string, state podState) *record { return &record{name: name, state: state} }

// serving is a ready pod that runs one call at a time, and has so many of ours.
func serving(name string, calls int) *record {
	return &record{name: name, state: ready, capacity: 1, calls: calls, busySince: now, timeout: time.Hour}
}

// refusing is a ready pod that turned us away some time ago.
func refusing(name string, since time.Duration) *record {
	return &record{name: name, state: ready, capacity: 1, busyAt: ago(since)}
}

func (d decision) String() string {
	var parts []string
	for _, a := range d.assign {
		parts = append(parts, fmt.Sprint("call ", a.pod.name, " for ", a.maxWait))
	}
	for range d.satisfy {
		parts = append(parts, "satisfy")
	}
	for range d.fail {
		parts = append(parts, "fail")
	}
	if d.list {
		parts = append(parts, "list")
	}
	for _, r := range d.connect {
		parts = append(parts, "connect "+r.name)
	}
	for _, slot := range d.create {
		parts = append(parts, fmt.Sprint("create ", slot))
	}
	for _, r := range d.disconnect {
		parts = append(parts, "disconnect "+r.name)
	}
	return strings.Join(parts, ", ")
}

func TestDecide(t *testing.T) {
	two := Policy{MaxPods: 2, EagerPods: 2}
	failedAgo := func(d time.Duration, count int) startFailure {
		return startFailure{err: errors.New("no"), at: ago(d), count: count}
	}
	for _, c := range []struct {
		name   string
		ledger ledger
		want   string
	}{
		{"nobody waits", ledger{pods: []*record{inState("0", listed)}}, ""},
		{"a first call lists", ledger{waiters: calls(1)}, "list"},
		{"one listing at a time", ledger{waiters: calls(1), listing: true}, ""},
		{"an old listing is no grounds to create", ledger{waiters: calls(1), listedAt: ago(2 * time.Second)}, "list"},
		{"a cold burst creates one pod", ledger{policy: two, waiters: calls(9), listedAt: now}, "create 0"},
		{"a start is waited for", ledger{policy: two, waiters: calls(9), pods: []*record{inState("0", starting)}}, ""},
		{"a listed pod is used", ledger{waiters: calls(1), pods: []*record{inState("3", listed)}}, "connect 3"},
		{
			"taken names are passed over",
			ledger{waiters: calls(1), listedAt: now, pods: []*record{inState("0", unusable), inState("1", unreachable)}},
			"create 2",
		},
		{
			"a lone pod is given a second before the notice",
			ledger{waiters: calls(1), pods: []*record{serving("0", 0)}},
			"call 0 for 1s",
		},
		{
			"after that, the rest of the bound",
			ledger{policy: Policy{MaxPods: 1}, waiters: rejected(time.Second), pods: []*record{refusing("0", 0)}},
			"call 0 for 59s",
		},
		{
			"our calls go to different pods",
			ledger{waiters: calls(3), pods: []*record{serving("0", 0), serving("1", 0)}},
			"call 0 for 100ms, call 1 for 100ms",
		},
		{
			"the pod that refused longest ago is next, and a round of the pods takes a tenth of the wait so far",
			ledger{
				waiters: []*waiter{{since: ago(5 * time.Second)}},
				pods:    []*record{refusing("0", 0), refusing("1", time.Second/2)},
			},
			"call 1 for 250ms",
		},
		{
			"with more pods it stays less long at each, so that it finds an idle one as soon",
			ledger{
				waiters: []*waiter{{since: ago(6 * time.Second)}},
				pods:    []*record{refusing("0", time.Second), refusing("1", 0), refusing("2", 0), refusing("3", 0)},
			},
			"call 0 for 150ms",
		},
		{
			"a refusal leads on to a pod that exists, whatever the limit",
			ledger{waiters: calls(1), pods: []*record{refusing("0", 0), inState("1", listed)}},
			"call 0 for 100ms, connect 1",
		},
		{
			"a refusal adds a pod below the limit",
			ledger{policy: two, waiters: calls(1), listedAt: now, pods: []*record{refusing("0", 0)}},
			"call 0 for 100ms, create 1",
		},
		{
			"a queue adds a pod",
			ledger{policy: two, waiters: calls(1), listedAt: now, pods: []*record{serving("0", 1)}},
			"create 1",
		},
		{"but not at the limit", ledger{waiters: calls(5), listedAt: now, pods: []*record{serving("0", 1)}}, ""},
		{
			"nor below GrowAt",
			ledger{policy: Policy{EagerPods: 2, GrowAt: 3}, waiters: calls(2), listedAt: now, pods: []*record{serving("0", 1)}},
			"",
		},
		{
			"a pod with no limit of its own grows past GrowAt",
			ledger{policy: two, listedAt: now, pods: []*record{{name: "0", state: ready, calls: 2}}},
			"create 1",
		},
		{"attached replicas are listed, and never created", ledger{attached: true, waiters: calls(1), listedAt: now}, "list"},
		{
			"not even under load",
			ledger{attached: true, policy: two, waiters: calls(9), listedAt: now, pods: []*record{serving("0", 1)}},
			"",
		},
		{
			"attached replicas take turns",
			ledger{attached: true, waiters: calls(1), pods: []*record{{name: "0", state: ready, assigned: 1}, serving("1", 0)}},
			"call 1 for 100ms",
		},
		{
			"a second call connects to another replica",
			ledger{attached: true, waiters: calls(1), pods: []*record{{name: "0", state: ready, assigned: 1}, inState("1", listed)}},
			"call 0 for 100ms, connect 1",
		},
		{"replicas start together", ledger{waiters: []*waiter{{pods: 3}}, listedAt: now}, "create 0, create 1, create 2"},
		{
			"replicas that are ready",
			ledger{waiters: []*waiter{{pods: 2}}, pods: []*record{serving("0", 1), serving("1", 0)}},
			"satisfy",
		},
		{
			"a draining pod keeps its connection for its calls",
			ledger{pods: []*record{{name: "0", state: draining, calls: 1}, inState("1", draining)}},
			"disconnect 1",
		},
		{
			"a failure answers during the backoff",
			ledger{backoff: time.Second, failure: failedAgo(0, 1), waiters: calls(2)},
			"fail, fail",
		},
		{"and not after it", ledger{backoff: time.Second, failure: failedAgo(1001*time.Millisecond, 1), waiters: calls(1)}, "list"},
		{"the backoff doubles", ledger{backoff: time.Second, failure: failedAgo(3*time.Second, 3), waiters: calls(1)}, "fail"},
		{"up to a bound", ledger{backoff: time.Second, failure: failedAgo(17*time.Second, 99), waiters: calls(1)}, "list"},
		{"with no backoff, the waiting calls fail", ledger{failure: failedAgo(0, 1), waiters: calls(1)}, "fail"},
		{"and a later one tries again", ledger{failure: failedAgo(1, 1), waiters: calls(1)}, "list"},
		{
			"a failure to grow fails no call",
			ledger{policy: two, failure: failedAgo(0, 1), waiters: calls(1), pods: []*record{serving("0", 1)}},
			"",
		},
	} {
		c.ledger.now = now
		c.ledger.waitLimit = time.Minute
		c.ledger.podName = func(slot int) string { return fmt.Sprint(slot) }
		for range 2 { // it changes nothing, so it says the same again
			if got := decide(&c.ledger).String(); got != c.want {
				t.Errorf("%s: got %q, want %q", c.name, got, c.want)
			}
		}
	}
}

func TestPipelining(t *testing.T) {
	small := func(n int) []*waiter {
		waiters := calls(n)
		for _, w := range waiters {
			w.isSmall = true
		}
		return waiters
	}
	taking := func(name string, calls int) *record {
		r := serving(name, calls)
		r.acceptsPipelining = true
		return r
	}
	for _, c := range []struct {
		name    string
		callMS  int
		pods    []*record
		waiters []*waiter
		want    string
	}{
		{"up to the bound", 20, []*record{taking("0", maxPipelined-1)}, small(3), "call 0 for 1s, call 0 for 1s"},
		{"to the shorter queue", 20, []*record{taking("0", 3), taking("1", 1)}, small(1), "call 1 for 1s"},
		{"not before a call has ended", 0, []*record{taking("0", 1)}, small(1), ""},
		{"not for a slow function", 400, []*record{taking("0", 1)}, small(1), ""},
		{"and pipelined calls count as waiting", 600, []*record{taking("0", 1+maxPipelined)}, nil, "create 1"},
		{"not while one exists unused", 20, []*record{taking("0", 1), inState("1", listed)}, small(1), "connect 1"},
		{"not past a large call", 20, []*record{taking("0", 1)}, append(calls(1), small(1)...), ""},
		{"not to a slow pod", 20, []*record{serving("0", 1)}, small(1), ""},
	} {
		l := ledger{now: now, policy: Policy{Pipelining: true}, pods: c.pods, waiters: c.waiters, listedAt: now}
		l.callTime = time.Duration(c.callMS) * time.Millisecond
		l.podName = func(slot int) string { return fmt.Sprint(slot) }
		if got := decide(&l).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestAnAddedPodIsSkippedOnlyOnRequest(t *testing.T) {
	spec := sleeper("a").spec()
	pod := admit(spec.Pod(podspec.PodOptions{}))
	pod.Spec.NodeName = "node"
	pod.Annotations["fnrunner.dev/added"] = "true"
	for _, skipsAdded := range []bool{false, true} {
		l := ledger{policy: Policy{SkipsAdded: skipsAdded}, identity: podclient.Identity{Spec: spec}}
		if l.isUsable(pod) == skipsAdded {
			t.Errorf("with SkipsAdded %t, the reason is %q", skipsAdded, l.whyUnusable(pod))
		}
	}
}
