package pool

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// measured returns a throughput whose calls took so many seconds at each number of busy pods.
func measured(seconds map[float64]float64) (t throughput) {
	for busyPods, took := range seconds {
		for range minSamples {
			t.noteCall(callSample{took: time.Duration(took * float64(time.Second)), busyPods: busyPods}, now)
		}
	}
	return t
}

func TestLimitsFollowTheThroughput(t *testing.T) {
	type limits struct{ busyPods, pods int }
	onePod := map[float64]float64{1: 1}
	for name, c := range map[string]struct {
		seconds    map[float64]float64
		timeoutUse float64
		cpuTime    time.Duration
		others     demand
		age        time.Duration
		want       limits
	}{
		"before the first answer":     {want: limits{1, 1}},
		"one pod":                     {seconds: onePod, want: limits{4, 4}},
		"three were thrice as fast":   {seconds: map[float64]float64{1: 1, 3: 1}, want: limits{12, 12}},
		"eight were too":              {seconds: map[float64]float64{1: 1, 8: 1}, want: limits{DefaultMaxPods, DefaultMaxPods}},
		"three were no faster":        {seconds: map[float64]float64{1: 1, 3: 3}, want: limits{1, 1}},
		"two helped, and six did not": {seconds: map[float64]float64{1: 1, 2: 1, 6: 3}, want: limits{2, 2}},
		"that was long ago":           {seconds: map[float64]float64{1: 1, 3: 3}, age: time.Hour, want: limits{4, 4}},
		"a sixth of the timeout":      {seconds: onePod, timeoutUse: 0.16, want: limits{3, 3}},
		"most of the timeout":         {seconds: onePod, timeoutUse: 0.9, want: limits{1, 1}},

		"it mostly waits": {seconds: onePod, cpuTime: time.Second / 20, want: limits{10, 10}},
		"another step computes": {
			seconds: onePod, cpuTime: time.Second / 20, others: demand{cpuTime: time.Second / 20}, want: limits{5, 5},
		},
		"another step is unknown": {seconds: onePod, cpuTime: time.Second / 20, others: demand{isIncomplete: true}, want: limits{4, 4}},
		"it waits, and longer calls came later": {
			seconds: map[float64]float64{1: 1, 3: 3}, cpuTime: time.Second / 20, want: limits{10, 10},
		},
		"it waits for most of its timeout": {seconds: onePod, cpuTime: time.Second / 20, timeoutUse: 0.9, want: limits{1, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			l := ledger{throughput: measured(c.seconds), answers: 1000, cpuTime: c.cpuTime, others: c.others, now: now.Add(c.age)}
			l.others.timeoutUsed = c.timeoutUse
			if c.seconds != nil {
				l.callTime = time.Second
			}
			var got limits
			if got.busyPods, got.pods = l.limits(); got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}

func TestAnOldTimeOfOnePodStillShowsASlowdown(t *testing.T) {
	later := now.Add(time.Hour)
	slowedDown := measured(map[float64]float64{1: 1})
	slowedDown.noteCall(callSample{took: 4 * time.Second, busyPods: 4}, later)
	if got := slowedDown.scaling(later).speedUp; got != 1 {
		t.Errorf("four pods that share one core have a speed-up of %v", got)
	}
}

func TestSoloTime(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		call callSample
		want time.Duration
	}{
		"it computed beside three others": {callSample{took: 4 * s, cpuTime: s, busyPods: 4}, s},
		"it computed beside two starts":   {callSample{took: 3 * s, cpuTime: s, busyPods: 1, starts: 2}, s},
		"it mostly waited":                {callSample{took: 40 * s, cpuTime: s, busyPods: 4}, 37 * s},
		"it computed on two cores":        {callSample{took: s, cpuTime: 2 * s, busyPods: 1}, s},
		"the wrapper reports no CPU time": {callSample{took: 4 * s, busyPods: 4}, s},
	} {
		t.Run(name, func(t *testing.T) {
			if got := c.call.soloTime(); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestGrowth(t *testing.T) {
	busy := func(more ...*record) []*record { return append([]*record{serving("0", 1)}, more...) }
	runningFor := func(d time.Duration) []*record {
		r := serving("0", 1)
		r.busySince = ago(d)
		return []*record{r}
	}
	fresh := serving("0", 1)
	fresh.readyAt = now
	idleAdded := serving("1", 0)
	idleAdded.isAdded = true
	scales := measured(map[float64]float64{1: 1, 8: 1})
	noRoom := inState("1", starting)
	noRoom.lacksRoom = true
	impatient := calls(24)
	for _, w := range impatient {
		w.timeout = 35 * time.Second
	}
	sevenStarting := slices.Repeat([]*record{inState("1", starting)}, 7)
	for name, c := range map[string]struct {
		ledger ledger
		want   string
	}{
		"a fast function stays": {ledger{callTime: 30 * time.Millisecond, waiters: calls(24), pods: busy()}, ""},
		"a slow one tries more": {ledger{callTime: time.Second, waiters: calls(9), pods: busy()}, "create 1, create 2"},
		"and grows once they have helped": {
			ledger{throughput: scales, callTime: time.Second, waiters: calls(5), pods: busy()}, "create 1, create 2",
		},
		"less if starts are slow": {
			ledger{throughput: scales, callTime: time.Second, startTime: 2 * time.Second, waiters: calls(5), pods: busy()}, "create 1",
		},
		"less those on their way": {ledger{callTime: time.Second, waiters: calls(9), pods: busy(inState("1", starting))}, "create 2"},
		"to the limit": {
			ledger{policy: Policy{MaxPods: 2}, callTime: time.Hour, waiters: calls(9), pods: busy()}, "create 1",
		},
		"eight at a time": {
			ledger{throughput: scales, callTime: time.Hour, waiters: calls(24), pods: busy(sevenStarting...)}, "create 2",
		},
		"silent pods count": {
			ledger{policy: Policy{MaxPods: 2}, callTime: time.Hour, waiters: calls(9), pods: busy(inState("1", unreachable))}, "",
		},
		"not by its first moments": {ledger{callTime: time.Second, waiters: calls(9), pods: []*record{fresh}}, ""},
		"nor with an unknown tag": {
			ledger{policy: Policy{SinglePod: true}, callTime: time.Hour, waiters: calls(9), pods: busy()}, "",
		},
		"a moment's stall is no ground": {
			ledger{callTime: time.Millisecond, waiters: calls(24), pods: runningFor(time.Second / 5)}, "",
		},
		"a hang counts as slow": {
			ledger{callTime: time.Millisecond, waiters: calls(1), pods: runningFor(time.Minute)}, "create 1",
		},
		"an added pod waits for the first answer": {ledger{waiters: calls(1), pods: busy(idleAdded)}, ""},
		"a requested replica does not":            {ledger{waiters: calls(1), pods: busy(serving("1", 0))}, "call 1 for 100ms"},

		"pods start during the first call": {ledger{waiters: calls(24), pods: runningFor(time.Second * 3 / 5)}, "create 1, create 2, create 3"},
		"unless the timeout is short":      {ledger{waiters: impatient, pods: runningFor(time.Second * 3 / 5)}, ""},
		"none while one has no room":       {ledger{callTime: time.Second, waiters: calls(9), pods: busy(noRoom)}, ""},
		"no second pod for a queue that ends with its start": {
			ledger{callTime: time.Second, answers: 100, waiters: calls(2), pods: busy()}, "",
		},

		"another function waits longer": {
			ledger{callTime: time.Second, waiters: calls(9), pods: busy(), others: demand{wait: 10 * time.Second}}, "",
		},
		"a slow next step makes the trial small": {
			ledger{callTime: time.Second, waiters: calls(24), pods: busy(), others: demand{callTime: time.Second}}, "create 1",
		},
		"so does one that is unknown": {
			ledger{callTime: time.Second, answers: 1, waiters: calls(4), pods: busy(), others: demand{isIncomplete: true}}, "",
		},
		"other functions' trials have spent the budget": {
			ledger{callTime: time.Second, waiters: calls(9), pods: busy(), others: demand{podsOnTrial: 2}}, "",
		},

		"a short wait behind others": {ledger{waiters: rejected(time.Second), pods: []*record{refusing("0", 0)}}, "call 0 for 100ms"},
		"a long one": {
			ledger{slotOffset: 1, waiters: rejected(4 * time.Second), pods: []*record{refusing("0", 0)}}, "call 0 for 400ms, create 2",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.ledger.podName = func(slot int) string { return fmt.Sprint(slot) }
			c.ledger.listedAt = now
			c.ledger.now = now
			if got := decide(&c.ledger).String(); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
