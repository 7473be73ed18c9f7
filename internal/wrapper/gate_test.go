package wrapper

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestNoCallRunsDuringAResetOrAloneBeforeOne(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { checkSchedule(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func checkSchedule(t *testing.T, random *rand.Rand) {
	concurrency := 1 + random.IntN(3)
	g := newGate(concurrency, 0)
	seconds := func(limit int) time.Duration { return time.Duration(random.IntN(limit)) * time.Second }
	var running atomic.Int64
	var isResetting, isDirty atomic.Bool
	var calls sync.WaitGroup
	for range 20 {
		arrival, maxWait, runTime, resetTime := seconds(100), seconds(10), seconds(8), seconds(20)
		calls.Go(func() {
			time.Sleep(arrival)
			begun := time.Now()
			err := g.enter(t.Context(), maxWait)
			if waited := time.Since(begun); err != nil && (!errors.Is(err, errBusy) || waited != maxWait) {
				t.Errorf("got %v after %s, with a limit of %s", err, waited, maxWait)
			}
			if err != nil {
				return
			}
			if n := running.Add(1); n > int64(concurrency) || isResetting.Load() {
				t.Errorf("%d calls run, during a reset: %t", n, isResetting.Load())
			}
			if isDirty.Swap(true) && concurrency == 1 {
				t.Error("a call found the last one's files")
			}
			time.Sleep(runTime)
			running.Add(-1)
			g.leave(func() {
				isResetting.Store(true)
				if running.Load() > 0 {
					t.Error("a reset began during a call")
				}
				time.Sleep(resetTime)
				isDirty.Store(false)
				isResetting.Store(false)
			})
		})
	}
	calls.Wait()
	if active, _ := g.state(); active != 0 || isDirty.Load() {
		t.Errorf("at the end %d calls are active, and files are left: %t", active, isDirty.Load())
	}
}

func TestASlowResetDelaysOnlyTheNextCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := &executor{gate: newGate(0, 0), workspace: new(workspace)}
		first, err := e.begin(t.Context(), 0, nil, false)
		if err != nil {
			t.Fatal(err)
		}
		// Holding this lock stands for a reset that takes an hour.
		e.gate.resetLock <- struct{}{}
		time.AfterFunc(time.Hour, func() { <-e.gate.resetLock })
		begun := time.Now()
		first.end()
		if took := time.Since(begun); took != resetWait {
			t.Errorf("the reply waited %s", took)
		}
		if _, err := e.begin(t.Context(), time.Minute, nil, false); !errors.Is(err, errBusy) {
			t.Errorf("an impatient call got %v", err)
		}
		if _, err := e.begin(t.Context(), 0, nil, false); err != nil || time.Since(begun) != time.Hour {
			t.Errorf("a patient call got %v after %s", err, time.Since(begun))
		}
	})
}

func TestTheIdleTimeCountsFromTheEndOfTheLastCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, time.Minute)
		begun := time.Now()
		if err := g.enter(t.Context(), 0); err != nil {
			t.Fatal(err)
		}
		time.Sleep(90 * time.Second)
		g.leave(func() {})
		<-g.retired.Done()
		if took := time.Since(begun); took != 150*time.Second {
			t.Errorf("it retired after %s", took)
		}
		if err := g.enter(t.Context(), 0); !errors.Is(err, errClosing) {
			t.Errorf("a later call got %v", err)
		}
	})
}

func TestTheQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(1, 0)
		ctx, cancel := context.WithCancel(t.Context())
		var cancelled atomic.Int64
		for range maxCalls {
			go func() {
				if status.Code(g.enter(ctx, 0)) == codes.Canceled {
					cancelled.Add(1)
				}
			}()
		}
		synctest.Wait()
		if err := g.enter(ctx, 0); !errors.Is(err, errBusy) {
			t.Errorf("one call too many got %v", err)
		}
		cancel()
		synctest.Wait()
		if active, _ := g.state(); active != 1 || cancelled.Load() != maxCalls-1 {
			t.Errorf("%d calls are active, and %d were cancelled", active, cancelled.Load())
		}
	})
}
