package pipeline

import (
	"bytes"
	"context"
	"io"
	"iter"
	"sync"
)

// RunInOrder runs count jobs side by side, and yields their results in order. What the jobs print reaches progress
// in that order too, so the caller sees what it would see if they ran one by one. A job may wait for an earlier one.
//
// The jobs in flight are bounded by memory and by the count of pods, which may be nil. If ctx ends, no more
// jobs start and the sequence ends early. If the caller stops iterating, the running jobs are cancelled and awaited.
func RunInOrder[T any](
	ctx context.Context, count int, pods func() int, progress io.Writer, run func(context.Context, *Job) T,
) iter.Seq[T] {
	type startedJob struct {
		job    *Job
		result chan T
	}
	return func(yield func(T) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var running sync.WaitGroup
		defer running.Wait()
		defer cancel()

		started := make(chan startedJob, count)
		running.Go(func() {
			defer close(started)
			window := newWindow(pods)
			for index := range count {
				if window.enter(ctx) != nil {
					return
				}
				next := startedJob{job: &Job{Index: index, window: window}, result: make(chan T, 1)}
				started <- next
				running.Go(func() {
					next.result <- run(ctx, next.job)
					if next.job.size == 0 {
						window.leave(0)
					}
				})
			}
		})
		for next := range started {
			next.job.printLive(progress)
			if !yield(<-next.result) {
				return
			}
			if next.job.size > 0 {
				next.job.window.leave(next.job.size)
			}
		}
	}
}

// A Job is one run under RunInOrder. It is the writer for its own messages, which it holds back until its turn.
type Job struct {
	// Index counts the jobs from 0.
	Index int

	window *window
	size   int64

	mu   sync.Mutex
	held bytes.Buffer
	live io.Writer
}

// SetSize reports the size of the files that the job has read into memory. Every job must call it once, early.
// A job with a size stays in flight until the caller has handled its result, and any other only until it returns.
func (j *Job) SetSize(bytes int64) {
	j.size = bytes
	j.window.setSize(bytes)
}

func (j *Job) Write(text []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.live != nil {
		return j.live.Write(text)
	}
	return j.held.Write(text)
}

// printLive prints the messages that were held back, and from then on each one at once.
func (j *Job) printLive(out io.Writer) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.live = out
	_, _ = j.held.WriteTo(out)
}
