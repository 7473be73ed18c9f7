package pool

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

const (
	// defaultStartTime is about what a pod takes to start on a node that has its image. It is used until a start has been
	// measured.
	defaultStartTime = 1500 * time.Millisecond
	// minStartsAtOnce, or half the number of pods if that is more, limits the concurrent starts. On one node, more would
	// only delay them all.
	minStartsAtOnce = 8
	// warmUpTime is how long a pod must have been ready before its call time counts, since a first call is slower.
	warmUpTime = 400 * time.Millisecond
	// Until more pods have given provenSpeedUp, each added pod needs trialWork of queued calls. A start uses CPU, and this
	// keeps a trial that fails from costing a tenth of the time.
	provenSpeedUp = 1.5
	trialWork     = 3 * defaultStartTime
	// unknownCallTime is assumed for a call that has only waited behind other processes' calls so far.
	unknownCallTime = 9 * time.Second
)

// limits returns how many of its pods a Group may keep busy, and how many pods it may have.
//
// Both follow the measured throughput. While more pods raise it, the Group may try about four times as many. Once they
// do not, it goes back to the best number. A trial is never so large that a call would use more than half of its timeout
// if the new pods only took CPU from the old ones.
func (l *ledger) limits(now time.Time) (busyPods, pods int) {
	s := l.throughput.scaling(now)
	trial := 4*s.speedUp + 2
	if slices.ContainsFunc(l.waiters, (*waiter).wasRejected) {
		trial = math.MaxInt32 // Other processes keep the pods busy, so this one cannot measure the throughput.
	}
	if s.isSaturated {
		trial = 0
	}
	isEager := l.policy.EagerPods > 0
	if !isEager {
		trial = min(trial, s.bestPods/(2*l.timeoutUsed()))
	}
	limit := max(int(trial), int(math.Round(s.bestPods)))
	pods = min(limit, l.policy.maxPods())
	if isEager {
		return math.MaxInt, pods
	}
	if l.callTime == 0 {
		limit = 1 // Until a call has ended, nothing shows how much of its timeout it needs.
	}
	// Pods that were not added for load are there because somebody asked for them.
	lasting := slices.DeleteFunc(l.inState(ready), (*record).wasAdded)
	return max(limit, len(lasting)), pods
}

// timeoutUsed returns the largest fraction of its timeout that a call is known to need. Before the Group's first answer,
// it makes a guess for the calls that wait behind other processes' calls.
func (l *ledger) timeoutUsed() float64 {
	used := l.poolTimeoutUse
	if l.callTime > 0 {
		return used
	}
	for _, w := range l.waiters {
		if w.wasRejected() {
			used = max(used, unknownCallTime.Seconds()/w.timeout.Seconds())
		}
	}
	return used
}

func (l *ledger) expectedStartTime() time.Duration { return cmp.Or(l.startTime, defaultStartTime) }

// grow is the part of decide that adds pods.
func (d *decision) grow(l *ledger, load load, unserved []*waiter, podLimit int, now time.Time) {
	wanted := 0
	for _, w := range unserved {
		wanted = max(wanted, w.pods)
	}
	d.createsAdded = len(load) > 0 && wanted == 0
	count := l.shortfall(load, unserved, wanted, now)
	limit := max(l.policy.eagerPods(), wanted)
	slotOffset := 0
	if worthwhile := l.podsWorthStarting(load, unserved, now); d.createsAdded && worthwhile > 0 {
		count = max(count, worthwhile)
		podLimit = min(podLimit, l.policy.maxPods()-len(l.inState(unreachable)), len(load)+l.startsAtOnce(load))
		limit = max(limit, podLimit)
		if slices.ContainsFunc(l.waiters, (*waiter).wasRejected) {
			slotOffset = l.slotOffset
		}
	}
	d.addPods(l, count, limit, slotOffset, now)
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
	forOwn := min(int(work/l.expectedStartTime()), waiting)
	if l.throughput.scaling(now).speedUp < provenSpeedUp {
		forOwn = min(forOwn, int(work/trialWork)-(len(load)-1))
	}
	forOthers := 0
	for _, w := range l.waiters {
		if w.wasRejected() && now.Sub(w.rejectedAt) >= l.expectedStartTime() {
			forOthers++
		}
	}
	return max(forOwn, forOthers) - len(l.inState(starting))
}

// shortfall returns how many more pods the Group needs whatever its call time: for Warm, for a first call, or for
// Policy.EagerPods.
func (l *ledger) shortfall(load load, unserved []*waiter, wanted int, now time.Time) int {
	pending := len(l.inState(starting))
	growAt := max(l.policy.GrowAt, 1)
	calls := countCalls(unserved)
	switch {
	case wanted > len(load)+pending:
		return wanted - len(load) - pending
	case len(load) == 0 && pending == 0 && calls > 0: // A cold function starts with one pod.
		return 1
	case len(load) > 0 && calls >= (pending+1)*growAt:
		return 1
	case pending == 0 && load.isOverloaded(growAt, now):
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
	// Pick among the first few free slots, so that processes that add a pod at the same moment at most treble the pods.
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
