package pool

import (
	"cmp"
	"time"
)

// A callSample describes one call's time in a pod.
type callSample struct {
	took time.Duration
	// busyPods is how many of the Group's pods were busy meanwhile, on average, and starts how many were starting.
	busyPods float64
	starts   int
}

func (l *ledger) noteAssignment(a assignment) {
	r := a.pod
	if r.calls == 0 {
		l.throughput.addBusyPods(1, l.now)
		r.busySince = l.now
		r.podSeconds = l.throughput.podSeconds
	}
	r.calls++
	r.assigned++
	r.timeout = a.waiter.timeout
	if a.waiter.wasRejected() {
		l.isShared = true
		l.queuedAt = l.now
	}
}

// noteRelease frees a call's place in its pod.
func (l *ledger) noteRelease(r *record) (call callSample) {
	r.calls--
	l.throughput.addBusyPods(min(r.calls, 1)-1, l.now)
	call.took = max(l.now.Sub(r.busySince), 1)
	call.busyPods = (l.throughput.podSeconds - r.podSeconds) / call.took.Seconds()
	call.starts = l.countIf(func(other *record) bool { return other.readyAt.After(r.busySince) || other.isOnItsWay() })
	r.busySince = l.now
	r.podSeconds = l.throughput.podSeconds
	return call
}

// noteAnswer measures a call that its pod has completed. If the wrapper reports no CPU time, the whole call counts as such.
func (l *ledger) noteAnswer(r *record, call callSample, cpuTime time.Duration) {
	const fading = 0.95 // The weight of a heavy call fades with each later one.
	cpuTime = min(cmp.Or(cpuTime, call.took), call.took)
	if l.answers == 0 {
		// Later calls are compared with the first, so subtract the time that starts may have taken from it.
		call.took = max(call.took-time.Duration(call.starts)*cpuTime, cpuTime)
	}
	l.answers++
	l.answeredAt = l.now
	l.callTime = lowAverage(l.callTime, call.took)
	l.cpuTime = max(cpuTime, time.Duration(fading*float64(l.cpuTime)))
	l.timeoutUse = max(call.took.Seconds()/r.timeout.Seconds(), fading*l.timeoutUse)
	l.throughput.noteCall(call, l.now)
}

// lowAverage adds a sample to a moving average that falls quickly and rises slowly, since a busy node or link only ever
// adds time.
func lowAverage(average, sample time.Duration) time.Duration {
	average = cmp.Or(average, sample)
	return min((average+sample)/2, (15*average+sample)/16)
}
