package pool

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A podState is what a Group does with one pod.
type podState int

const (
	// listed is a pod that exists, and that we have not connected to.
	listed podState = iota
	// starting is a pod that is being created, waited for or connected to.
	starting
	// ready is a pod that takes our calls.
	ready
	// draining is a pod that was lost. Its connection stays until our calls have ended.
	draining
	// unreachable is a pod that gave no answer, as on a dead node, whose status lags by
	// minutes. It is not deleted, since the fault may be in this caller's own network.
	unreachable
	// unusable is a pod that is being deleted, runs another digest or is not ours. It only keeps its name taken.
	unusable
)

// A record is all that a Group knows of one pod.
type record struct {
	name  string
	state podState
	// pod is nil while it is being created.
	pod *corev1.Pod
	// conn is set when ready or draining.
	conn *connection
	// isAdded is set for a pod that this Group has created for its load.
	isAdded bool
	// readyAt is when it began to take our calls.
	readyAt time.Time
	// capacity is the number of calls that the pod runs at once, or 0 for any number.
	capacity int
	// takesCallsAhead is cleared when a call that was sent ahead has had to wait too long.
	takesCallsAhead bool
	// calls counts ours at the pod.
	calls int
	// assigned counts all the calls that it has been given.
	assigned int
	// busySince is when the call that it runs for us began, as far as we know.
	busySince time.Time
	// busyAt is when the pod last turned us away for other callers' calls, if it has served none of ours since.
	busyAt time.Time
}

// A waiter is a call that needs a pod, or a request for pods to be ready.
type waiter struct {
	// pods is the number that must be ready, and 0 for a call.
	pods  int
	since time.Time
	// rank is evaluator.Call's.
	rank int64
	// turnedAwayAt is when a call first came to a pod that was busy with other callers' calls.
	turnedAwayAt time.Time
	// giveWay, if set, ends the call's try so that it waits again.
	giveWay func()
	// isSmall is set for a call whose input may wait in the pod's memory.
	isSmall bool
	// result is nil if nobody listens.
	result chan grant
}

func (w *waiter) wasTurnedAway() bool { return !w.turnedAwayAt.IsZero() }

// A startFailure is why the last try to add a pod failed.
type startFailure struct {
	err error
	at  time.Time
	// count is the number of failures in a row.
	count int
	// reported is set once a caller has been told.
	reported bool
}

// A ledger is the state of one Group.
type ledger struct {
	policy Policy
	// backoff is Options.Backoff, and waitLimit Options.ReadyTimeout.
	backoff   time.Duration
	waitLimit time.Duration
	// podName returns the name of a slot's pod.
	podName func(slot int) string
	// identity is what every pod must run.
	identity identity
	// attached is set for replicas that somebody else manages. They all take calls, and none is created.
	attached bool

	// pods are in the order of preference, and waiters in that of their ranks and then their arrival.
	pods    []*record
	waiters []*waiter
	// running holds the calls that pods have been given.
	running []assignment
	// spread is a random number, by which separate callers add different pods.
	spread  int
	listing bool
	// listedAt is when the last listing arrived. It is zero if a pod has gone since.
	listedAt time.Time
	failure  startFailure
	// callTime is a moving average of how long the calls have taken.
	callTime time.Duration
	// silentNode is that of the last pod which gave no sign of life, at silentSince.
	silentNode  string
	silentSince time.Time
}

func (l *ledger) inState(state podState) []*record {
	var records []*record
	for _, r := range l.pods {
		if r.state == state {
			records = append(records, r)
		}
	}
	return records
}

// mayPassOver bounds the pods that are given up as silent, since new ones would then fare no better.
func (l *ledger) mayPassOver() bool {
	if l.attached {
		return len(l.inState(listed)) > 0
	}
	isAdded := func(r *record) bool { return r.isAdded || podspec.IsAdded(r.pod) }
	return len(slices.DeleteFunc(l.inState(unreachable), isAdded)) <= l.policy.eagerPods()
}

func (l *ledger) remove(r *record) {
	l.pods = slices.DeleteFunc(l.pods, func(other *record) bool { return other == r })
}

// addWaiter lets a call that is tried again keep its place.
func (l *ledger) addWaiter(w *waiter) {
	at := len(l.waiters)
	for at > 0 && cmp.Or(cmp.Compare(l.waiters[at-1].rank, w.rank), l.waiters[at-1].since.Compare(w.since)) > 0 {
		at--
	}
	l.waiters = slices.Insert(l.waiters, at, w)
}

func (l *ledger) removeWaiter(w *waiter) {
	l.waiters = slices.DeleteFunc(l.waiters, func(other *waiter) bool { return other == w })
}

func (l *ledger) waitingCalls() int {
	calls := 0
	for _, w := range l.waiters {
		if w.pods == 0 {
			calls++
		}
	}
	return calls
}

func (l *ledger) noteAssignment(a assignment, now time.Time) {
	r := a.pod
	if r.calls == 0 {
		r.busySince = now
	}
	r.calls++
	r.assigned++
	l.running = append(l.running, a)
}

func (l *ledger) noteRelease(a assignment) {
	a.pod.calls--
	l.running = slices.DeleteFunc(l.running, func(other assignment) bool { return other.waiter == a.waiter })
}

// noteAnswer is for a call that a pod has run to its end.
func (l *ledger) noteAnswer(r *record, now time.Time) {
	took := now.Sub(r.busySince)
	before := cmp.Or(l.callTime, took)
	// It falls quickly and rises slowly, since a busy node or link only ever adds time, and more pods would not help.
	l.callTime = min((before+took)/2, (15*before+took)/16)
}

// expectedCallTime also heeds the calls under way, which may be the first, or may hang.
func (l *ledger) expectedCallTime(now time.Time) time.Duration {
	var running []time.Duration
	for _, r := range l.inState(ready) {
		if r.calls > 0 {
			running = append(running, now.Sub(r.busySince))
		}
	}
	if len(running) == 0 || slices.Min(running) < settleTime { // any call may stall for a moment
		return l.callTime
	}
	return max(l.callTime, slices.Min(running))
}

func (l *ledger) noteFailure(err error, now time.Time) {
	l.failure = startFailure{err: err, at: now, count: l.failure.count + 1}
}

// drain stops giving calls to a pod.
func (l *ledger) drain(r *record) {
	if r.state != ready {
		return
	}
	r.state = draining
	l.listedAt = time.Time{}
	// Whatever failed beside it may work in its place.
	l.failure = startFailure{}
}

// noteListing brings the records in line with the pods that existed at some time after begun.
func (l *ledger) noteListing(pods []*corev1.Pod, begun time.Time) {
	l.pods = slices.DeleteFunc(l.pods, func(r *record) bool {
		return r.state == listed || r.state == unusable || (r.state == unreachable && !l.isLiveIn(pods, r.pod))
	})
	for _, r := range l.inState(ready) {
		if !l.isLiveIn(pods, r.pod) && r.conn.since.Before(begun) {
			l.drain(r)
		}
	}
	for _, pod := range pods {
		isKnown := slices.ContainsFunc(l.pods, func(r *record) bool { return r.name == pod.Name && r.state != draining })
		if isKnown {
			continue
		}
		r := &record{name: pod.Name, pod: pod, state: unusable}
		if l.isUsable(pod) {
			r.state = listed
		}
		l.pods = append(l.pods, r)
	}
}

func (l *ledger) isUsable(pod *corev1.Pod) bool {
	if l.policy.SkipsAdded && podspec.IsAdded(pod) {
		return false
	}
	return l.attached || (isLive(pod) && l.identity.matches(pod))
}

// isLive reports whether a pod of ours serves, or is on its way to.
func isLive(pod *corev1.Pod) bool {
	return podspec.IsOurs(pod) && podstate.Diagnose(pod).Stage <= podstate.Ready && isAdmitted(pod)
}

// isAdmitted reports whether admission has left a pod of ours fit for calls.
func isAdmitted(pod *corev1.Pod) bool {
	return len(templating.Check(pod)) == 0 && len(podspec.UnlistedMounts(pod)) == 0 && admission.IsCurrentRevision(pod)
}

func (l *ledger) isLiveIn(pods []*corev1.Pod, wanted *corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == wanted.UID && l.isUsable(pod) })
}
