package pool

import (
	"slices"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

const (
	// minStartsAtOnce, or half the number of pods if that is more, limits the concurrent starts. On one node, more would
	// only delay them all.
	minStartsAtOnce = 8
	// warmUpTime is how long a pod must have been ready before its call time counts, since a first call is slower.
	warmUpTime = 400 * time.Millisecond
)

// grow is the part of decide that adds pods.
func (d *decision) grow(l *ledger, load load, unserved []*waiter, podLimit int) {
	wanted := 0
	for _, w := range unserved {
		wanted = max(wanted, w.pods)
	}
	d.createsAdded = len(load) > 0 && wanted == 0
	count := l.shortfall(load, unserved, wanted)
	limit := max(l.policy.eagerPods(), wanted)
	slotOffset := 0
	if worthwhile := l.podsWorthStarting(load, l.queuedCalls()-len(d.assign)); d.createsAdded && worthwhile > 0 {
		count = max(count, worthwhile)
		podLimit = min(podLimit, l.policy.maxPods()-l.count(unreachable), len(load)+l.startsAtOnce(load))
		limit = max(limit, podLimit)
		if slices.ContainsFunc(l.waiters, (*waiter).wasRejected) {
			slotOffset = l.slotOffset
		}
	}
	d.addPods(l, count, limit, slotOffset)
}

// startsAtOnce limits the concurrent starts. Uploads of the wrapper share the caller's uplink, so they go one at a time
// unless a start with an upload has been seen to be quick.
func (l *ledger) startsAtOnce(load load) int {
	isQuick := l.startTime > 0 && l.startTime < 2*defaultStartTime
	if !isQuick && slices.ContainsFunc(load, func(p podLoad) bool { return p.pod != nil && podspec.TakesUpload(p.pod) }) {
		return 1
	}
	return max(minStartsAtOnce, len(load)/2)
}

// podsWorthStarting divides the queued work by a pod's start time, and subtracts the pods that are already starting.
// It adds none while one of those has no room.
// Other processes' work cannot be measured, so if calls are stuck behind it, each of those counts as one pod instead.
func (l *ledger) podsWorthStarting(load load, waiting int) int {
	isWarm := slices.ContainsFunc(load, func(p podLoad) bool { return l.now.Sub(p.readyAt) >= warmUpTime })
	lacksRoom := slices.ContainsFunc(l.pods, func(r *record) bool { return r.state == starting && r.lacksRoom })
	if !isWarm || lacksRoom || l.mustLeaveRoom() {
		return 0
	}
	pods := 0
	for _, w := range l.waiters {
		if l.isStuckBehindOthers(w) {
			pods++
		}
	}
	if pods == 0 && l.waitsLongest() {
		work := time.Duration(waiting) * l.expectedCallTime()
		if len(load) == 1 { // A second pod is of no use if the first has served the queue by then.
			work -= l.expectedStartTime()
		}
		pods = min(int(work/l.expectedStartTime()), waiting)
	}
	return pods - l.count(starting)
}

// shortfall returns how many more pods the Group needs whatever its call time: for Warm, for a first call, or for
// Policy.EagerPods.
func (l *ledger) shortfall(load load, unserved []*waiter, wanted int) int {
	pending := l.count(starting)
	growAt := max(l.policy.GrowAt, 1)
	calls := countCalls(unserved)
	switch {
	case wanted > len(load)+pending:
		return wanted - len(load) - pending
	case len(load) == 0 && pending == 0 && calls > 0: // A cold function starts with one pod.
		return 1
	case len(load) > 0 && calls >= (pending+1)*growAt:
		return 1
	case pending == 0 && load.isOverloaded(growAt, l.now):
		return 1
	case pending == 0 && l.attached && l.count(listed) > 0 && load.hasRepeatCalls():
		return 1
	}
	return 0
}

// addPods connects to listed pods, regardless of the limit, and creates pods for the rest of the count, up to the limit.
func (d *decision) addPods(l *ledger, count, limit, slotOffset int) {
	existing := l.inState(listed)
	d.connect = existing[:min(count, len(existing))]
	inUse := l.count(ready, starting) + len(d.connect)
	count = min(count-len(d.connect), limit-inUse)
	if count <= 0 {
		return
	}
	// List again before creating a pod, since another process may have created one meanwhile.
	if l.now.Sub(l.listedAt) > maxInfoAge || (l.attached && inUse == 0) {
		d.list = true
		return
	}
	if l.attached {
		return
	}
	// Pick among the first 2×inUse free slots, so that many processes that add a pod at once mostly pick the same names.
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
