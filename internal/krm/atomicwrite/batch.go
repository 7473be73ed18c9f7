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

// ApplyAll makes the changes to several directories. If one directory's fail, it takes those before them back.
func ApplyAll(ctx context.Context, batches []Batch) error {
	for i, batch := range batches {
		err := batch.Dir.Apply(ctx, batch.Changes)
		if err == nil {
			continue
		}
		for _, done := range batches[:i] {
			err = errors.Join(err, done.takeBack(context.WithoutCancel(ctx)))
		}
		return err
	}
	return nil
}

func (b Batch) takeBack(ctx context.Context) error {
	reversed := make([]Change, len(b.Changes))
	for i, c := range b.Changes {
		reversed[i] = Change{Path: c.Path, Before: c.After, After: c.Before, Mode: c.Mode, Removes: true}
	}
	return b.Dir.Apply(ctx, reversed)
}
