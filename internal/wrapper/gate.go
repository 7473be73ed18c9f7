package wrapper

import (
	"cmp"
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxCalls bounds the calls that run or wait in one pod.
const maxCalls = 1024

var (
	errBusy    = status.Error(codes.ResourceExhausted, "the pod is busy with other calls")
	errClosing = status.Error(codes.Unavailable, "the pod is shutting down")
)

// A gate gives calls their turns, in order of arrival, and keeps them out while the workspace is
// being reset. It retires the pod when no call has come for the idle time.
type gate struct {
	// turns holds one item for each call that has a turn. Its capacity is the pod's concurrency.
	turns chan struct{}
	// resetLock is a mutex that can be awaited with a deadline. It guards running, and is held during a reset.
	resetLock chan struct{}
	// running counts the calls between enter and leave.
	running int
	// idle is zero if the pod never retires for lack of calls.
	idle time.Duration
	// retired ends when the pod must start no more calls, not even those that are waiting. They then go to another pod,
	// and the wrapper exits.
	retired context.Context
	retire  context.CancelFunc

	mu sync.Mutex
	// active counts the calls that are running or waiting.
	active   int
	lastUsed time.Time
	closed   bool
	calls    sync.WaitGroup
}

// newGate returns a gate for that many calls at a time. A concurrency of zero means any number.
func newGate(concurrency int, idle time.Duration) *gate {
	g := &gate{
		turns:     make(chan struct{}, cmp.Or(concurrency, maxCalls)),
		resetLock: make(chan struct{}, 1),
		idle:      idle,
		lastUsed:  time.Now(),
	}
	g.retired, g.retire = context.WithCancel(context.Background())
	if idle > 0 {
		time.AfterFunc(idle, g.retireIfIdle)
	}
	return g
}

// enter waits for a turn, for at most maxWait unless that is zero. If it succeeds, the caller must call leave.
func (g *gate) enter(ctx context.Context, maxWait time.Duration) error {
	if err := g.admit(); err != nil {
		return err
	}
	var giveUp <-chan time.Time
	if maxWait > 0 {
		giveUp = time.After(maxWait)
	}
	if err := acquire(ctx, g.turns, giveUp); err != nil {
		g.dismiss()
		return err
	}
	if err := g.startRunning(ctx, giveUp); err != nil {
		<-g.turns
		g.dismiss()
		return err
	}
	return nil
}

// startRunning waits until no reset is under way, and then counts the call as running.
func (g *gate) startRunning(ctx context.Context, giveUp <-chan time.Time) error {
	if err := acquire(ctx, g.resetLock, giveUp); err != nil {
		return err
	}
	defer func() { <-g.resetLock }()
	if g.retired.Err() != nil {
		return errClosing
	}
	g.running++
	return nil
}

// leave ends a turn. If no other call is running, it first calls reset, and lets no call in until that returns.
func (g *gate) leave(reset func()) {
	g.resetLock <- struct{}{}
	g.running--
	if g.running == 0 {
		reset()
	}
	<-g.resetLock
	<-g.turns
	g.dismiss()
}

// acquire takes a place in a semaphore. A free place wins over a deadline that has passed.
func acquire(ctx context.Context, semaphore chan<- struct{}, giveUp <-chan time.Time) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	default:
	}
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-giveUp:
		return errBusy
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

// admit counts a call as active, unless the gate is closed or full. The caller must then call dismiss.
func (g *gate) admit() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed || g.retired.Err() != nil {
		return errClosing
	}
	if g.active >= maxCalls {
		return errBusy
	}
	g.active++
	g.calls.Add(1)
	return nil
}

func (g *gate) dismiss() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.active--
	g.lastUsed = time.Now()
	g.calls.Done()
}

// state returns the number of active calls, and the time until the pod retires.
func (g *gate) state() (active int, left time.Duration) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.active, g.timeLeft()
}

func (g *gate) timeLeft() time.Duration {
	if g.active > 0 {
		return g.idle
	}
	return g.idle - time.Since(g.lastUsed)
}

func (g *gate) retireIfIdle() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if left := g.timeLeft(); left > 0 {
		time.AfterFunc(left, g.retireIfIdle)
		return
	}
	g.retire()
}

// close refuses new calls, and waits until the active ones have ended.
func (g *gate) close() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.calls.Wait()
}
