package pool

import (
	"cmp"
	"slices"
	"time"
)

const (
	// maxShared bounds our calls in a pod that sets no limit of its own.
	maxShared = 32
	// maxAhead bounds our calls that wait in one pod, and maxAheadSize the input of each.
	maxAhead     = 8
	maxAheadSize = 256 << 10
	// minPatience is how long a new call waits at a busy pod when there may be another.
	minPatience = 100 * time.Millisecond
	// busyNoticeAfter is how long a call waits for a busy pod before it says so.
	busyNoticeAfter = time.Second
	// recently is how long a listing, or a pod's refusal, is grounds to add a pod.
	recently = time.Second
	// quickCall is the longest that a call may take for others to be sent ahead.
	quickCall = 300 * time.Millisecond
	// minHang is how long a call must have run, and an earlier one waited, before it gives way.
	minHang = 5 * time.Second
	// decidePeriod is how often calls that wait are looked at again, since time alone can make a pod worth its start.
	decidePeriod = 100 * time.Millisecond
	// maxDoublings bounds the growth of the backoff.
	maxDoublings = 4
)

// A decision is what a Group does next.
type decision struct {
	assign []assignment
	// satisfy and fail are waiters that get no pod: theirs are ready, or cannot be had.
	satisfy []*waiter
	fail    []*waiter
	// list asks the API server which pods exist.
	list    bool
	connect []*record
	// create holds slots. createsAdded is set if their pods are for load, and retire soon after it.
	create       []int
	createsAdded bool
	// preempt is a call that is to give way.
	preempt    *waiter
	disconnect []*record
	// again asks for another decision soon, even if nothing happens.
	again bool
}

// An assignment gives a call to a pod.
type assignment struct {
	waiter *waiter
	pod    *record
	// maxWait is how long the call waits there behind other callers' calls.
	maxWait time.Duration
	// isAhead is set if it waits there behind this caller's own.
	isAhead bool
}

// decide changes nothing, and does no I/O.
func decide(l *ledger, now time.Time) decision {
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
	if l.attached { // replicas are there anyway, so they take turns
		slices.SortStableFunc(load, func(a, b podLoad) int { return cmp.Compare(a.assigned, b.assigned) })
	}

	var unserved []*waiter
	for _, w := range l.waiters {
		best := load.leastLoaded()
		switch {
		case w.pods > 0 && w.pods <= len(load):
			d.satisfy = append(d.satisfy, w)
		case w.pods == 0 && best != nil:
			best.calls++
			d.assign = append(d.assign, assignment{waiter: w, pod: best.record, maxWait: l.maxWait(w, now)})
		default:
			unserved = append(unserved, w)
		}
	}
	if len(load) > 0 && len(unserved) > 0 {
		d.again = true
		d.preempt = l.callInTheWay(unserved[0], now)
	}
	if l.listing {
		return d
	}
	pending := len(l.inState(starting))
	if !l.isBackingOff(now) {
		d.grow(l, load, unserved, now)
	} else if pending == 0 {
		// A call goes on waiting for the pods that there are.
		d.fail = slices.DeleteFunc(slices.Clone(unserved), func(w *waiter) bool { return w.pods == 0 && len(load) > 0 })
	}
	if l.policy.SendAhead && l.maySendAhead(now) {
		d.sendAhead(load, unserved)
	}
	return d
}

// callInTheWay returns the last call that runs, if it seems to hang, and the first that waits comes before them all.
func (l *ledger) callInTheWay(first *waiter, now time.Time) *waiter {
	patience := max(minHang, 4*l.callTime)
	if first.pods > 0 || now.Sub(first.since) < patience {
		return nil
	}
	var last *waiter
	for _, a := range l.running {
		w := a.waiter
		if w.rank <= first.rank || w.giveWay == nil || now.Sub(a.pod.busySince) < patience {
			return nil
		}
		if last == nil || w.rank > last.rank {
			last = w
		}
	}
	return last
}

// maySendAhead holds for a function that is known to be quick, unless a call may soon get a pod of its own.
func (l *ledger) maySendAhead(now time.Time) bool {
	isQuick := l.callTime > 0 && l.expectedCallTime(now) < quickCall
	return isQuick && len(l.inState(listed)) == 0 && len(l.inState(starting)) == 0
}

// sendAhead stops at the first call that must wait here, so that none passes it.
func (d *decision) sendAhead(load load, unserved []*waiter) {
	load = slices.DeleteFunc(slices.Clone(load), func(p podLoad) bool { return !p.takesCallsAhead || !p.busyAt.IsZero() })
	for _, w := range unserved {
		if !w.isSmall || w.wasTurnedAway() || len(load) == 0 {
			return
		}
		slices.SortStableFunc(load, func(a, b podLoad) int { return cmp.Compare(a.calls, b.calls) })
		best := &load[0]
		if best.calls >= best.capacity+maxAhead {
			return
		}
		best.calls++
		d.assign = append(d.assign, assignment{waiter: w, pod: best.record, maxWait: busyNoticeAfter, isAhead: true})
	}
}

// A load is the ready pods, with the calls that they will have after this decision.
type load []podLoad

type podLoad struct {
	*record
	calls int
}

func (p podLoad) isFull() bool { return p.calls >= cmp.Or(p.capacity, maxShared) }

// leastLoaded returns nil if every pod is full of our own calls. It takes pods that other
// callers keep busy in turn. Otherwise it prefers the first, so that the rest can go idle and retire.
func (l load) leastLoaded() *podLoad {
	var best *podLoad
	for i := range l {
		p := &l[i]
		if p.isFull() {
			continue
		}
		if best == nil || cmp.Or(p.busyAt.Compare(best.busyAt), cmp.Compare(p.calls, best.calls)) < 0 {
			best = p
		}
	}
	return best
}

// isSaturated reports whether no pod has room, and one has more to do than it should.
func (l load) isSaturated(growAt int, now time.Time) bool {
	overloaded := false
	for _, p := range l {
		shared := p.capacity == 0
		hasRoom := p.busyAt.IsZero() && !p.isFull() && (!shared || p.calls < growAt)
		if hasRoom {
			return false
		}
		overloaded = overloaded || now.Sub(p.busyAt) < recently || (shared && p.calls > growAt)
	}
	return overloaded
}

// hasRepeatCalls reports whether this caller makes more than one call, so that another connection pays.
func (l load) hasRepeatCalls() bool {
	return slices.ContainsFunc(l, func(p podLoad) bool { return p.assigned > 0 && p.calls > p.record.calls })
}

// maxWait keeps a call moving among the pods if there may be several. The longer it has
// waited the longer it stays, so that newer calls cannot pass it for good. But a pod
// may be idle until the call comes round to it, so all the pods share that time.
func (l *ledger) maxWait(w *waiter, now time.Time) time.Duration {
	waited := now.Sub(w.since)
	usable := len(l.inState(listed)) + len(l.inState(starting)) + len(l.inState(ready))
	switch {
	case usable > 1 || l.policy.eagerPods() > 1 || (w.wasTurnedAway() && l.policy.maxPods() > 1):
		round := waited / 10
		return max(round/time.Duration(max(usable, 1)), minPatience)
	case !w.wasTurnedAway():
		return busyNoticeAfter
	}
	return max(l.waitLimit-waited, minPatience)
}

// isBackingOff reports whether the last failure still stands for the next try.
func (l *ledger) isBackingOff(now time.Time) bool {
	if l.failure.err == nil {
		return false
	}
	if l.backoff == 0 && len(l.inState(ready)) == 0 {
		return !l.failure.reported
	}
	backoff := max(l.backoff, time.Second) << min(l.failure.count-1, maxDoublings)
	return now.Sub(l.failure.at) < backoff
}
