package pipeline

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Display says how much of a run is printed.
type Display struct {
	// Quiet prints only findings, warnings and failures. Verbose adds each step's pod and times.
	Quiet   bool
	Verbose bool
	// LiveStderr shows a slow function's stderr while it runs.
	LiveStderr bool
	// KeepsExchanges keeps each function's input and output in its Report.
	KeepsExchanges bool
	// Remedies are added to the errors in reports and progress lines. They name the calling program's flags.
	Remedies problem.Remedies
}

func (d Display) printf(progress io.Writer, format string, args ...any) {
	if !d.Quiet {
		fmt.Fprintf(progress, format, args...)
	}
}

// A stepTiming records which pod ran a step, and where its time went.
type stepTiming struct {
	pod    string
	digest string
	// These are the times when the step started, its input was encoded, it got a pod, and the function answered.
	started  time.Time
	sent     time.Time
	assigned time.Time
	answered time.Time
	// live is nil unless stderr is shown as it comes.
	live *liveLog
}

// printVerdict prints a step's [PASS] or [FAIL] line, its results and its stderr, in one write.
func (d Display) printVerdict(progress io.Writer, r Report, t *stepTiming) {
	var text strings.Builder
	took := time.Since(t.started).Round(time.Millisecond)
	switch {
	case r.Failed() && d.Quiet && r.Step.Path != "":
		fmt.Fprintf(&text, "[FAIL] %s (%s)\n", r.title(), r.Step)
	case r.Failed():
		fmt.Fprintf(&text, "[FAIL] %s in %s\n", r.title(), took)
	case !d.Quiet:
		fmt.Fprintf(&text, "[PASS] %s in %s\n", r.title(), took)
	}
	if d.Verbose {
		t.print(&text)
	}
	d.printResults(&text, r)
	if stderr := t.live.notShown(r.Stderr); strings.TrimSpace(stderr) != "" && (r.Failed() || !d.Quiet) {
		text.WriteString("  Stderr:\n")
		text.WriteString(indented(stderr))
	}
	if r.ExitCode != 0 {
		fmt.Fprintf(&text, "  Exit code: %d\n", r.ExitCode)
	}
	if r.hitReadOnlyRoot {
		fmt.Fprintf(&text, "  Note: %v.\n", d.Remedies.Add(evaluator.ErrReadOnlyRoot))
	}
	if r.failingSeverity != "" {
		cause := problem.New(problem.FailingResult, r.Cause())
		fmt.Fprintf(&text, "  The function exited with 0, but %v.\n", d.Remedies.Add(cause))
	}
	if text.Len() > 0 {
		_, _ = io.WriteString(progress, text.String())
	}
}

func (d Display) printResults(text *strings.Builder, r Report) {
	if len(r.Results) > 0 && !d.Quiet {
		text.WriteString("  [Results]:\n")
	}
	for _, result := range r.Results {
		switch {
		case !d.Quiet:
			printWithLocations(text, result, r.Step)
		case r.Failed() || result.IsFinding():
			printForEditors(text, result, r.Step)
		}
	}
}

// printWithLocations prints a result, and below it each place that it may be about.
func printWithLocations(text *strings.Builder, result krm.Result, step krm.Location) {
	fmt.Fprintf(text, "    %s%s\n", result, result.Ambiguity())
	if len(result.Locations) < 2 {
		step = krm.Location{} // the lines above name the step
	}
	for _, location := range result.LocationsOr(step) {
		if location.Path != "" {
			fmt.Fprintf(text, "      at %s\n", location)
		}
	}
}

// printForEditors prints a FILE:LINE: line for each place that a result may be about.
func printForEditors(text *strings.Builder, result krm.Result, step krm.Location) {
	// Compact leaves one line for all the resources that are in no file.
	for _, location := range slices.Compact(result.LocationsOr(step)) {
		prefix := "    "
		if location.Path != "" {
			prefix = location.String() + ": "
		}
		fmt.Fprintf(text, "%s%s%s\n", prefix, result, result.Ambiguity())
	}
}

// printWarning prints a report's warning. Quiet does not hide it.
func printWarning(progress io.Writer, r Report) {
	if r.Step.Path == "" {
		fmt.Fprintf(progress, "Warning: %s\n", r.Warning)
		return
	}
	fmt.Fprintf(progress, "Warning: %s: %s\n", r.Step, r.Warning)
}

func (t *stepTiming) print(text *strings.Builder) {
	if t.pod != "" {
		fmt.Fprintf(text, "  Pod: %s\n  Digest: %s\n", t.pod, cmp.Or(t.digest, "not pinned"))
	}
	if t.answered.IsZero() {
		return
	}
	round := func(d time.Duration) time.Duration { return d.Round(100 * time.Microsecond) }
	onYAML := round(t.sent.Sub(t.started) + time.Since(t.answered))
	if t.assigned.IsZero() { // The step needs no pod, or got none.
		fmt.Fprintf(text, "  Time: %s waiting for the answer, %s on YAML\n", round(t.answered.Sub(t.sent)), onYAML)
		return
	}
	fmt.Fprintf(text, "  Time: %s waiting for a pod, %s in the call, %s on YAML\n",
		round(t.assigned.Sub(t.sent)), round(t.answered.Sub(t.assigned)), onYAML)
}

func indented(lines string) string {
	var text strings.Builder
	for line := range strings.Lines(lines) {
		fmt.Fprintf(&text, "    %s\n", strings.TrimSuffix(line, "\n"))
	}
	return text.String()
}

// A liveLog prints a function's stderr while it runs, one complete line at a time.
type liveLog struct {
	progress io.Writer

	mu       sync.Mutex
	received []byte
	shown    int
}

func (l *liveLog) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.received = append(l.received, text...)
	end := bytes.LastIndexByte(l.received, '\n') + 1
	if end > l.shown {
		_, _ = io.WriteString(l.progress, indented(string(l.received[l.shown:end])))
		l.shown = end
	}
	return len(text), nil
}

// notShown returns the part of the final stderr that the log has not printed yet. The log may be nil.
func (l *liveLog) notShown(stderr string) string {
	if l == nil {
		return stderr
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if rest, ok := strings.CutPrefix(stderr+"\n", string(l.received[:l.shown])); ok {
		return strings.TrimSuffix(rest, "\n")
	}
	return stderr
}
