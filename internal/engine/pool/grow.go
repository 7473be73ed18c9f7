package pool

import (
	"slices"
	"time"
)

const (
	// podStartTime is about what a pod takes to start on a node that has its image.
	podStartTime = 1500 * time.Millisecond
	// minStartsAtOnce, or half the number of pods if that is more, limits the concurrent starts. On one node, more would
	// only delay them all.
	minStartsAtOnce = 8
	// warmUpTime is how long a pod must have been ready before its call time counts, since a first call is slower.
	warmUpTime = 400 * time.Millisecond
)

// grow is the part of decide that adds pods.
func (d *decision) grow(l *ledger, load load, unserved []*waiter, now time.Time) {
	wanted := 0
	for _, w := range unserved {
		wanted = max(wanted, w.pods)
	}
	d.createsAdded = len(load) > 0 && wanted == 0
	count := l.shortfall(load, unserved, now)
	limit := max(l.policy.eagerPods(), wanted)
	worthwhile := l.podsWorthStarting(load, unserved, now)
	if !d.createsAdded || worthwhile <= 0 {
		d.addPods(l, count, limit, 0, now)
		return
	}
	slotOffset := 0
	if slices.ContainsFunc(l.waiters, (*waiter).wasRejected) {
		slotOffset = l.slotOffset
	}
	limit = min(l.policy.maxPods()-len(l.inState(unreachable)), len(load)+max(minStartsAtOnce, len(load)/2))
	d.addPods(l, max(count, worthwhile), limit, slotOffset, now)
}

// podsWorthStarting divides the queued work by a pod's start time, and subtracts the pods that are already starting.
// Other processes' work cannot be measured, so each call that has waited behind it for a start's time counts as one pod.
func (l *ledger) podsWorthStarting(load load, unserved []*waiter, now time.Time) int {
	if !slices.ContainsFunc(load, func(p podLoad) bool { return now.Sub(p.readyAt) >= warmUpTime }) {
		return 0
	}
	waiting := len(unserved)
	for _, p := range load {
		if p.capacity > 0 {
			waiting += max(p.calls-p.capacity, 0)
		}
	}
	work := time.Duration(waiting) * l.expectedCallTime(now)
	forOwn := min(int(work/podStartTime), waiting)
	forOthers := 0
	for _, w := range l.waiters {
		if w.wasRejected() && now.Sub(w.rejectedAt) >= podStartTime {
			forOthers++
		}
	}
	return max(forOwn, forOthers) - len(l.inState(starting))
}

// shortfall returns how many more pods the Group needs whatever its call time: for Warm, for a first call, or for
// Policy.EagerPods.
func (l *ledger) shortfall(load load, unserved []*waiter, now time.Time) int {
	pending := len(l.inState(starting))
	growAt := max(l.policy.GrowAt, 1)
	wanted := 0
	calls := 0
	for _, w := range unserved {
		wanted = max(wanted, w.pods)
		if w.pods == 0 {
			calls++
		}
	}
	switch {
	case wanted > len(load)+pending:
		return wanted - len(load) - pending
	case len(load) == 0 && pending == 0 && calls > 0: // A cold function starts with one pod.
		return 1
	case len(load) > 0 && calls >= (pending+1)*growAt:
		return 1
	case pending == 0 && load.isSaturated(growAt, now):
		return 1
	case pending == 0 && l.attached && len(l.inState(listed)) > 0 && load.hasRepeatCalls():
		return 1
	}
	return 0
}

// addPods connects to listed pods, regardless of the limit, and creates pods for the rest of the count, up to the limit.
func (d *decision) addPods(l *ledger, count, limit, slotOffset int, now time.Time) {
	existing := l.inState(listed)
	d.connect = existing[:min(count, len(existing))]
	inUse := len(l.inState(ready)) + len(l.inState(starting)) + len(d.connect)
	count = min(count-len(d.connect), limit-inUse)
	if count <= 0 {
		return
	}
	// List again before creating a pod, since another process may have created one meanwhile.
	if now.Sub(l.listedAt) > maxInfoAge || (l.attached && inUse == 0) {
		d.list = true
		return
	}
	if l.attached {
		return
	}
	// Choose among a few free slots. Processes that add a pod at the same moment then add up to twice as many as there
	// are.
	free := l.freeSlots(max(count, min(2*inUse, limit-inUse)))
	for i := range count {
		d.create = append(d.create, free[(slotOffset+i)%len(free)])
	}
}

// freeSlots returns the first n slots whose names no pod has.
func (l *ledger) freeSlots(n int) []int {
	var free []int
	for slot := 0; len(free) < n; slot++ {
		name := l.podName(slot)
		if !slices.ContainsFunc(l.pods, func(r *record) bool { return r.name == name && r.state != draining }) {
			free = append(free, slot)
		}
	}
	return free
}
