package pool

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxTurnWait keeps one slow registry from holding up every other function's pod.
const maxTurnWait = 3 * time.Second

// A creationOrder has pods created in the order in which they were asked for.
type creationOrder struct {
	mu   sync.Mutex
	open []*Turn
}

// A Turn is a place in that order. A nil one waits for nobody.
type Turn struct {
	earlier []*Turn
	done    chan struct{}
	// awaitsQuota keeps the later turns waiting past maxTurnWait, since they would take the room.
	awaitsQuota atomic.Bool
	// finish may be called more than once.
	finish func()
}

// TakeTurn returns the next place in the order of creation, which matters where a quota has no room for all. It must be ended.
func (p *Pool) TakeTurn() *Turn { return p.order.take() }

func (o *creationOrder) take() *Turn {
	o.mu.Lock()
	defer o.mu.Unlock()
	t := &Turn{earlier: slices.Clone(o.open), done: make(chan struct{})}
	t.finish = sync.OnceFunc(func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.open = slices.DeleteFunc(o.open, func(other *Turn) bool { return other == t })
		close(t.done)
	})
	o.open = append(o.open, t)
	return t
}

// await returns when the earlier turns have ended.
func (t *Turn) await(ctx context.Context) {
	if t == nil {
		return
	}
	limited, cancel := context.WithTimeout(ctx, maxTurnWait)
	defer cancel()
	for _, earlier := range t.earlier {
		earlier.awaitEnd(limited)
		if earlier.awaitsQuota.Load() {
			earlier.awaitEnd(ctx)
		}
	}
}

func (t *Turn) awaitEnd(ctx context.Context) {
	select {
	case <-t.done:
	case <-ctx.Done():
	}
}

func (t *Turn) noteQuotaWait() {
	if t != nil {
		t.awaitsQuota.Store(true)
	}
}

// End lets the later turns go ahead.
func (t *Turn) End() {
	if t != nil {
		t.finish()
	}
}
