package pool

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// This file holds the rule for how many pods a function gets. More pods may only take CPU from each other, so they are
// a trial:
//
//   - A trial has at most four times as many pods as have been useful so far.
//   - A failed trial may waste at most a tenth of the time that one pod needs for all calls. A proven speed-up
//     multiplies that budget.
//   - If a trial does not raise the throughput, the function uses only as many pods as worked best.
//   - Pods that mostly wait do not compete for CPU. They need no trial while the command uses under half a core.
//   - In either case, calls like the recent ones must fit in half of their timeout, even if the new pods get no CPU
//     of their own.
//
// Only the function whose calls wait longest makes a trial, since that function is the one that holds the work up.

const (
	// defaultStartTime is about what a pod takes to start on a node that has its image. It is used until a start has been
	// measured.
	defaultStartTime = 1500 * time.Millisecond
	// startCost is about the time that a start takes from the calls, if they need all of a small node's CPU.
	startCost = 400 * time.Millisecond
	// stuckAfter is how long a call waits behind other processes' calls before it adds a pod.
	stuckAfter = 4 * time.Second
	// unknownCallTime is compared with a call's timeout until the function has answered.
	unknownCallTime = 9 * time.Second
)

// A demand sums up the other Groups of a Pool, with which a Group shares the cluster's room and CPU.
type demand struct {
	// wait, callTime, work and timeoutUsed are the largest of any Group.
	wait        time.Duration
	callTime    time.Duration
	work        time.Duration
	timeoutUsed float64
	// cpuTime is the sum, over the Groups, of one call's CPU time.
	cpuTime time.Duration
	// isIncomplete is set if there are calls that have not been measured, and so may need any time and CPU.
	isIncomplete bool
	// speedUps has the proven speed-up of each Group that has a long queue.
	speedUps []float64
	// podsOnTrial counts the added pods that have not proven useful.
	podsOnTrial int
	// hasIdlePod is set if an added pod has had no call for minIdle.
	hasIdlePod bool
}

// otherGroups returns the demand of the Pool's other Groups. The caller holds the mutex.
func (g *Group) otherGroups() (d demand) {
	l := &g.ledger
	d.isIncomplete = l.isShared
	if l.policy.EagerPods > 0 { // Independent callers gain from each function's speed, whatever the others do.
		return d
	}
	for _, other := range g.pool.groups {
		if other == g {
			continue
		}
		other.ledger.now = l.now
		d.add(&other.ledger)
		// The next step of a pipeline gets its first call just after this Group's first answer.
		mayGetCalls := l.answers < 2 || other.ledger.queuedCalls() > 0 || len(other.ledger.busyPods()) > 0
		d.isIncomplete = d.isIncomplete || (other.ledger.answers == 0 && mayGetCalls)
	}
	return d
}

func (d *demand) add(l *ledger) {
	d.wait = max(d.wait, l.expectedWait())
	d.callTime = max(d.callTime, l.expectedCallTime())
	d.cpuTime += l.cpuTime
	d.work = max(d.work, l.work())
	d.timeoutUsed = max(d.timeoutUsed, l.timeoutUsed())
	speedUp := l.throughput.scaling(l.now).provenSpeedUp()
	if l.expectedWait() > l.expectedStartTime() {
		d.speedUps = append(d.speedUps, speedUp)
	}
	d.hasIdlePod = d.hasIdlePod || slices.ContainsFunc(l.pods, func(r *record) bool {
		return r.state == ready && r.calls == 0 && r.wasAdded() && l.now.Sub(r.usedAt) > minIdle
	})
	if speedUp == 1 {
		d.podsOnTrial += l.countIf(func(r *record) bool { return r.isAdded && !r.lacksRoom })
	}
}

// limits returns how many of its pods a Group may keep busy, and up to how many it may create.
func (l *ledger) limits() (busyPods, pods int) {
	s := l.throughput.scaling(l.now)
	trial := min(l.affordablePods(s), math.Round(4*s.speedUp))
	if !l.waitsLongest() && s.provenSpeedUp() == 1 { // Its pods may be taking CPU from the function that waits longest.
		trial = 0
		s.bestPods = 1
	}
	if slices.ContainsFunc(l.waiters, l.isStuckBehindOthers) {
		trial = max(trial, float64(3*l.count(ready))) // This process cannot measure the others' work.
	}
	if s.isSaturated {
		trial = 0
	}
	trial = max(trial, l.podsWithinHalfACore())
	isEager := l.policy.EagerPods > 0
	if !isEager {
		trial = min(trial, s.bestPods/(2*max(l.timeoutUsed(), l.others.timeoutUsed)))
	}
	pods = min(max(int(trial), int(math.Round(s.bestPods))), l.policy.maxPods())
	if isEager {
		return math.MaxInt, pods
	}
	busyPods = pods
	if l.callTime == 0 {
		busyPods = 1 // Until a call has ended, nothing shows how much of its timeout it needs.
	}
	// Pods that were not added for load are there because somebody asked for them.
	return max(busyPods, l.countIf(func(r *record) bool { return r.state == ready && !r.wasAdded() })), pods
}

// affordablePods returns how many pods a trial may have. If it fails, each added pod has cost its start. It has also
// delayed one answer, which costs at most one call of the slowest other step.
func (l *ledger) affordablePods(s scaling) float64 {
	speedUp := slices.Min(append([]float64{s.provenSpeedUp()}, l.others.speedUps...))
	budget := speedUp * max(l.work(), l.others.work).Seconds() / 10
	budget -= float64(l.others.podsOnTrial) * startCost.Seconds()
	nextStep := l.others.callTime
	if l.others.isIncomplete {
		nextStep = forever
	}
	cost := startCost + min(l.expectedCallTime(), nextStep)
	return 1 + budget/cost.Seconds()
}

// podsWithinHalfACore returns how many busy pods would make the command's steps use half a core together, or 0 if that
// is not known.
func (l *ledger) podsWithinHalfACore() float64 {
	if l.cpuTime == 0 || l.others.isIncomplete {
		return 0
	}
	coresPerPod := (l.cpuTime + l.others.cpuTime).Seconds() / l.callTime.Seconds()
	return 0.5 / coresPerPod
}

// work returns how long one pod would need for the calls that have been answered and those that are queued.
func (l *ledger) work() time.Duration {
	// If there is no answer yet, or the running calls seem to hang, use their time instead.
	if expected := l.expectedCallTime(); l.callTime == 0 || expected > max(10*l.callTime, defaultStartTime) {
		return time.Duration(l.queuedCalls()) * expected
	}
	return time.Duration(l.answers+l.queuedCalls()) * l.callTime
}

// expectedCallTime returns callTime, or more if all running calls have lasted longer.
func (l *ledger) expectedCallTime() time.Duration {
	var running []time.Duration
	for _, r := range l.busyPods() {
		running = append(running, l.now.Sub(r.busySince))
	}
	if len(running) == 0 || slices.Min(running) < warmUpTime { // Any call may stall for a moment.
		return l.callTime
	}
	return max(l.callTime, slices.Min(running))
}

func (l *ledger) expectedStartTime() time.Duration { return cmp.Or(l.startTime, defaultStartTime) }

// forever stands for a time that has no known bound.
const forever time.Duration = math.MaxInt64

// expectedWait returns how long the last queued call will wait for the pods that are ready or on their way.
func (l *ledger) expectedWait() time.Duration {
	queued := l.queuedCalls()
	if queued > 0 && l.count(ready) == 0 {
		return forever
	}
	pods := l.count(ready) + l.countIf((*record).isOnItsWay)
	return time.Duration(queued) * l.expectedCallTime() / time.Duration(max(pods, 1))
}

func (l *ledger) waitsLongest() bool { return l.expectedWait() >= l.others.wait }

// isStuckBehindOthers reports whether a call has waited behind other processes' calls for as long as a start takes,
// and for at least stuckAfter.
func (l *ledger) isStuckBehindOthers(w *waiter) bool {
	return w.wasRejected() && l.now.Sub(w.rejectedAt) >= max(l.expectedStartTime(), stuckAfter)
}

// timeoutUsed returns the largest fraction of its timeout that a recent or running call needs. Before the Group's first
// answer, it assumes a long call.
func (l *ledger) timeoutUsed() (used float64) {
	if l.now.Sub(l.answeredAt) < max(measurementLife, 2*l.callTime) {
		used = l.peakTimeoutShare
	}
	for _, r := range l.busyPods() {
		used = max(used, l.now.Sub(r.busySince).Seconds()/r.timeout.Seconds())
	}
	for _, w := range l.waiters {
		if w.pods == 0 && l.callTime == 0 {
			used = max(used, unknownCallTime.Seconds()/w.timeout.Seconds())
		}
	}
	return used
}
