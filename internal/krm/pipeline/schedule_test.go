package pipeline

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestJobsAreHeardInOrderWheneverTheyFinish(t *testing.T) {
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			const count = 60
			var progress, want strings.Builder
			job := func(_ context.Context, job *Job) int {
				random := rand.New(rand.NewPCG(seed, uint64(job.Index)))
				job.SetSize(random.Int64N(3) * maxHeldBytes / 8)
				fmt.Fprint(job, "begin ", job.Index, "\n")
				time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
				fmt.Fprint(job, "end ", job.Index, "\n")
				return job.Index
			}
			for index := range RunInOrder(t.Context(), count, nil, &progress, job) {
				fmt.Fprint(&progress, "result ", index, "\n")
			}
			for index := range count {
				fmt.Fprintf(&want, "begin %d\nend %[1]d\nresult %[1]d\n", index)
			}
			if progress.String() != want.String() {
				t.Errorf("seed %d:\n%s", seed, &progress)
			}
		})
	}
}

func TestJobsInFlightFollowThePodsWithinMemory(t *testing.T) {
	const neverSized = -1
	for name, c := range map[string]struct {
		pods        int
		size        int64
		least, most int
	}{
		"no pods":         {size: 1, least: 24, most: 24},
		"many pods":       {pods: 64, size: 1, least: 152, most: 152},
		"large packages":  {pods: 64, size: maxHeldBytes / 8, least: 8, most: 8 + maxUnsized - 1},
		"huge packages":   {pods: 64, size: 10 * maxHeldBytes, least: 2, most: maxUnsized},
		"slow to be read": {pods: 64, size: neverSized, least: maxUnsized, most: maxUnsized},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var started atomic.Int32
				job := func(ctx context.Context, job *Job) bool {
					started.Add(1)
					if c.size != neverSized {
						job.SetSize(c.size)
					}
					<-ctx.Done()
					return true
				}
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				results := slices.Collect(RunInOrder(ctx, 1000, func() int { return c.pods }, io.Discard, job))
				if got := int(started.Load()); got < c.least || got > c.most || len(results) != got {
					t.Errorf("%d jobs started, and %d gave a result", got, len(results))
				}
			})
		})
	}
}

func TestOnlyJobsWithASizeWaitForASlowOneBeforeThem(t *testing.T) {
	for size, want := range map[int64]int32{0: 100, 1: minInFlight} {
		synctest.Test(t, func(t *testing.T) {
			var started atomic.Int32
			job := func(_ context.Context, job *Job) int32 {
				started.Add(1)
				job.SetSize(size)
				if job.Index == 0 {
					time.Sleep(time.Minute)
				}
				return started.Load()
			}
			if got := slices.Collect(RunInOrder(t.Context(), 100, nil, io.Discard, job))[0]; got != want {
				t.Errorf("size %d: %d jobs started while the first ran, want %d", size, got, want)
			}
		})
	}
}
