package runner

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errGone = errors.New("it is gone")

func newTestCache[V any](t *testing.T) *cache[V] {
	return newCache[V](t.Context(), slog.New(slog.DiscardHandler), 10*time.Second, func(err error) bool {
		return errors.Is(err, errGone)
	})
}

// Callers arrive on a seeded schedule, and each load is slow.
// No caller may get a value that was read over maxAge before it arrived.
func TestCacheNeverAnswersWithAnExpiredValue(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
			maxAge := upTo(6 * time.Second)
			loadTime := upTo(4 * time.Second)
			var running atomic.Int32
			q := query[time.Time]{key: "a", maxAge: maxAge, load: func(context.Context) (time.Time, error) {
				defer running.Add(-1)
				if running.Add(1) > 1 {
					t.Errorf("seed %d: two loads run at once", seed)
				}
				read := time.Now()
				time.Sleep(loadTime)
				return read, nil
			}}
			c := newTestCache[time.Time](t)
			var callers sync.WaitGroup
			for range 30 {
				time.Sleep(upTo(5 * time.Second))
				arrived := time.Now()
				callers.Go(func() {
					if read, err := c.get(t.Context(), q); err != nil || arrived.Sub(read) > maxAge {
						t.Errorf("seed %d: got a value of age %s, over %s, and the error %v", seed, arrived.Sub(read), maxAge, err)
					}
				})
			}
			callers.Wait()
		})
	}
}

func TestCacheThroughAnOutage(t *testing.T) {
	errDown := errors.New("it is down")
	steps := []struct {
		name     string
		pause    time.Duration
		loadTime time.Duration
		loadErr  error
		want     int
		wantErr  error
		wantWait time.Duration
	}{
		{name: "a first failure is the answer", loadErr: errDown, wantErr: errDown},
		{name: "and stays so for a moment", pause: time.Second, wantErr: errDown},
		{name: "a first value is waited for", pause: retryDelay, loadTime: 30 * time.Second, want: 2, wantWait: 30 * time.Second},
		{name: "a recent value is reused", pause: 29 * time.Second, want: 2},
		{name: "an old one is loaded again", pause: 2 * time.Second, want: 3},
		{name: "a failure keeps the last value", pause: time.Hour, loadErr: errDown, want: 3},
		{name: "but not for a whole maxAge", pause: retryDelay + 1, want: 5},
		{name: "a hang is waited for once", pause: time.Hour, loadTime: time.Minute, want: 5, wantWait: 10 * time.Second},
		{name: "and not again", pause: time.Second, want: 5},
		{name: "a value that is gone is dropped", pause: time.Hour, loadErr: errGone, wantErr: errGone},
	}
	synctest.Test(t, func(t *testing.T) {
		c := newTestCache[int](t)
		var loads atomic.Int32
		for _, step := range steps {
			time.Sleep(step.pause)
			begun := time.Now()
			got, err := c.get(t.Context(), query[int]{key: "a", maxAge: time.Minute, load: func(context.Context) (int, error) {
				version := loads.Add(1)
				time.Sleep(step.loadTime)
				return int(version), step.loadErr
			}})
			if got != step.want || !errors.Is(err, step.wantErr) || time.Since(begun) != step.wantWait {
				t.Errorf("%s: got %d and the error %v after %s", step.name, got, err, time.Since(begun))
			}
		}
	})
}
