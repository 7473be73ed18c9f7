package wrapper

import (
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

const (
	// spareLife bounds how old anything can be that a function noted at its start, such as the time.
	spareLife = 3 * time.Second
	// startDelay keeps the start from taking the node's CPU from a reply. There is none once calls come within backToBackGap.
	startDelay    = 15 * time.Millisecond
	backToBackGap = 40 * time.Millisecond
)

// A spare is the next call's process, started early and waiting on its stdin.
// Start-up is half of a small call. It is still one process for each call.
type spare struct {
	mu      sync.Mutex
	waiting *process.Process
	expiry  *time.Timer
	// calls counts the takes, so that a timer can tell that it is too late.
	calls         int
	lastCallEnded time.Time
	// backToBack is set when the last call came right after another.
	backToBack bool
	// disabled is set for a function that does not wait for its input.
	disabled bool
	// dropped is set when a process was stopped unused, and may have left files.
	dropped bool
}

// fill has a process started, in the background. A take waits for a start that is under way.
func (s *spare) fill(start func() (*process.Process, error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastCallEnded = time.Now()
	calls := s.calls
	delay := startDelay
	if s.backToBack {
		delay = 0
	}
	time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.disabled || s.calls != calls {
			return
		}
		p, err := start()
		if err != nil {
			s.disabled = true
			return
		}
		s.waiting = p
		s.expiry = time.AfterFunc(spareLife, func() { s.expire(p) })
	})
}

func (s *spare) expire(p *process.Process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == p {
		s.drop()
	}
}

func (s *spare) drop() {
	s.disabled = s.waiting.Exited()
	s.waiting.Stop()
	s.waiting = nil
	s.dropped = true
}

// take returns the process if it is wanted and still there. Otherwise none is
// left running, and it reports whether one was dropped since the last call.
func (s *spare) take(wanted bool) (p *process.Process, dropped bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	s.backToBack = time.Since(s.lastCallEnded) < backToBackGap
	if s.waiting != nil {
		s.expiry.Stop()
		if !wanted || s.waiting.Exited() {
			s.drop()
		}
	}
	p = s.waiting
	dropped = s.dropped
	s.waiting = nil
	s.dropped = false
	return p, dropped
}
