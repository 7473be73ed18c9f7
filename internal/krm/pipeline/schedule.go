package pipeline

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
)

// A task is one package's turn. Tasks may overlap, but are heard in order.
type task struct {
	run func(ctx context.Context, progress io.Writer) ([]Report, error)
	// needs are the tasks whose resources it takes. It also waits for previous, if that is set.
	needs    []*task
	previous *task

	done    chan struct{}
	reports []Report
	err     error
	// hasResources is set if its mutators have all run, whatever its validators said.
	hasResources bool

	output Relay
}

// runInOrder gives the messages, reports and error that running the tasks one by one would.
// With keepGoing, only the tasks that need a failed one are left out.
func runInOrder(ctx context.Context, tasks []*task, window *Window, progress io.Writer, keepGoing bool) ([]Report, error) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	defer all.Wait()
	defer cancel()
	for _, t := range tasks {
		t.done = make(chan struct{})
	}
	// Turns are handed out in order, and a task waits only for earlier ones, so none can starve.
	all.Go(func() {
		for _, t := range tasks {
			turn := window.Enter(ctx)
			turn.Hold(0) // the tree is in memory anyway
			all.Go(func() {
				t.runAfterEarlier(ctx, keepGoing)
				close(t.done)
				turn.Leave()
			})
		}
	})
	var reports []Report
	var errs []error
	for _, t := range tasks {
		t.output.GoLive(progress)
		<-t.done
		reports = append(reports, t.reports...)
		if t.err != nil && !keepGoing {
			return reports, t.err
		}
		errs = append(errs, t.err)
	}
	return reports, JoinFailures(errs...)
}

func (t *task) runAfterEarlier(ctx context.Context, keepGoing bool) {
	if t.previous != nil {
		<-t.previous.done
		if t.previous.err != nil && !keepGoing {
			t.err = ErrReported
			return
		}
	}
	for _, needed := range t.needs {
		<-needed.done
		if needed.err != nil && (!keepGoing || !needed.hasResources) {
			t.err = ErrReported
			return
		}
	}
	t.err = context.Cause(ctx)
	if t.err != nil {
		return
	}
	t.reports, t.err = t.run(ctx, &t.output)
	mutatorFailed := slices.ContainsFunc(t.reports, func(r Report) bool { return r.Failed() && !r.validator })
	t.hasResources = !mutatorFailed && !errors.Is(t.err, ErrEmptied)
}

// JoinFailures joins the errors that are still to be printed, each once. With none of those it is ErrReported or nil.
func JoinFailures(errs ...error) error {
	var unreported []error
	var reported error
	for _, err := range errs {
		switch {
		case err == nil:
		case errors.Is(err, ErrReported):
			reported = ErrReported
		case !slices.ContainsFunc(unreported, func(other error) bool { return other.Error() == err.Error() }):
			unreported = append(unreported, err)
		}
	}
	return cmp.Or(errors.Join(unreported...), reported)
}
