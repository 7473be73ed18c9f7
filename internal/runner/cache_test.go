package runner

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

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
			lookUp := func(context.Context) (time.Time, error) {
				defer running.Add(-1)
				if running.Add(1) > 1 {
					t.Errorf("seed %d: two loads run at once", seed)
				}
				read := time.Now()
				time.Sleep(loadTime)
				return read, nil
			}
			c := newTagCache[time.Time](t.Context())
			var callers sync.WaitGroup
			for range 30 {
				time.Sleep(upTo(5 * time.Second))
				arrived := time.Now()
				callers.Go(func() {
					if read, err := c.get(t.Context(), "a", maxAge, lookUp); err != nil || arrived.Sub(read) > maxAge {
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
	errGone := problem.New(problem.ImageNotFound, "it is gone")
	steps := []struct {
		name     string
		pause    time.Duration
		loadTime time.Duration
		loadErr  error
		want     int
		wantErr  error
		reason   problem.Reason
		wantWait time.Duration
	}{
		{name: "a first failure is the answer", loadErr: errDown, wantErr: errDown},
		{name: "and stays so for a moment", pause: time.Second, wantErr: errDown},
		{name: "a first value is waited for", pause: retryDelay, loadTime: 30 * time.Second, want: 2, wantWait: 30 * time.Second},
		{name: "a recent value is reused", pause: 29 * time.Second, want: 2},
		{name: "an old one is loaded again", pause: 2 * time.Second, want: 3},
		{name: "a failure drops the last value", pause: time.Hour, loadErr: errDown, wantErr: errDown, reason: problem.TagUnchecked},
		{name: "and so does the next", pause: retryDelay + 1, loadErr: errDown, wantErr: errDown, reason: problem.TagUnchecked},
		{name: "but not for a whole maxAge", pause: retryDelay + 1, want: 6},
		{name: "a hang is waited for", pause: time.Hour, loadTime: time.Minute, want: 7, wantWait: time.Minute},
		{name: "a tag that is gone is no outage", pause: time.Hour, loadErr: errGone, wantErr: errGone, reason: problem.ImageNotFound},
	}
	synctest.Test(t, func(t *testing.T) {
		c := newTagCache[int](t.Context())
		var loads atomic.Int32
		for _, step := range steps {
			time.Sleep(step.pause)
			begun := time.Now()
			got, err := c.get(t.Context(), "a", time.Minute, func(context.Context) (int, error) {
				version := loads.Add(1)
				time.Sleep(step.loadTime)
				return int(version), step.loadErr
			})
			isWanted := errors.Is(err, step.wantErr) && problem.ReasonOf(err) == step.reason
			if got != step.want || !isWanted || time.Since(begun) != step.wantWait {
				t.Errorf("%s: got %d and the error %v after %s", step.name, got, err, time.Since(begun))
			}
		}
	})
}
