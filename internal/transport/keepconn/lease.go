package keepconn

import (
	"context"
	"net/http"
	"time"
)

const (
	// A command that is still running after firstLinkCheck has the link checked, and again after each linkCheckPeriod.
	firstLinkCheck  = time.Second
	linkCheckPeriod = 5 * time.Second
	// linkLimit is how long the API server may take over such a check.
	linkLimit = 3 * time.Second
)

// serveLease lasts as long as a command. Its heartbeats tell the command that the server and its link are alive.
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

// awaitStall finds connections that died with no reset, as after a change of network. The next command gets new ones.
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
			_, _ = s.replace(key, u.login) // it has worked with this login
			u.dialer.CloseAll()
		}
		return
	}
}
