package pipeline

import (
	"context"
	"sync"
	"time"
)

const (
	// minInFlight lets enough calls queue up for the pool to see that a function needs more pods. Each pod adds two to it.
	minInFlight = 24
	// maxHeldBytes bounds the files of the jobs in flight, which take up to a hundred times their size in memory.
	maxHeldBytes = 2 << 20
	// maxUnsized bounds the jobs that are still reading their files, and so may be of any size.
	maxUnsized = 4
	// recountPeriod is how often a full window counts the pods again.
	recountPeriod = 50 * time.Millisecond
)

// A window bounds the jobs in flight: enough to keep the pods busy, and few enough to fit in memory.
type window struct {
	pods    func() int
	changed chan struct{}

	mu       sync.Mutex
	inFlight int
	unsized  int
	bytes    int64
}

func newWindow(pods func() int) *window {
	if pods == nil {
		pods = func() int { return 0 }
	}
	return &window{pods: pods, changed: make(chan struct{}, 1)}
}

// enter waits until there is room for one more job, or ctx has ended. Only one goroutine may call it.
func (w *window) enter(ctx context.Context) error {
	for !w.hasRoom() && ctx.Err() == nil {
		select {
		case <-w.changed:
		case <-time.After(recountPeriod):
		case <-ctx.Done():
		}
	}
	w.add(1, 1, 0)
	return ctx.Err()
}

// setSize records the size of a job that has entered.
func (w *window) setSize(bytes int64) { w.add(0, -1, bytes) }

// leave makes room for the next job.
func (w *window) leave(bytes int64) { w.add(-1, 0, -bytes) }

func (w *window) hasRoom() bool {
	limit := minInFlight + 2*w.pods()
	w.mu.Lock()
	defer w.mu.Unlock()
	// Two jobs are always allowed, so that one package is read or written while another runs.
	return w.inFlight < 2 || (w.inFlight < limit && w.unsized < maxUnsized && w.bytes < maxHeldBytes)
}

func (w *window) add(inFlight, unsized int, bytes int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inFlight += inFlight
	w.unsized += unsized
	w.bytes += bytes
	select {
	case w.changed <- struct{}{}:
	default:
	}
}
