package engine

import (
	"context"
	"sync"
)

// A future is a value that is being worked out in the background.
type future[T any] struct {
	done  chan struct{}
	value T
	err   error
}

// begin starts the work. It goes on if ctx ends, since other callers may want its result.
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

// A memo does the work for each key once. The zero value is empty.
type memo[T any] struct{ futures sync.Map }

// start returns the key's future, whose work is that of the first caller.
func (m *memo[T]) start(ctx context.Context, key string, work func(context.Context) (T, error)) *future[T] {
	once, _ := m.futures.LoadOrStore(key, sync.OnceValue(func() *future[T] { return begin(ctx, work) }))
	return once.(func() *future[T])()
}

func (m *memo[T]) get(ctx context.Context, key string, work func(context.Context) (T, error)) (T, error) {
	return m.start(ctx, key, work).wait(ctx)
}
