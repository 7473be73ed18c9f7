package pool

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxShared limits the Group's calls in a pod whose concurrency is unlimited.
	maxShared = 32
	// maxPipelined limits the Group's calls that wait inside one pod, and maxPipelinedSize the input of each.
	maxPipelined     = 8
	maxPipelinedSize = 256 << 10
	// minBusyWait is how long a new call waits at a busy pod if another pod may be free.
	minBusyWait = 100 * time.Millisecond
	// busyNoticeAfter is how long a call waits for a busy pod before a Busy event is sent.
	busyNoticeAfter = time.Second
	// maxInfoAge is how old a listing, or a pod's rejection of a call, may be and still justify a new pod.
	maxInfoAge = time.Second
	// quickCall is the call time below which calls are pipelined.
	quickCall = 300 * time.Millisecond
	// decidePeriod is how often decide runs while calls wait, since the passing of time can make a new pod worthwhile.
	decidePeriod = 100 * time.Millisecond
	// maxDoublings bounds the growth of the backoff.
	maxDoublings = 4
)

// A decision is what a Group does next.
type decision struct {
	assign []assignment
	// satisfy holds the waiters whose pods are ready, and fail those that get the last start's error.
	satisfy []*waiter
	fail    []*waiter
	// list asks the API server which pods exist.
	list    bool
	connect []*record
	// create holds the slots of new pods. createsAdded is set if those pods are added for load.
	create       []int
	createsAdded bool
	disconnect   []*record
	// again asks for another decision soon, even if nothing happens.
	again bool
}

// An assignment gives a call to a pod.
type assignment struct {
	waiter *waiter
	pod    *record
	// maxWait is how long the call may wait in the pod behind other processes' calls.
	maxWait time.Duration
	// isPipelined is set if the call waits in the pod behind the Group's own calls.
	isPipelined bool
}

// decide returns what a Group should do next. It changes nothing, and does no I/O.
func decide(l *ledger) decision {
	var d decision
	for _, r := range l.inState(draining) {
		if r.calls == 0 {
			d.disconnect = append(d.disconnect, r)
		}
	}
	load := load{}
	for _, r := range l.inState(ready) {
		load = append(load, podLoad{record: r, calls: r.calls})
	}
	if l.attached { // The replicas run anyway, so use them in turn.
		slices.SortStableFunc(load, func(a, b podLoad) int { return cmp.Compare(a.assigned, b.assigned) })
	}

	busyLimit, podLimit := l.limits()
	var unserved []*waiter
	for _, w := range l.waiters {
		best := load.leastLoaded(busyLimit)
		switch {
		case w.pods > 0 && w.pods <= len(load):
			d.satisfy = append(d.satisfy, w)
		case w.pods == 0 && best != nil:
			best.calls++
			d.assign = append(d.assign, assignment{waiter: w, pod: best.record, maxWait: l.maxWait(w)})
		default:
			unserved = append(unserved, w)
		}
	}
	d.again = len(load) > 0 && len(unserved) > 0
	if l.listing {
		return d
	}
	if !l.isBackingOff() {
		d.grow(l, load, unserved, podLimit)
	} else if l.count(starting) == 0 {
		// Calls do not fail while the Group has a pod: they go on waiting for it.
		d.fail = slices.DeleteFunc(slices.Clone(unserved), func(w *waiter) bool { return w.pods == 0 && len(load) > 0 })
	}
	if l.policy.Pipelining && l.mayPipeline() {
		d.pipeline(load, unserved)
	}
	return d
}

// mayPipeline reports whether the function is known to be quick, and no further pod is about to be available.
func (l *ledger) mayPipeline() bool {
	isQuick := l.callTime > 0 && l.expectedCallTime() < quickCall
	return isQuick && !slices.ContainsFunc(l.pods, func(r *record) bool { return r.state == listed || r.isOnItsWay() })
}

// pipeline assigns waiting calls to pods that are busy with the Group's own. It stops at the first call that cannot be
// pipelined, so that no later call overtakes it.
func (d *decision) pipeline(load load, unserved []*waiter) {
	load = slices.DeleteFunc(slices.Clone(load), func(p podLoad) bool {
		return p.calls == 0 || !p.acceptsPipelining || !p.busyAt.IsZero()
	})
	for _, w := range unserved {
		if !w.isSmall || w.wasRejected() || len(load) == 0 {
			return
		}
		slices.SortStableFunc(load, func(a, b podLoad) int { return cmp.Compare(a.calls, b.calls) })
		best := &load[0]
		if best.calls >= best.capacity+maxPipelined {
			return
		}
		best.calls++
		d.assign = append(d.assign, assignment{waiter: w, pod: best.record, maxWait: busyNoticeAfter, isPipelined: true})
	}
}

// A load lists the ready pods, with the number of calls that each will have after this decision.
type load []podLoad

type podLoad struct {
	*record
	calls int
}

func (p podLoad) isFull() bool { return p.calls >= p.callsAtOnce() }

// leastLoaded returns the best pod for a call, or nil if every pod is full of the Group's own calls, or enough are busy.
// It tries the pods that other processes keep busy in turn. Among equal pods it prefers the first, so that the rest go
// idle and retire.
func (l load) leastLoaded(busyLimit int) *podLoad {
	busy := 0
	for _, p := range l {
		busy += min(p.calls, 1)
	}
	var best *podLoad
	for i := range l {
		p := &l[i]
		if p.isFull() || (p.calls == 0 && busy >= busyLimit) {
			continue
		}
		if best == nil || cmp.Or(p.busyAt.Compare(best.busyAt), cmp.Compare(p.calls, best.calls)) < 0 {
			best = p
		}
	}
	return best
}

// isOverloaded reports whether no pod has room for a call, and at least one is overloaded.
func (l load) isOverloaded(growAt int, now time.Time) bool {
	overloaded := false
	for _, p := range l {
		shared := p.capacity == 0
		hasRoom := p.busyAt.IsZero() && !p.isFull() && (!shared || p.calls < growAt)
		if hasRoom {
			return false
		}
		overloaded = overloaded || now.Sub(p.busyAt) < maxInfoAge || (shared && p.calls > growAt)
	}
	return overloaded
}

// hasRepeatCalls reports whether a pod is getting its second call or a later one. Only then is another connection
// worthwhile.
func (l load) hasRepeatCalls() bool {
	return slices.ContainsFunc(l, func(p podLoad) bool { return p.assigned > 0 && p.calls > p.record.calls })
}

// maxWait returns how long a call may wait at a busy pod before it tries the next. The time grows with the call's age,
// so that newer calls cannot overtake it forever. It is divided among the pods, since one may be idle until the call
// comes round to it. With only one possible pod, the call stays there.
func (l *ledger) maxWait(w *waiter) time.Duration {
	waited := l.now.Sub(w.since)
	usable := l.count(listed, starting, ready)
	switch {
	case usable > 1 || l.policy.eagerPods() > 1 || (w.wasRejected() && l.policy.maxPods() > 1):
		round := waited / 10
		return max(round/time.Duration(max(usable, 1)), minBusyWait)
	case !w.wasRejected():
		return busyNoticeAfter
	}
	return max(l.waitLimit-waited, minBusyWait)
}

// isBackingOff reports whether the last failure is too recent to try another start.
func (l *ledger) isBackingOff() bool {
	backoff := l.backoff
	if l.count(ready) > 0 { // The calls go on, and must not set off one failed start after another.
		backoff = max(backoff, time.Second)
	}
	return l.failure.err != nil && l.now.Sub(l.failure.at) <= backoff<<min(l.failure.count-1, maxDoublings)
}
