package atomicwrite

import (
	"context"
	"errors"
)

// A Batch is the changes to one directory.
type Batch struct {
	Dir     Dir
	Changes []Change
}

// ApplyAll applies the batches in order. If one fails, it reverts the earlier ones.
func ApplyAll(ctx context.Context, batches []Batch) error {
	for i, batch := range batches {
		err := batch.Dir.Apply(ctx, batch.Changes)
		if err == nil {
			continue
		}
		for _, done := range batches[:i] {
			err = errors.Join(err, done.revert(context.WithoutCancel(ctx)))
		}
		return err
	}
	return nil
}

func (b Batch) revert(ctx context.Context) error {
	reversed := make([]Change, len(b.Changes))
	for i, c := range b.Changes {
		reversed[i] = Change{Path: c.Path, Before: c.After, After: c.Before, Mode: c.Mode, Removes: true}
	}
	return b.Dir.Apply(ctx, reversed)
}
