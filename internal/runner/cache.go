package runner

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

const (
	cacheSize = 1024
	// failureTTL is how long a failure is the answer, when there is no earlier one.
	failureTTL = 2 * time.Second
)

// A cache answers from memory, and renews an old answer in the background. A
// renewal that fails leaves the last answer in place.
type cache[V any] struct {
	life    context.Context
	log     *slog.Logger
	mu      sync.Mutex
	entries *lru.Cache
}

// A lookUp is one question to a cache.
type lookUp[V any] struct {
	key string
	// maxAge is the age at which an answer is renewed.
	maxAge time.Duration
	load   func(context.Context) (V, error)
}

type cacheEntry[V any] struct {
	value V
	err   error
	at    time.Time
	// loaded is closed when the first look-up has ended.
	loaded   chan struct{}
	renewing bool
}

func newCache[V any](life context.Context, log *slog.Logger) *cache[V] {
	return &cache[V]{life: life, log: log, entries: lru.New(cacheSize)}
}

// get waits only for a key's first look-up, which goes on if the caller leaves.
func (c *cache[V]) get(ctx context.Context, l lookUp[V]) (value V, err error) {
	e := c.entry(l)
	select {
	case <-e.loaded:
	case <-ctx.Done():
		return value, ctx.Err()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return e.value, e.err
}

func (c *cache[V]) entry(l lookUp[V]) *cacheEntry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, _ := c.entries.Get(l.key)
	e, _ := found.(*cacheEntry[V])
	if e == nil || (e.err != nil && time.Since(e.at) > failureTTL) {
		e = &cacheEntry[V]{loaded: make(chan struct{})}
		c.entries.Add(l.key, e)
	}
	if !e.renewing && e.err == nil && (e.at.IsZero() || time.Since(e.at) > l.maxAge) {
		e.renewing = true
		go c.renew(e, l)
	}
	return e
}

func (c *cache[V]) renew(e *cacheEntry[V], l lookUp[V]) {
	value, err := l.load(c.life)
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case e.at.IsZero():
		e.value = value
		e.err = err
		close(e.loaded)
	case err == nil:
		e.value = value
	case c.life.Err() == nil:
		c.log.Warn("keeping the last answer", "image", l.key, "error", err.Error())
	}
	e.at = time.Now()
	e.renewing = false
}
