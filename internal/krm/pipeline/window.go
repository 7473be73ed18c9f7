package pipeline

import (
	"context"
	"sync"
	"time"
)

const (
	// minInFlight is enough for the calls that wait to show that a function needs more pods. Each pod adds two.
	minInFlight = 24
	// maxHeldBytes bounds the files of the packages in flight, which take up to a hundred times that in memory.
	maxHeldBytes = 2 << 20
	// maxUnsized bounds the packages that are being read, and may be of any size.
	maxUnsized = 4
	// podsPeriod is how often a full Window counts the pods again.
	podsPeriod = 50 * time.Millisecond
)

// A Window bounds the packages in flight: enough to keep the pods busy, and few enough for memory.
type Window struct {
	pods    func() int
	changed chan struct{}

	mu       sync.Mutex
	inFlight int
	unsized  int
	bytes    int64
}

// NewWindow returns a Window that follows a count of pods, which may be nil.
func NewWindow(pods func() int) *Window {
	if pods == nil {
		pods = func() int { return 0 }
	}
	return &Window{pods: pods, changed: make(chan struct{}, 1)}
}

// A Turn is a package's place in a Window. Call Hold, and then Leave.
type Turn struct {
	window *Window
	bytes  int64
}

// Enter waits until there is room, or ctx has ended. Only one goroutine may call it.
func (w *Window) Enter(ctx context.Context) *Turn {
	for !w.hasRoom() && ctx.Err() == nil {
		select {
		case <-w.changed:
		case <-time.After(podsPeriod):
		case <-ctx.Done():
		}
	}
	w.add(1, 1, 0)
	return &Turn{window: w}
}

func (w *Window) hasRoom() bool {
	limit := minInFlight + 2*w.pods()
	w.mu.Lock()
	defer w.mu.Unlock()
	// However large the packages, one is read or written while another runs.
	return w.inFlight < 2 || (w.inFlight < limit && w.unsized < maxUnsized && w.bytes < maxHeldBytes)
}

func (w *Window) add(inFlight, unsized int, bytes int64) {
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

// Hold notes the size of the package's files.
func (t *Turn) Hold(bytes int64) {
	t.bytes = bytes
	t.window.add(0, -1, bytes)
}

// Leave makes room for the next package.
func (t *Turn) Leave() { t.window.add(-1, 0, -t.bytes) }
