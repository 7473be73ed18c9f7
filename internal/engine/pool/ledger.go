package pool

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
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
	// isAdded is set if this Group created the pod because of its load, or waits for such a pod to get a node.
	isAdded bool
	// lacksRoom is set once a quota or the scheduler has had no room for the pod.
	lacksRoom bool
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
	// busySince estimates when the pod began the Group's current call. podSeconds is the throughput's at that time.
	busySince  time.Time
	podSeconds float64
	// usedAt is when the pod became ready, or last completed one of the Group's calls.
	usedAt time.Time
	// timeout is that of the Group's latest call in the pod.
	timeout time.Duration
	// busyAt is when the pod last rejected a call because other processes kept it busy. It is zero once the pod has
	// served the Group again.
	busyAt time.Time
}

// wasAdded reports whether any process added the pod for its load.
func (r *record) wasAdded() bool { return r.isAdded || (r.pod != nil && podspec.IsAdded(r.pod)) }

// callsAtOnce returns how many of the Group's calls the pod runs at once.
func (r *record) callsAtOnce() int { return cmp.Or(r.capacity, maxShared) }

func (r *record) isOnItsWay() bool { return r.state == starting && !r.lacksRoom }

// A waiter is a call that needs a pod, or a request that some pods be ready.
type waiter struct {
	// pods is the number of pods that must be ready. It is 0 for a call.
	pods  int
	since time.Time
	// rank is the call's evaluator.Call.Rank.
	rank int64
	// rejectedAt is when a pod first rejected the call because other processes kept it busy.
	rejectedAt time.Time
	// timeout is how long the call may run.
	timeout time.Duration
	// isSmall is set if the call's input is small enough to be pipelined.
	isSmall bool
	// isStartAhead is set if nobody waits for the result.
	isStartAhead bool
	result       chan waitResult
}

func (w *waiter) wasRejected() bool { return !w.rejectedAt.IsZero() }

// A startFailure is the error of the last attempt to list or start a pod.
type startFailure struct {
	err error
	at  time.Time
	// count is the number of failures in a row.
	count int
}

// A ledger is all the state of one Group that decide reads.
type ledger struct {
	// now is the time of the latest update.
	now    time.Time
	policy Policy
	// backoff is Options.Backoff, and waitLimit Options.ReadyTimeout.
	backoff   time.Duration
	waitLimit time.Duration
	// podName returns the name of a slot's pod.
	podName func(slot int) string
	// identity is what every pod must run.
	identity podclient.Identity
	// attached is set for replicas that somebody else manages. The Group uses them all, and creates none.
	attached bool

	// pods are in the order of preference. waiters are ordered by rank, and then by arrival.
	pods    []*record
	waiters []*waiter
	// slotOffset is a random number that makes separate processes add pods in different slots.
	slotOffset int
	listing    bool
	// listedAt is when the last listing arrived. It is reset to zero when a pod goes away.
	listedAt time.Time
	failure  startFailure
	// callTime is the average time of a call that no other slows down, and startTime that of an added pod's start.
	// Both begin as zero.
	callTime  time.Duration
	startTime time.Duration
	// cpuTime is the most that a recent call has computed, and peakTimeoutShare the largest part of its timeout that one took.
	cpuTime          time.Duration
	peakTimeoutShare float64
	throughput       throughput
	// answers counts the completed calls, of which the last ended at answeredAt.
	answers    int
	answeredAt time.Time
	// isShared is set once another process has kept one of the pods busy.
	isShared bool
	// queuedAt is when the Group last had a use for more pods.
	queuedAt time.Time
	// displacedAt is when the Group last lost an added pod that it was using or starting.
	displacedAt time.Time
	others      demand
	// silentNode is the node of the last pod that stopped answering, which happened at silentSince.
	silentNode  string
	silentSince time.Time
}

func (l *ledger) inState(states ...podState) []*record {
	return slices.DeleteFunc(slices.Clone(l.pods), func(r *record) bool { return !slices.Contains(states, r.state) })
}

func (l *ledger) busyPods() []*record {
	return slices.DeleteFunc(l.inState(ready), func(r *record) bool { return r.calls == 0 })
}

func (l *ledger) count(states ...podState) int {
	return l.countIf(func(r *record) bool { return slices.Contains(states, r.state) })
}

func (l *ledger) countIf(matches func(*record) bool) (count int) {
	for _, r := range l.pods {
		if matches(r) {
			count++
		}
	}
	return count
}

// maySkipSilent reports whether another silent pod may be given up for a different one. It allows only a few, because if
// several pods are silent, new ones will be too.
func (l *ledger) maySkipSilent() bool {
	if l.attached {
		return l.count(listed) > 0
	}
	return l.countIf(func(r *record) bool { return r.state == unreachable && !r.wasAdded() }) <= l.policy.eagerPods()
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

func (l *ledger) dropStartAhead() {
	l.waiters = slices.DeleteFunc(l.waiters, func(w *waiter) bool { return w.isStartAhead })
}

func (l *ledger) isAwaited() bool {
	return slices.ContainsFunc(l.waiters, func(w *waiter) bool { return !w.isStartAhead })
}

func countCalls(waiters []*waiter) int {
	calls := 0
	for _, w := range waiters {
		if w.pods == 0 {
			calls++
		}
	}
	return calls
}

// queuedCalls counts the calls that wait in the Group, and those that wait inside a pod behind the Group's own.
func (l *ledger) queuedCalls() int {
	queued := countCalls(l.waiters)
	for _, r := range l.pods {
		queued += max(r.calls-r.callsAtOnce(), 0)
	}
	return queued
}

func (l *ledger) noteFailure(err error) {
	l.failure = startFailure{err: err, at: l.now, count: l.failure.count + 1}
}

// drain stops giving calls to a pod.
func (l *ledger) drain(r *record) {
	if r.state != ready {
		return
	}
	r.state = draining
	if r.wasAdded() && l.now.Sub(r.usedAt) < measurementLife { // Otherwise it has probably retired.
		l.displacedAt = l.now
	}
	l.listedAt = time.Time{}
	// Forget the last failure: a pod that did not fit beside this one may fit in its place.
	l.failure = startFailure{}
}

// forget stops using a pod that this process is about to delete.
func (l *ledger) forget(pod *corev1.Pod) {
	for _, r := range l.pods {
		if r.name == pod.Name {
			l.dropStartAhead()
		}
		if r.pod == nil || r.pod.UID != pod.UID {
			continue
		}
		l.drain(r)
		if r.state == listed {
			r.state = unusable
		}
	}
}

// noteListing updates the records from a listing that was requested at the time begun.
func (l *ledger) noteListing(pods []*corev1.Pod, begun time.Time) {
	l.pods = slices.DeleteFunc(l.pods, func(r *record) bool {
		return r.state == listed || r.state == unusable || (r.state == unreachable && !l.isLiveIn(pods, r.pod))
	})
	for _, r := range l.inState(ready) {
		if !l.isLiveIn(pods, r.pod) && r.readyAt.Before(begun) {
			l.drain(r)
		}
	}
	for _, pod := range pods {
		isKnown := slices.ContainsFunc(l.pods, func(r *record) bool { return r.name == pod.Name && r.state != draining })
		switch {
		case isKnown:
		case l.isUsable(pod):
			l.pods = append(l.pods, &record{name: pod.Name, pod: pod, state: listed})
		default:
			l.pods = append(l.pods, &record{name: pod.Name, pod: pod, state: unusable})
		}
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
	case !podclient.IsLive(pod):
		return "it has ended, is being deleted, or is not fnrunner's"
	case !l.identity.Matches(pod):
		return "it has another image, argv, environment or volume"
	}
	return ""
}

func (l *ledger) isLiveIn(pods []*corev1.Pod, wanted *corev1.Pod) bool {
	return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.UID == wanted.UID && l.isUsable(pod) })
}
