package pool

import (
	"cmp"
	"math"
	"math/bits"
	"time"
)

const (
	// minGain is the factor by which more pods must raise the throughput to count as useful.
	minGain = 1.2
	// minStep is the factor by which the busy pods must have grown before a lack of gain is believed.
	minStep = 1.8
	// minSamples is how many calls must have ended on more pods. The first began on fewer, and so looks too fast.
	minSamples = 2
	// minEfficiency is the fraction of its speed that a call must keep beside other calls, to count as not slowed down.
	minEfficiency = 0.85
	// measurementLife is how long a measurement is trusted. That of a slow function lasts for ten of its calls.
	measurementLife = 30 * time.Second
)

// A level is the average of the recent calls that ran while about the same number of pods were busy.
type level struct {
	busyPods float64
	seconds  float64
	samples  int
	at       time.Time
}

func (l level) callsPerSecond() float64 { return l.busyPods / l.seconds }

func (l level) isCurrent(now time.Time) bool {
	return l.samples > 0 && now.Sub(l.at).Seconds() < max(measurementLife.Seconds(), 10*l.seconds)
}

// A throughput measures how a Group's calls per second depend on the number of its pods that are busy.
type throughput struct {
	// levels has one entry for each power of two of busy pods.
	levels [10]level
	// busyPods have been busy since changedAt. podSeconds is the integral of busyPods until then.
	busyPods   int
	changedAt  time.Time
	podSeconds float64
}

// addBusyPods records that pods have become busy, or idle if the change is negative.
func (t *throughput) addBusyPods(change int, now time.Time) {
	t.podSeconds += float64(t.busyPods) * now.Sub(t.changedAt).Seconds()
	t.busyPods += change
	t.changedAt = now
}

// noteCall records a call that has just ended. If pods were starting meanwhile, they may have slowed it down, so it may
// only lower an average.
func (t *throughput) noteCall(call callSample, now time.Time) {
	seconds := max(call.took.Seconds(), 1e-6)
	busyPods := max(call.busyPods, 1)
	l := &t.levels[min(bits.Len(uint(math.Round(busyPods))), len(t.levels))-1]
	if !l.isCurrent(now) {
		*l = level{}
	}
	if call.starts > 0 && l.samples > 0 && seconds > l.seconds {
		return
	}
	l.samples++
	weight := 1 / min(float64(l.samples), 4*busyPods)
	l.busyPods += weight * (busyPods - l.busyPods)
	l.seconds += weight * (seconds - l.seconds)
	l.at = now
}

// A scaling is what the measurements say about more pods.
type scaling struct {
	// bestPods is the smallest number of busy pods that gave about the highest throughput.
	bestPods float64
	// speedUp is that throughput, as a multiple of one pod's.
	speedUp float64
	// soloTime is the time of a call that no other slows down.
	soloTime time.Duration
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
	// Keep an old time of one pod, since a Group that stays on several pods gets no new one.
	solo := cmp.Or(t.levels[0].seconds, math.Inf(1))
	isSaturated := false
	for _, l := range t.levels {
		if !l.isCurrent(now) {
			continue
		}
		solo = min(solo, l.seconds)
		switch {
		case best.samples == 0:
			best = l
		case l.samples < minSamples:
		case l.callsPerSecond() >= minGain*best.callsPerSecond():
			best = l
			isSaturated = false
		case l.busyPods >= minStep*best.busyPods:
			isSaturated = true
		}
	}
	if best.samples == 0 {
		return scaling{bestPods: 1, speedUp: 1}
	}
	speedUp := max(best.callsPerSecond()*solo, 1)
	return scaling{bestPods: best.busyPods, speedUp: speedUp, soloTime: time.Duration(solo * 1e9), isSaturated: isSaturated}
}
