package pool

import (
	"slices"
	"time"
)

const (
	// podStartTime is about what a pod takes to start on a node that has its image.
	podStartTime = 1500 * time.Millisecond
	// minStartsAtOnce, or half of the pods if that is more, bounds the starts under way. On one node,
	// more would only make them all late.
	minStartsAtOnce = 8
	// settleTime is how long a function must have served us before its speed counts, since a first call is slower.
	settleTime = 400 * time.Millisecond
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
	spread := 0
	if slices.ContainsFunc(l.waiters, (*waiter).wasTurnedAway) {
		spread = l.spread
	}
	limit = min(l.policy.maxPods()-len(l.inState(unreachable)), len(load)+max(minStartsAtOnce, len(load)/2))
	d.addPods(l, max(count, worthwhile), limit, spread, now)
}

// podsWorthStarting counts one for each start's time that the calls which wait would take, less those on their way.
// Other callers' calls cannot be counted, so a call that has waited behind them for a start's time counts as one.
func (l *ledger) podsWorthStarting(load load, unserved []*waiter, now time.Time) int {
	if !slices.ContainsFunc(load, func(p podLoad) bool { return now.Sub(p.readyAt) >= settleTime }) {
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
		if w.wasTurnedAway() && now.Sub(w.turnedAwayAt) >= podStartTime {
			forOthers++
		}
	}
	return max(forOwn, forOthers) - len(l.inState(starting))
}

// shortfall returns how many more pods are wanted now.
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
	case len(load) == 0 && pending == 0 && calls > 0: // however many wait for a cold function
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

// addPods uses the pods that exist, whatever the limit, before it creates any.
func (d *decision) addPods(l *ledger, count, limit, spread int, now time.Time) {
	existing := l.inState(listed)
	d.connect = existing[:min(count, len(existing))]
	inUse := len(l.inState(ready)) + len(l.inState(starting)) + len(d.connect)
	count = min(count-len(d.connect), limit-inUse)
	if count <= 0 {
		return
	}
	// Another caller may have created one meanwhile.
	if now.Sub(l.listedAt) > recently || (l.attached && inUse == 0) {
		d.list = true
		return
	}
	if l.attached {
		return
	}
	// Callers that add a pod at one moment choose among a few names, so that together they can treble the pods.
	free := l.freeSlots(max(count, min(2*inUse, limit-inUse)))
	for i := range count {
		d.create = append(d.create, free[(spread+i)%len(free)])
	}
}

// freeSlots returns the first n.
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
