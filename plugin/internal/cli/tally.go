package cli

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tallyAfter keeps a quick render from flickering.
	tallyAfter  = time.Second
	tallyPeriod = 200 * time.Millisecond
)

// A Tally counts the packages that are done, on a terminal's last line.
type Tally struct {
	done    atomic.Int64
	cancel  context.CancelFunc
	drawing sync.WaitGroup
}

// ShowTally returns a Tally, which must be hidden in the end.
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

// Add counts one more.
func (t *Tally) Add() { t.done.Add(1) }

// Hide takes the line away.
func (t *Tally) Hide() {
	t.cancel()
	t.drawing.Wait()
}
