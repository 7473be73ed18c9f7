package pool

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func slotName(slot int) string { return fmt.Sprint(slot) }

func TestGrowth(t *testing.T) {
	busy := func(more ...*record) []*record { return append([]*record{serving("0", 1)}, more...) }
	fresh := serving("0", 1)
	fresh.readyAt = now
	stalled := serving("0", 1)
	stalled.busySince = ago(200 * time.Millisecond)
	hung := serving("0", 1)
	hung.busySince = ago(time.Minute)
	holds := func(rank int64, preempt func()) []assignment {
		return []assignment{{pod: hung, waiter: &waiter{rank: rank, preempt: preempt}}}
	}
	ranked := func(rank int64, waited time.Duration) []*waiter { return []*waiter{{rank: rank, since: ago(waited)}} }
	one := Policy{MaxPods: 1}
	sevenStarting := slices.Repeat([]*record{inState("1", starting)}, 7)
	for name, c := range map[string]struct {
		ledger ledger
		want   string
	}{
		"a fast function stays":   {ledger{callTime: 30 * time.Millisecond, waiters: calls(24), pods: busy()}, ""},
		"a slow one grows":        {ledger{callTime: time.Second, waiters: calls(3), pods: busy()}, "create 1, create 2"},
		"less those on their way": {ledger{callTime: time.Second, waiters: calls(3), pods: busy(inState("1", starting))}, "create 2"},
		"to the limit": {
			ledger{policy: Policy{MaxPods: 2}, callTime: time.Hour, waiters: calls(9), pods: busy()}, "create 1",
		},
		"eight at a time": {
			ledger{callTime: time.Hour, waiters: calls(24), pods: busy(sevenStarting...)}, "create 2",
		},
		"silent pods count": {
			ledger{policy: Policy{MaxPods: 2}, callTime: time.Hour, waiters: calls(9), pods: busy(inState("1", unreachable))}, "",
		},
		"not by its first moments": {ledger{callTime: time.Second, waiters: calls(9), pods: []*record{fresh}}, ""},
		"nor with an unknown tag": {
			ledger{policy: Policy{SinglePod: true}, callTime: time.Hour, waiters: calls(9), pods: busy()}, "",
		},
		"a moment's stall is no ground": {ledger{callTime: time.Millisecond, waiters: calls(24), pods: []*record{stalled}}, ""},
		"a hang counts as slow":         {ledger{waiters: calls(1), pods: []*record{hung}}, "create 1"},

		"a short wait behind others": {ledger{waiters: rejected(time.Second), pods: []*record{refusing("0", 0)}}, "call 0 for 100ms"},
		"a long one": {
			ledger{slotOffset: 1, waiters: rejected(2 * time.Second), pods: []*record{refusing("0", 0)}}, "call 0 for 200ms, create 2",
		},

		"a later hang gives way": {
			ledger{policy: one, pods: []*record{hung}, running: holds(3, func() {}), waiters: ranked(1, time.Minute)}, "preempt 3",
		},
		"not at once":        {ledger{policy: one, pods: []*record{hung}, running: holds(3, func() {}), waiters: ranked(1, 0)}, ""},
		"nor an earlier one": {ledger{policy: one, pods: []*record{hung}, running: holds(0, func() {}), waiters: ranked(1, time.Minute)}, ""},
		"nor one that may not run twice": {
			ledger{policy: one, pods: []*record{hung}, running: holds(3, nil), waiters: ranked(1, time.Minute)}, "",
		},
	} {
		c.ledger.podName = slotName
		c.ledger.listedAt = now
		if got := decide(&c.ledger, now).String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

// A world carries decisions out on a simulated clock, so that a seed fixes all of it.
type world struct {
	ledger
	*testing.T
	random   *rand.Rand
	clock    time.Time
	events   map[time.Time][]func()
	callTime time.Duration
	// room is the pods that can run. Any more are refused, or stay Pending.
	room, created, answered int
}

const tick = 10 * time.Millisecond

func (w *world) after(delay time.Duration, event func()) {
	at := w.clock.Add(delay.Truncate(tick) + tick)
	w.events[at] = append(w.events[at], event)
}

func (w *world) step() {
	w.clock = w.clock.Add(tick)
	w.listedAt = w.clock
	for _, event := range w.events[w.clock] {
		event()
	}
	d := decide(&w.ledger, w.clock)
	for _, a := range d.assign {
		if slices.ContainsFunc(w.waiters, func(other *waiter) bool { return other.rank < a.waiter.rank }) {
			w.Errorf("call %d passed an earlier one", a.waiter.rank)
		}
		w.removeWaiter(a.waiter)
		w.noteAssignment(a, w.clock)
		w.after(w.callTime, func() {
			w.noteRelease(a)
			w.noteAnswer(a.pod, w.clock)
			w.answered++
		})
	}
	for _, slot := range d.create {
		w.create(slot)
	}
	isFree := func(r *record) bool { return r.calls == 0 }
	if len(d.fail) > 0 || (len(w.waiters) > 0 && slices.ContainsFunc(w.inState(ready), isFree)) {
		w.Fatal("a call failed, or waits while a pod is free")
	}
}

func (w *world) create(slot int) {
	r := &record{name: slotName(slot), state: starting, capacity: 1}
	w.pods = append(w.pods, r)
	w.created++
	switch {
	case w.created <= w.room:
		w.after(time.Duration(500+w.random.IntN(2000))*time.Millisecond, func() {
			r.state = ready
			r.readyAt = w.clock
		})
	case w.random.IntN(2) == 0:
		w.remove(r)
		w.noteFailure(errors.New("quota"), w.clock)
	}
}

func TestSimulatedGrowth(t *testing.T) {
	const total = 100
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := &world{T: t, random: random, clock: now, events: map[time.Time][]func(){}, room: 1 + random.IntN(30)}
		w.callTime = []time.Duration{20 * time.Millisecond, time.Second, 3 * time.Second}[random.IntN(3)]
		w.ledger = ledger{policy: Policy{MaxPods: random.IntN(20)}, podName: slotName, backoff: time.Hour}
		for begun := 0; w.answered < total; w.step() {
			for ; begun < total && begun-w.answered < 24+2*len(w.inState(ready)); begun++ {
				w.addWaiter(&waiter{rank: int64(random.IntN(total)), since: w.clock})
			}
		}
		usable := min(w.room, w.policy.maxPods())
		if w.callTime < time.Second {
			usable = 1
		}
		// It may take two starts to reach the limit, after the first pod's own.
		bound := (w.callTime+tick)*time.Duration(total/usable+2) + 8*time.Second
		if took := w.clock.Sub(now); took > bound || len(w.pods) > w.policy.maxPods() || (w.callTime < time.Second && w.created > 1) {
			t.Errorf("seed %d: %d pods of %d took %s for calls of %s", seed, len(w.pods), usable, took, w.callTime)
		}
	}
}
