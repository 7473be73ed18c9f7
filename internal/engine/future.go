package engine

import (
	"context"
	"sync"

	"k8s.io/utils/lru"
)

// A future is a value that a goroutine is computing.
type future[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// begin runs work in a goroutine. The work goes on after ctx ends, since other callers may want its result.
func begin[T any](ctx context.Context, work func(context.Context) (T, error)) *future[T] {
	f := &future[T]{done: make(chan struct{})}
	go func() {
		defer close(f.done)
		f.value, f.err = work(context.WithoutCancel(ctx))
	}()
	return f
}

func (f *future[T]) wait(ctx context.Context) (T, error) {
	select {
	case <-f.done:
		return f.value, f.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

func (f *future[T]) isDone() bool {
	select {
	case <-f.done:
		return true
	default:
		return false
	}
}

// A memo runs the work for each key once, and remembers its result or its error.
type memo[K comparable, V any] struct {
	mu      sync.Mutex
	futures *lru.Cache
}

// neverForget is the limit of a memo whose answers must not change, and which lives only as long as a command.
const neverForget = 0

// newMemo returns a memo that forgets the least recently used keys beyond the limit.
func newMemo[K comparable, V any](limit int) *memo[K, V] { return &memo[K, V]{futures: lru.New(limit)} }

// start returns the key's future. Only the first caller's work is run.
func (m *memo[K, V]) start(ctx context.Context, key K, work func(context.Context) (V, error)) *future[V] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if found, ok := m.futures.Get(key); ok {
		return found.(*future[V])
	}
	f := begin(ctx, work)
	m.futures.Add(key, f)
	return f
}

func (m *memo[K, V]) get(ctx context.Context, key K, work func(context.Context) (V, error)) (V, error) {
	return m.start(ctx, key, work).wait(ctx)
}

// peek waits for a key's work if it has been started, and reports whether it succeeded.
func (m *memo[K, V]) peek(ctx context.Context, key K) (value V, ok bool) {
	found, ok := m.futures.Get(key)
	if !ok {
		return value, false
	}
	value, err := found.(*future[V]).wait(ctx)
	return value, err == nil
}
