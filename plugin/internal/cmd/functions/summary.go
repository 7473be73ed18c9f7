package functions

import (
	"fmt"
	"strings"
	"time"
)

// A summary counts the packages that passed, changed and failed, which --keep-going prints at the end.
type summary struct {
	passed  int
	changed []string
	failed  []string
}

func (s *summary) add(root renderedRoot, err error, changedFiles int) {
	failedSteps := 0
	for _, report := range root.result.Reports {
		if report.Failed() {
			failedSteps++
		}
	}
	switch {
	case failedSteps > 0:
		s.failed = append(s.failed, fmt.Sprintf("[FAIL] %s: %d step(s) failed\n", root.Dir, failedSteps))
	case err != nil:
		s.failed = append(s.failed, fmt.Sprintf("[FAIL] %s: it could not be rendered\n", root.Dir))
	case changedFiles > 0:
		s.changed = append(s.changed, fmt.Sprintf("[CHANGED] %s: %d file(s)\n", root.Dir, changedFiles))
	default:
		s.passed++
	}
}

func (s *summary) total() int { return s.passed + len(s.changed) + len(s.failed) }

// printAfter prints err, unless it was already reported, and then the summary. It returns the error for the command.
func (s *summary) printAfter(out *outcome, err error) error {
	err = printError(out.env, err)
	if out.display.quiet && s.passed == s.total() {
		return err
	}
	fmt.Fprintf(out.env.ErrOut, "\n%s%sSummary: %d passed, %d changed, %d failed.\n",
		strings.Join(s.changed, ""), strings.Join(s.failed, ""), s.passed, len(s.changed), len(s.failed))
	return err
}

// A stopwatch splits a command's time into phases.
type stopwatch struct {
	last   time.Time
	phases []string
}

func startStopwatch() *stopwatch { return &stopwatch{last: time.Now()} }

func (w *stopwatch) lap(phase string) {
	w.phases = append(w.phases, fmt.Sprint(time.Since(w.last).Round(100*time.Microsecond), " ", phase))
	w.last = time.Now()
}

func (w *stopwatch) String() string { return "Time: " + strings.Join(w.phases, ", ") }
