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
	// timeoutUseDecay is the factor by which each later call lowers the weight of a slow one.
	timeoutUseDecay = 0.95
)

// A demand is what some Groups need of the cluster that they share.
type demand struct {
	// longestWait is the largest expectedWait.
	longestWait time.Duration
	// timeoutUsed is the largest fraction of its timeout that a call needs.
	timeoutUsed float64
	addedPods   int
}

// otherGroups returns the demand of the Pool's other Groups. The caller holds the mutex.
func (g *Group) otherGroups() (d demand) {
	if g.ledger.policy.EagerPods > 0 { // Independent callers gain from each function's speed, whatever the others do.
		return d
	}
	for _, other := range g.pool.groups {
		if l := &other.ledger; other != g {
			l.now = g.ledger.now
			d.longestWait = max(d.longestWait, l.expectedWait())
			d.timeoutUsed = max(d.timeoutUsed, l.timeoutUsed())
			d.addedPods += l.addedPods()
		}
	}
	return d
}

func (l *ledger) addedPods() int {
	return len(slices.DeleteFunc(slices.Clone(l.pods), func(r *record) bool { return !r.isAdded }))
}

// expectedCallTime returns callTime, or more if all running calls have lasted longer. They may be the first calls, or
// hang.
func (l *ledger) expectedCallTime() time.Duration {
	var running []time.Duration
	for _, r := range l.inState(ready) {
		if r.calls > 0 {
			running = append(running, l.now.Sub(r.busySince))
		}
	}
	patience := warmUpTime // Any call may stall for a moment.
	if l.callTime == 0 {
		patience = defaultStartTime // Starts would slow the first call down, and all later ones are compared with it.
	}
	if len(running) == 0 || slices.Min(running) < patience {
		return l.callTime
	}
	return max(l.callTime, slices.Min(running))
}

// queuedCalls counts the calls that wait in the Group, and those that wait inside a pod behind the Group's own.
func (l *ledger) queuedCalls() int {
	queued := countCalls(l.waiters)
	for _, r := range l.inState(ready) {
		queued += max(r.calls-cmp.Or(r.capacity, maxShared), 0)
	}
	return queued
}

// expectedWait returns how long the last queued call will wait for the pods that are ready or on their way.
func (l *ledger) expectedWait() time.Duration {
	queued := l.queuedCalls()
	if queued > 0 && l.count(ready) == 0 {
		return math.MaxInt64
	}
	pods := slices.DeleteFunc(l.inState(ready, starting), func(r *record) bool { return r.state == starting && r.lacksRoom })
	return time.Duration(queued) * l.expectedCallTime() / time.Duration(max(len(pods), 1))
}

// waitsLongest reports whether no other function's calls wait longer. Only such a function gets more pods, since it is
// the one that holds the work up.
func (l *ledger) waitsLongest() bool { return l.expectedWait() >= l.others.longestWait }

// limits returns how many of its pods a Group may keep busy, and how many pods it may have.
//
// Both follow the measured throughput. While more pods raise it, the Group may try about four times as many. Once they
// do not, it goes back to the best number. A trial is never so large that a call would use more than half of its timeout
// if the new pods only took CPU from the old ones.
func (l *ledger) limits() (busyPods, pods int) {
	s := l.throughput.scaling(l.now)
	trial := 4*s.speedUp + 2
	if slices.ContainsFunc(l.waiters, (*waiter).wasRejected) {
		trial = math.MaxInt32 // Other processes keep the pods busy, so this one cannot measure the throughput.
	}
	if s.isSaturated {
		trial = 0
	}
	isEager := l.policy.EagerPods > 0
	if !isEager {
		trial = min(trial, s.bestPods/(2*max(l.timeoutUsed(), l.others.timeoutUsed)))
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
func (l *ledger) timeoutUsed() (used float64) {
	if l.now.Sub(l.answeredAt) < max(measurementLife, 2*l.callTime) {
		used = l.timeoutUse
	}
	for _, r := range l.inState(ready) {
		if r.calls > 0 {
			used = max(used, l.now.Sub(r.busySince).Seconds()/r.timeout.Seconds())
		}
	}
	for _, w := range l.waiters {
		if w.wasRejected() && l.callTime == 0 {
			used = max(used, unknownCallTime.Seconds()/w.timeout.Seconds())
		}
	}
	return used
}

func (l *ledger) expectedStartTime() time.Duration { return cmp.Or(l.startTime, defaultStartTime) }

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
	if worthwhile := l.podsWorthStarting(load, unserved); d.createsAdded && worthwhile > 0 {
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
// Other processes' work cannot be measured, so each call that has waited behind it for a start's time counts as one pod.
func (l *ledger) podsWorthStarting(load load, unserved []*waiter) int {
	if !slices.ContainsFunc(load, func(p podLoad) bool { return l.now.Sub(p.readyAt) >= warmUpTime }) {
		return 0
	}
	waiting := len(unserved)
	for _, p := range load {
		if p.capacity > 0 {
			waiting += max(p.calls-p.capacity, 0)
		}
	}
	work := time.Duration(waiting) * l.expectedCallTime()
	forOwn := min(int(work/l.expectedStartTime()), waiting)
	if !l.waitsLongest() {
		forOwn = 0
	}
	if l.throughput.scaling(l.now).speedUp < provenSpeedUp {
		forOwn = min(forOwn, int(work/trialWork)-(len(load)-1))
	}
	forOthers := 0
	for _, w := range l.waiters {
		if w.wasRejected() && l.now.Sub(w.rejectedAt) >= l.expectedStartTime() {
			forOthers++
		}
	}
	return max(forOwn, forOthers) - l.count(starting)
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
