package wrapper

import (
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

// A gate gives calls their turns, in order of arrival, and closes for good
// when none has come for the idle time.
type gate struct {
	turns chan struct{} // nil when any number may run
	idle  time.Duration // zero when the pod never retires
	// retired is closed when the pod is to start no more calls, not even those that wait.
	retired    chan struct{}
	retireOnce sync.Once

	mu       sync.Mutex
	active   int
	lastUsed time.Time
	closed   bool
	calls    sync.WaitGroup
}

func newGate(concurrency int, idle time.Duration) *gate {
	g := &gate{idle: idle, retired: make(chan struct{}), lastUsed: time.Now()}
	if concurrency > 0 {
		g.turns = make(chan struct{}, concurrency)
	}
	if idle > 0 {
		time.AfterFunc(idle, g.retireIfIdle)
	}
	return g
}

// enter waits for a turn, for at most maxWait unless that is zero.
func (g *gate) enter(ctx context.Context, maxWait time.Duration) (leave func(), err error) {
	if err := g.admit(); err != nil {
		return nil, err
	}
	if g.turns == nil {
		return g.dismiss, nil
	}
	if err := g.awaitTurn(ctx, maxWait); err != nil {
		g.dismiss()
		return nil, err
	}
	leave = func() {
		<-g.turns
		g.dismiss()
	}
	select {
	case <-g.retired:
		leave()
		return nil, errClosing
	default:
		return leave, nil
	}
}

func (g *gate) awaitTurn(ctx context.Context, maxWait time.Duration) error {
	var giveUp <-chan time.Time
	if maxWait > 0 {
		giveUp = time.After(maxWait)
	}
	select {
	case g.turns <- struct{}{}:
		return nil
	case <-giveUp:
		return errBusy
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (g *gate) admit() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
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

// state returns the calls under way and the time until retirement.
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
	g.closed = true
	g.retireOnce.Do(func() { close(g.retired) })
}

// retire turns away the calls that wait, so that they go to another pod, and has the wrapper exit.
func (g *gate) retire() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.retireOnce.Do(func() { close(g.retired) })
}

// close refuses new calls. The channel is closed when the others have left.
func (g *gate) close() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	empty := make(chan struct{})
	go func() {
		g.calls.Wait()
		close(empty)
	}()
	return empty
}
