package dial

import (
	"context"
	"net"
	"sync/atomic"
)

// Early returns a Route whose first connection is being opened already.
// If that one fails, Open tries anew.
func Early(route Route) Route {
	ctx, cancel := context.WithTimeout(context.Background(), attemptLimit)
	e := &early{Route: route, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(e.done)
		e.conn, e.err = route.Open(ctx)
	}()
	return e
}

type early struct {
	Route
	cancel context.CancelFunc
	taken  atomic.Bool
	// done is closed when conn and err are set.
	done chan struct{}
	conn net.Conn
	err  error
}

func (e *early) Open(ctx context.Context) (net.Conn, error) {
	select {
	case <-e.done:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if e.err == nil && e.taken.CompareAndSwap(false, true) {
		return e.conn, nil
	}
	return e.Route.Open(ctx)
}

func (e *early) Close() {
	e.cancel()
	<-e.done
	if e.err == nil && e.taken.CompareAndSwap(false, true) {
		_ = e.conn.Close()
	}
	e.Route.Close()
}
