package pipeline

import (
	"bytes"
	"context"
	"io"
	"sync"
)

// maxParallel keeps a few calls ready for each pod, with a bounded number of inputs in memory.
const maxParallel = 12

// A task is one package's turn. Tasks may overlap, but are heard in order.
type task struct {
	run   func(ctx context.Context, progress io.Writer) ([]Report, error)
	after []*task

	done    chan struct{}
	reports []Report
	err     error

	mu   sync.Mutex
	held bytes.Buffer
	live io.Writer
}

func (t *task) Write(text []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.live != nil {
		return t.live.Write(text)
	}
	return t.held.Write(text)
}

func (t *task) goLive(progress io.Writer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.live = progress
	if t.held.Len() > 0 {
		_, _ = t.held.WriteTo(progress)
	}
}

// runInOrder gives the messages, reports and error that running the tasks one by one would.
func runInOrder(ctx context.Context, tasks []*task, progress io.Writer) (reports []Report, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	for _, t := range tasks {
		t.done = make(chan struct{})
	}
	// Turns are handed out in order, and a task waits only for earlier ones, so none can starve.
	all.Go(func() {
		turns := make(chan struct{}, maxParallel)
		for _, t := range tasks {
			turns <- struct{}{}
			all.Go(func() {
				t.runAfterEarlier(ctx)
				close(t.done)
				<-turns
			})
		}
	})
	for _, t := range tasks {
		t.goLive(progress)
		<-t.done
		reports = append(reports, t.reports...)
		if t.err != nil {
			return reports, t.err
		}
	}
	return reports, nil
}

func (t *task) runAfterEarlier(ctx context.Context) {
	for _, earlier := range t.after {
		<-earlier.done
		if earlier.err != nil {
			t.err = earlier.err
			return
		}
	}
	t.err = context.Cause(ctx)
	if t.err != nil {
		return
	}
	t.reports, t.err = t.run(ctx, t)
}
