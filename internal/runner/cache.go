package runner

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/utils/lru"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	// cacheSize bounds each cache, since callers choose the keys.
	cacheSize = 1024
	// retryDelay is how long after a failed lookup the next one may begin.
	retryDelay = 2 * time.Second
)

// A tagCache holds a registry's answers about tags. It gives no expired answer, not even if the registry is down,
// because the tag may have moved.
type tagCache[V any] struct {
	// life is the context of the lookups, which outlive the calls that start them.
	life    context.Context
	lookups singleflight.Group
	entries *lru.Cache
	// keepsLast renews an expired answer if the registry gives none. It is for tags that are not meant to move.
	keepsLast bool
}

// A lookup asks the registry.
type lookup[V any] func(context.Context) (V, error)

type cacheEntry[V any] struct {
	value      V
	err        error
	validUntil time.Time
	// wasAnswered is set once a lookup of this key has succeeded.
	wasAnswered bool
}

func newTagCache[V any](life context.Context) *tagCache[V] {
	return &tagCache[V]{life: life, entries: lru.New(cacheSize)}
}

// get returns an answer that is at most maxAge old. Concurrent callers share one call of lookUp.
func (c *tagCache[V]) get(ctx context.Context, key string, maxAge time.Duration, lookUp lookup[V]) (V, error) {
	arrived := time.Now()
	// This loops because a lookup that began before the caller arrived may be too old by the time it ends.
	for {
		found, _ := c.entries.Get(key)
		last, _ := found.(cacheEntry[V])
		if !last.validUntil.Before(arrived) {
			return last.value, last.err
		}
		done := c.lookups.DoChan(key, func() (any, error) {
			c.entries.Add(key, c.load(last, maxAge, lookUp))
			return nil, nil
		})
		select {
		case <-done:
		case <-ctx.Done():
			var none V
			return none, ctx.Err()
		}
	}
}

// load makes a lookup, and returns the entry that replaces the last one.
func (c *tagCache[V]) load(last cacheEntry[V], maxAge time.Duration, lookUp lookup[V]) cacheEntry[V] {
	// The age counts from the start of the lookup, since a push may come at any time after that.
	validUntil := time.Now().Add(maxAge)
	value, err := lookUp(c.life)
	if err == nil {
		return cacheEntry[V]{value: value, validUntil: validUntil, wasAnswered: true}
	}
	if c.keepsLast && last.wasAnswered && last.err == nil && problem.ReasonOf(err) == problem.ImageLookup {
		last.validUntil = time.Now().Add(max(maxAge, retryDelay))
		return last
	}
	if last.wasAnswered && !slices.Contains(problem.Reasons(err), problem.ImageNotFound) {
		err = problem.Errorf(problem.TagUnchecked, "cannot tell whether the registry's tags have changed: %w", err)
	}
	return cacheEntry[V]{err: err, validUntil: time.Now().Add(retryDelay), wasAnswered: last.wasAnswered}
}
