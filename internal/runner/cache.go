package runner

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

const (
	// cacheSize bounds each cache, since callers choose the keys.
	cacheSize = 1024
	// retryDelay is how long after a failed load the next one may begin.
	retryDelay = 2 * time.Second
)

// A cache holds values that are read from a registry or from the API server.
//
// A caller that finds an expired value waits while it is loaded again. If that load fails or takes
// longer than maxWait, the caller gets the last value, so that an outage does not stop warm calls.
type cache[V any] struct {
	// life is the context of the loads, which outlive the calls that start them.
	life    context.Context
	log     *slog.Logger
	maxWait time.Duration
	// isGone reports whether an error says that the value no longer exists. The last value is then dropped.
	isGone func(error) bool

	mu      sync.Mutex
	entries *lru.Cache
}

// A query asks a cache for one value.
type query[V any] struct {
	key    string
	maxAge time.Duration
	load   func(context.Context) (V, error)
}

type cacheEntry[V any] struct {
	value    V
	hasValue bool
	// err is set if the last load failed, and there is no value to fall back on.
	err error
	// validUntil is when the value or the error expires.
	validUntil time.Time
	// loading is nil unless a load is under way. It is closed when that load ends.
	loading      chan struct{}
	loadingSince time.Time
}

func newCache[V any](life context.Context, log *slog.Logger, maxWait time.Duration, isGone func(error) bool) *cache[V] {
	return &cache[V]{life: life, log: log, maxWait: maxWait, isGone: isGone, entries: lru.New(cacheSize)}
}

func (c *cache[V]) get(ctx context.Context, q query[V]) (V, error) {
	arrived := time.Now()
	e := c.entry(q.key)
	// This loops because a load that began before the caller arrived may be too old by the time it ends.
	for {
		state := c.refresh(e, q, arrived)
		if !state.validUntil.Before(arrived) {
			return state.value, state.err
		}
		var tooSlow <-chan time.Time
		if state.hasValue {
			tooSlow = time.After(time.Until(state.loadingSince.Add(c.maxWait)))
		}
		select {
		case <-state.loading:
		case <-tooSlow:
			return state.value, nil
		case <-ctx.Done():
			var none V
			return none, ctx.Err()
		}
	}
}

func (c *cache[V]) entry(key string) *cacheEntry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if found, ok := c.entries.Get(key); ok {
		return found.(*cacheEntry[V])
	}
	e := new(cacheEntry[V])
	c.entries.Add(key, e)
	return e
}

// refresh starts a load if the entry had expired when the caller arrived. It returns a copy of the entry.
func (c *cache[V]) refresh(e *cacheEntry[V], q query[V], arrived time.Time) cacheEntry[V] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.validUntil.Before(arrived) && e.loading == nil {
		e.loading = make(chan struct{})
		e.loadingSince = time.Now()
		go c.load(e, q)
	}
	return *e
}

func (c *cache[V]) load(e *cacheEntry[V], q query[V]) {
	value, err := q.load(c.life)
	c.mu.Lock()
	defer c.mu.Unlock()
	close(e.loading)
	switch {
	case err == nil:
		// The age counts from the start of the load, since a push may have come at any time after that.
		*e = cacheEntry[V]{value: value, hasValue: true, validUntil: e.loadingSince.Add(q.maxAge)}
	case e.hasValue && !c.isGone(err):
		c.log.Warn("keeping the last answer", "for", q.key, "error", remedies.Add(err).Error())
		*e = cacheEntry[V]{value: e.value, hasValue: true, validUntil: time.Now().Add(retryDelay)}
	default:
		*e = cacheEntry[V]{err: err, validUntil: time.Now().Add(retryDelay)}
	}
}
