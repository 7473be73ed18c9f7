package fnruntime

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A tagVerifier compares a pod's digest with what its tag names now.
type tagVerifier struct {
	engine *engine
	spec   *podspec.Spec
	// checks merges the checks of one pod by calls that overlap.
	checks singleflight.Group

	mu sync.Mutex
	// digest is what the tag named when it was last looked up, at checkedAt.
	digest    string
	checkedAt time.Time
}

// verify is a pool.Verifier.
func (v *tagVerifier) verify(ctx context.Context, conn *pool.Connection, callBegan time.Time) error {
	digest := podspec.Digest(conn.Pod)
	if digest == "" { // its command was given, so it was never pinned
		return nil
	}
	if conn.Created {
		v.remember(digest, conn.Since)
	}
	// A check that was under way may have begun too early for this call.
	for v.isDue(digest, callBegan) {
		result := v.checks.DoChan(string(conn.Pod.UID), func() (any, error) {
			return nil, v.check(context.WithoutCancel(ctx), conn, callBegan)
		})
		select {
		case done := <-result:
			if done.Err != nil {
				return done.Err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (v *tagVerifier) isDue(digest string, callBegan time.Time) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A pod with another digest may be newer than what we know, so that takes a look-up too.
	return digest != v.digest || v.engine.config.Recheck.IsDue(v.spec.Image, v.checkedAt, callBegan)
}

func (v *tagVerifier) remember(digest string, at time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if at.After(v.checkedAt) {
		v.digest = digest
		v.checkedAt = at
	}
}

func (v *tagVerifier) check(ctx context.Context, conn *pool.Connection, callBegan time.Time) error {
	digest := podspec.Digest(conn.Pod)
	shared := v.engine.config.TagChecks
	if shared != nil {
		last, _ := time.Parse(time.RFC3339Nano, shared.Get(string(conn.Pod.UID)))
		v.remember(digest, last)
		if !v.isDue(digest, callBegan) {
			return nil
		}
	}
	begun := time.Now()
	current, err := v.lookUp(ctx, digest)
	switch {
	case err != nil && v.engine.config.Recheck.Required:
		return err
	case err != nil:
		v.engine.config.OnRecheckFailed(v.spec.Image, err)
		v.remember(digest, time.Now())
		return nil
	case current != digest:
		v.remember(current, begun)
		return pool.ErrOutdated
	}
	v.remember(digest, begun)
	if shared != nil {
		shared.Set(string(conn.Pod.UID), begun.Format(time.RFC3339Nano))
	}
	return nil
}

// lookUp returns the digest that a new pod would get.
func (v *tagVerifier) lookUp(ctx context.Context, known string) (string, error) {
	pods, err := v.engine.config.Pool()
	if err != nil {
		return "", err
	}
	return pods.CurrentDigest(ctx, v.spec, known)
}
