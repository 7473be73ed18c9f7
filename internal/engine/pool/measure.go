package pool

import (
	"cmp"
	"time"
)

// averagedCalls is about how many of a pod's recent calls make up an average.
const averagedCalls = 8

// A callSample describes one call's time in a pod.
type callSample struct {
	took    time.Duration
	cpuTime time.Duration
	// busyPods is how many of the Group's pods were busy meanwhile, on average, and starts how many were starting.
	busyPods float64
	starts   int
}

// soloTime returns the least time that the call could have taken alone. Each other call and each start may have delayed
// it by as much as its own CPU time.
func (c callSample) soloTime() time.Duration {
	rivals := max(c.busyPods-1, 0) + float64(c.starts)
	cpuTime := min(c.assumedCPUTime(), c.took)
	return max(c.took-time.Duration(rivals*float64(cpuTime)), cpuTime, 1)
}

// assumedCPUTime returns the CPU time. If the wrapper reports none, it assumes that the busy pods shared one core.
func (c callSample) assumedCPUTime() time.Duration {
	return cmp.Or(c.cpuTime, time.Duration(float64(c.took)/max(c.busyPods, 1)))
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
	return call
}

// noteAnswer measures a call that its pod has completed. The pod's next call begins now, if one was pipelined.
func (l *ledger) noteAnswer(r *record, call callSample) {
	r.busySince = l.now
	r.podSeconds = l.throughput.podSeconds
	r.usedAt = l.now
	l.answers++
	l.answeredAt = l.now
	l.throughput.noteCall(call, l.now)
	l.callTime += (call.soloTime() - l.callTime) / time.Duration(min(l.answers, averagedCalls))
	const fading = 0.95 // The weight of a heavy call fades with each later one.
	l.cpuTime = max(call.assumedCPUTime(), time.Duration(fading*float64(l.cpuTime)))
	l.peakTimeoutShare = max(call.took.Seconds()/r.timeout.Seconds(), fading*l.peakTimeoutShare)
}

// lowAverage adds a sample to a moving average that falls quickly and rises slowly, since a busy node or link only ever
// adds time.
func lowAverage(average, sample time.Duration) time.Duration {
	average = cmp.Or(average, sample)
	return min((average+sample)/2, (15*average+sample)/16)
}
