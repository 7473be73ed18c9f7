package atomicwrite

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockTimeout = 20 * time.Second
	lockRetry   = 5 * time.Millisecond
)

// lock takes an exclusive lock on the directory, and a shared lock on each of its ancestors. Writers of a directory and
// of its subdirectory therefore exclude each other, while writers of sibling directories do not.
func (d Dir) lock(ctx context.Context) (unlock func(), err error) {
	waiting, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	var held []*flock.Flock
	unlock = func() {
		for _, lock := range held {
			_ = lock.Close()
		}
	}
	for _, dir := range append(ancestors(d.Path), d.Path) {
		lock, err := acquire(waiting, dir, dir == d.Path)
		if lock != nil {
			held = append(held, lock)
		}
		// Only a timeout is an error. Any other failure means an unreadable directory or a file system with no locks,
		// where Apply still checks that its files are unchanged.
		if err != nil && waiting.Err() != nil {
			unlock()
			return nil, lockError(ctx, dir)
		}
	}
	return unlock, nil
}

func acquire(ctx context.Context, dir string, exclusive bool) (*flock.Flock, error) {
	lock, err := lockFor(dir)
	if err != nil {
		return nil, err
	}
	try := lock.TryRLockContext
	if exclusive {
		try = lock.TryLockContext
	}
	if _, err := try(ctx, lockRetry); err != nil {
		return nil, err
	}
	return lock, nil
}

func lockError(ctx context.Context, dir string) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("another process has held the lock on %s for %s, so no file was written; try again when it has ended",
		dir, lockTimeout)
}

// ancestors returns the directories above an absolute path, outermost first.
func ancestors(dir string) []string {
	var all []string
	for filepath.Dir(dir) != dir {
		dir = filepath.Dir(dir)
		all = append(all, dir)
	}
	slices.Reverse(all)
	return all
}
