package cli

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tallyAfter delays the first count, so that a quick render does not flicker.
	tallyAfter  = time.Second
	tallyPeriod = 200 * time.Millisecond
)

// A Tally shows how many packages are done, on the Console's status line.
type Tally struct {
	done    atomic.Int64
	cancel  context.CancelFunc
	drawing sync.WaitGroup
}

// ShowTally starts a Tally of total packages. The caller must call Hide.
func (c *Console) ShowTally(total int, pods func() int) *Tally {
	ctx, cancel := context.WithCancel(context.Background())
	t := &Tally{cancel: cancel}
	if !c.IsTerminal() || total < 2 {
		return t
	}
	t.drawing.Go(func() {
		defer c.redraw(func() { c.tally = "" })
		for delay := tallyAfter; ; delay = tallyPeriod {
			select {
			case <-time.After(delay):
			case <-ctx.Done():
				return
			}
			line := fmt.Sprintf("%d of %d packages done, on %d pod(s)", t.done.Load(), total, pods())
			c.redraw(func() { c.tally = line })
		}
	})
	return t
}

// Add counts one more finished package.
func (t *Tally) Add() { t.done.Add(1) }

// Hide stops the Tally and erases its line.
func (t *Tally) Hide() {
	t.cancel()
	t.drawing.Wait()
}
