package keepconn

import (
	"context"
	"net/http"
	"time"

	"k8s.io/klog/v2"
)

const (
	// While a command runs, the server checks its link to the API server after firstLinkCheck, and then every linkCheckPeriod.
	firstLinkCheck  = time.Second
	linkCheckPeriod = 5 * time.Second
	// linkLimit is the timeout of that check.
	linkLimit = 3 * time.Second
)

// serveLease sends heartbeats for as long as a command runs. It stops if the link to the API server stalls.
func (s *server) serveLease(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.leases++
	if idle, _ := time.ParseDuration(r.FormValue("idle")); idle > 0 {
		s.idle = idle
	}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.leases--
		s.lastUsed = time.Now()
	}()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	go func() {
		s.awaitStall(ctx, r.Header.Get(keyHeader))
		cancel()
	}()
	for ctx.Err() == nil {
		_, _ = w.Write([]byte{'.'})
		_ = http.NewResponseController(w).Flush()
		select {
		case <-ctx.Done():
		case <-time.After(heartbeatPeriod):
		}
	}
}

// awaitStall returns when the API server stops answering, as when connections die silently after a change
// of network. It then replaces the upstream, so that the next command gets new connections.
func (s *server) awaitStall(ctx context.Context, key string) {
	for delay := firstLinkCheck; ; delay = linkCheckPeriod {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
		u := s.upstream(key)
		if u == nil || u.answers(ctx) || ctx.Err() != nil {
			continue
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.upstreams[key] == u {
			klog.FromContext(ctx).Info("The API server does not answer, so closing all connections to it")
			_, _ = s.replace(ctx, key, u.user) // This cannot fail, because it has succeeded with the same credentials.
			u.dialer.CloseAll()
		}
		return
	}
}
