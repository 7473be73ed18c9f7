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

// A podState is how a Group uses one pod.
type podState int

const (
	// A listed pod exists, and the Group has not connected to it.
	listed podState = iota
	// A starting pod is being created, waited for or connected to.
	starting
	// A ready pod takes the Group's calls.
	ready
	// A draining pod was lost. Its connection stays open until the Group's calls in it have ended.
	draining
	// An unreachable pod did not answer, as on a dead node, where its status lags by minutes. It is not deleted, since
	// the fault may be in this process's own network.
	unreachable
	// An unusable pod gets no calls; see whyUnusable. It is recorded so that no pod is created under its name.
	unusable
)

// A record is what a Group knows about one pod.
type record struct {
	name  string
	state podState
	// pod is nil while the pod is being created.
	pod *corev1.Pod
	// conn is set in the states ready and draining.
	conn *connection
	// isAdded is set if this Group created the pod because of its load.
	isAdded bool
	// readyAt is when the pod became ready.
	readyAt time.Time
	// capacity is the number of calls that the pod runs at once, or 0 for any number.
	capacity int
	// acceptsPipelining is cleared when a pipelined call has waited too long in the pod.
	acceptsPipelining bool
	// calls counts the Group's calls that are in the pod now.
	calls int
	// assigned counts all calls that the Group has sent to the pod.
	assigned int
	// busySince estimates when the pod began the Group's current call.
	busySince time.Time
	// busyAt is when the pod last rejected a call because other processes kept it busy. It is zero once the pod has
	// served the Group again.
	busyAt time.Time
}

// A waiter is a call that needs a pod, or a request that some pods be ready.
type waiter struct {
	// pods is the number of pods that must be ready. It is 0 for a call.
	pods  int
	since time.Time
	// rank is the call's evaluator.Call.Rank.
	rank int64
	// rejectedAt is when a pod first rejected the call because other processes kept it busy.
	rejectedAt time.Time
	// preempt, if set, cancels the call's current attempt, so that the call is queued again.
	preempt func()
	// isSmall is set if the call's input is small enough to be pipelined.
	isSmall bool
	// result is nil if nobody waits for it, as after Prestart.
	result chan waitResult
}

func (w *waiter) wasRejected() bool { return !w.rejectedAt.IsZero() }

// A startFailure is the error of the last attempt to list or start a pod.
type startFailure struct {
	err error
	at  time.Time
	// count is the number of failures in a row.
	count int
	// reported is set once a caller has received the error.
	reported bool
}

// A ledger is all the state of one Group that decide reads.
type ledger struct {
	policy Policy
	// backoff is Options.Backoff, and waitLimit Options.ReadyTimeout.
	backoff   time.Duration
	waitLimit time.Duration
	// podName returns the name of a slot's pod.
	podName func(slot int) string
	// identity is what every pod must run.
	identity identity
	// attached is set for replicas that somebody else manages. The Group uses them all, and creates none.
	attached bool

	// pods are in the order of preference. waiters are ordered by rank, and then by arrival.
	pods    []*record
	waiters []*waiter
	// running holds the calls that are in pods now.
	running []assignment
	// slotOffset is a random number that makes separate processes add pods in different slots.
	slotOffset int
	listing    bool
	// listedAt is when the last listing arrived. It is reset to zero when a pod goes away.
	listedAt time.Time
	failure  startFailure
	// callTime is a moving average of how long the calls have taken.
	callTime time.Duration
	// silentNode is the node of the last pod that stopped answering, which happened at silentSince.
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

// maySkipSilent reports whether another silent pod may be given up for a different one. It allows only a few, because if
// several pods are silent, new ones will be too.
func (l *ledger) maySkipSilent() bool {
	if l.attached {
		return len(l.inState(listed)) > 0
	}
	isAdded := func(r *record) bool { return r.isAdded || podspec.IsAdded(r.pod) }
	return len(slices.DeleteFunc(l.inState(unreachable), isAdded)) <= l.policy.eagerPods()
}

func (l *ledger) remove(r *record) {
	l.pods = slices.DeleteFunc(l.pods, func(other *record) bool { return other == r })
}

// addWaiter inserts a waiter in order. A retried call has its original arrival time, and so keeps its place.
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

// noteAnswer updates callTime after a pod has completed a call.
func (l *ledger) noteAnswer(r *record, now time.Time) {
	took := now.Sub(r.busySince)
	before := cmp.Or(l.callTime, took)
	// The average falls quickly and rises slowly. A busy node or link only ever adds time, and more pods would not help.
	l.callTime = min((before+took)/2, (15*before+took)/16)
}

// expectedCallTime returns callTime, or more if all running calls have lasted longer. They may be the first calls, or
// hang.
func (l *ledger) expectedCallTime(now time.Time) time.Duration {
	var running []time.Duration
	for _, r := range l.inState(ready) {
		if r.calls > 0 {
			running = append(running, now.Sub(r.busySince))
		}
	}
	if len(running) == 0 || slices.Min(running) < warmUpTime { // Any call may stall for a moment.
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
	// Forget the last failure: a pod that did not fit beside this one may fit in its place.
	l.failure = startFailure{}
}

// noteListing updates the records from a listing that was requested at the time begun.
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

func (l *ledger) isUsable(pod *corev1.Pod) bool { return l.whyUnusable(pod) == "" }

// whyUnusable returns why a pod may get none of the Group's calls, or "".
func (l *ledger) whyUnusable(pod *corev1.Pod) string {
	switch {
	case l.attached:
		return ""
	case l.policy.SkipsAdded && podspec.IsAdded(pod):
		return "it was added for load, and retires soon"
	case !isLive(pod):
		return "it has ended, is being deleted, or is not fnrunner's"
	case !l.identity.matches(pod):
		return "it has another image, argv, environment or volume"
	}
	return ""
}

// isLive reports whether a pod was created by a Pool, and is ready or on its way to be.
func isLive(pod *corev1.Pod) bool {
	return podspec.IsOurs(pod) && podstate.Diagnose(pod).Stage <= podstate.Ready && isAdmitted(pod)
}

// isAdmitted reports whether a pod has come out of admission fit for calls: it keeps the contract, its wrapper knows all
// its mounts, and the webhook was new enough.
func isAdmitted(pod *corev1.Pod) bool {
	return len(templating.Check(pod)) == 0 && len(podspec.UnlistedMounts(pod)) == 0 && admission.IsCurrentRevision(pod)
}

func (l *ledger) isLiveIn(pods []*corev1.Pod, wanted *corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == wanted.UID && l.isUsable(pod) })
}
