package pool

import (
	"math"
	"math/bits"
	"slices"
	"time"
)

const (
	// minGain is the factor by which more pods must raise the throughput to count as useful.
	minGain = 1.2
	// minStep is the factor by which the busy pods must have grown before a lack of gain is believed.
	minStep = 1.8
	// minSamples is how many calls must have ended on more pods. The first such call began while fewer pods were busy, so
	// it looks too fast.
	minSamples = 2
	// heavyCall is the CPU time from which a function counts as one that computes.
	heavyCall = 100 * time.Millisecond
	// minEfficiency is the fraction of its speed that a call must keep beside other calls, to count as not slowed down.
	minEfficiency = 0.85
	// measurementLife is how long a measurement is trusted. That of a slow function lasts for three of its calls.
	measurementLife = 30 * time.Second
)

// A level is the average of the recent calls that ran while about the same number of pods were busy.
type level struct {
	busyPods   float64
	seconds    float64
	cpuSeconds float64
	samples    int
	at         time.Time
}

func (l level) isCurrent(now time.Time) bool {
	return l.samples > 0 && now.Sub(l.at).Seconds() < max(measurementLife.Seconds(), 3*l.seconds)
}

// A throughput measures how a Group's work per second depends on the number of its pods that are busy.
type throughput struct {
	// levels has one entry for each power of two of busy pods.
	levels [10]level
	// computes is set once a call has been a heavyCall.
	computes bool
	// busyPods have been busy since changedAt. podSeconds is the integral of busyPods until then.
	busyPods   int
	changedAt  time.Time
	podSeconds float64
}

// speed returns one pod's work per second. Work is counted in calls or, for a function that computes, in CPU time, so that
// a few small or large packages do not look like a change of speed.
func (t *throughput) speed(l level) float64 {
	if t.computes {
		return l.cpuSeconds / l.seconds
	}
	return 1 / l.seconds
}

// addBusyPods records that pods have become busy, or idle if the change is negative.
func (t *throughput) addBusyPods(change int, now time.Time) {
	t.podSeconds += float64(t.busyPods) * now.Sub(t.changedAt).Seconds()
	t.busyPods += change
	t.changedAt = now
}

// noteCall records a call that has just ended. Pods that were starting meanwhile may have slowed it down.
func (t *throughput) noteCall(call callSample, now time.Time) {
	busyPods := max(call.busyPods, 1)
	index := min(bits.Len(uint(math.Round(busyPods))), len(t.levels)) - 1
	l := &t.levels[index]
	if !l.isCurrent(now) {
		*l = level{}
	}
	t.computes = t.computes || call.cpuTime >= heavyCall
	sample := level{seconds: call.took.Seconds(), cpuSeconds: max(call.cpuTime, 1).Seconds()}
	if index == 0 {
		sample.seconds = call.soloTime().Seconds() // If starts have slowed it down, more pods must not look like a gain.
	} else if call.starts > 0 && l.samples > 0 && t.speed(sample) < t.speed(*l) {
		return
	}
	l.samples++
	weight := 1 / min(float64(l.samples), averagedCalls*busyPods)
	l.busyPods += weight * (busyPods - l.busyPods)
	l.seconds += weight * (sample.seconds - l.seconds)
	l.cpuSeconds += weight * (sample.cpuSeconds - l.cpuSeconds)
	l.at = now
}

// A scaling is what the measurements say about more pods.
type scaling struct {
	// bestPods is the smallest number of busy pods that gave about the highest throughput.
	bestPods float64
	// speedUp is that throughput, as a multiple of one pod's.
	speedUp float64
	// isSaturated is set if clearly more pods have been tried, and did not raise the throughput.
	isSaturated bool
}

// provenSpeedUp returns the speedUp if it came without slowing the calls down, and otherwise 1. Slower calls mean that
// the pods compete for CPU, and may only have taken it from another function.
func (s scaling) provenSpeedUp() float64 {
	if s.speedUp < minEfficiency*max(s.bestPods, 2) {
		return 1
	}
	return s.speedUp
}

func (t *throughput) scaling(now time.Time) scaling {
	var best level
	isSaturated := false
	for _, l := range t.levels {
		switch {
		case !l.isCurrent(now):
		case best.samples == 0:
			best = l
		case l.samples < minSamples:
		case l.busyPods*t.speed(l) >= minGain*best.busyPods*t.speed(best):
			best = l
			isSaturated = false
		case l.busyPods >= minStep*best.busyPods:
			isSaturated = true
		}
	}
	if best.samples == 0 {
		return scaling{bestPods: 1, speedUp: 1}
	}
	// Compare with the fewest pods, however long ago: a Group that stays on several pods gets no new figure for one.
	fewest := t.levels[slices.IndexFunc(t.levels[:], func(l level) bool { return l.samples > 0 })]
	speedUp := best.busyPods * min(t.speed(best)/t.speed(fewest), 1)
	return scaling{bestPods: best.busyPods, speedUp: max(speedUp, 1), isSaturated: isSaturated}
}
