//go:build linux

package wrapper

import (
	"testing"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

func TestASpareServesOnlyACallThatCanUseIt(t *testing.T) {
	type result struct{ isTaken, isDropped, isDisabled bool }
	for name, c := range map[string]struct {
		isWanted, hasExited, hasExpired bool
		want                            result
	}{
		"wanted":            {isWanted: true, want: result{isTaken: true}},
		"not wanted":        {want: result{isDropped: true}},
		"expired":           {isWanted: true, hasExpired: true, want: result{isDropped: true}},
		"it takes no input": {isWanted: true, hasExited: true, want: result{isDropped: true, isDisabled: true}},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := process.Command{Argv: []string{"cat"}}.Start()
			must(t, err)
			defer p.Stop()
			s := &spare{waiting: p, expiry: time.NewTimer(time.Hour)}
			if c.hasExited {
				p.Stop()
			}
			if c.hasExpired {
				s.expire(p)
			}
			taken, dropped := s.take(c.isWanted)
			got := result{isTaken: taken == p, isDropped: dropped, isDisabled: s.disabled}
			if got != c.want || p.Exited() != dropped {
				t.Errorf("got %+v, and the process has exited: %t", got, p.Exited())
			}
		})
	}
}
