package wrapper

import (
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

const (
	// spareLife is how long a spare waits for a call. It bounds the age of what a function reads at start-up, such as the time.
	spareLife = 3 * time.Second
	// startDelay postpones a spare's start, so that it does not compete with the last reply for the node's CPU.
	// There is no delay while calls follow each other within backToBackGap.
	startDelay    = 15 * time.Millisecond
	backToBackGap = 40 * time.Millisecond
)

// A spare is the next call's process, started early and waiting on its stdin. That saves a small call
// about half of its time. Each call still gets a process of its own.
type spare struct {
	mu      sync.Mutex
	waiting *process.Process
	expiry  *time.Timer
	// calls counts the calls of take, so that a scheduled start can tell that the next call has already come.
	calls         int
	lastCallEnded time.Time
	// backToBack is set when the last call came right after another.
	backToBack bool
	// disabled is set for a function that does not wait for its input.
	disabled bool
	// dropped is set when a process was stopped unused, and may have left files.
	dropped bool
}

// schedule starts a process in the background. If that start is under way, take waits for it.
func (s *spare) schedule(start func() (*process.Process, error)) {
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

// take returns the spare process if it is wanted and still running, and stops it otherwise. If dropped is
// true, a process has been stopped unused since the last call, and the workspace needs a reset.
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
