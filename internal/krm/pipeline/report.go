package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
)

// A Report is the outcome of one step. Its JSON form is kpt's, for results.yaml and the Kptfile's status.
type Report struct {
	Name           string       `json:"name,omitempty"`
	Image          string       `json:"image,omitempty"`
	Exec           string       `json:"exec,omitempty"`
	ExecutionError string       `json:"executionError,omitempty"`
	Stderr         string       `json:"stderr,omitempty"`
	ExitCode       int          `json:"exitCode"`
	Results        []krm.Result `json:"results,omitempty"`
	ErrorResults   []krm.Result `json:"errorResults,omitempty"`
	// When is the condition of a step that was Skipped.
	When    string `json:"when,omitempty"`
	Skipped bool   `json:"skipped,omitempty"`
	// Step is the location of the step in its Kptfile. It is zero outside a render.
	Step krm.Location `json:"-"`

	// Warning is fnrunner's remark on a step that may not do what its author meant.
	Warning string `json:"-"`

	// Label tells the step from others of its image, and may be "".
	Label string `json:"-"`
	// Exchange is set only with Display.KeepsExchanges, and if the function was called.
	Exchange *Exchange `json:"-"`

	inPolicy        bool
	validator       bool
	isReplaced      bool
	hitReadOnlyRoot bool
	// failingSeverity is set if the function exited with 0, but a result of this severity fails the step.
	failingSeverity string
}

// Failed reports whether the function failed, or could not be run.
func (r Report) Failed() bool {
	return r.ExitCode != 0 || r.ExecutionError != "" || r.failingSeverity != ""
}

// Cause says in a few words why a step failed.
func (r Report) Cause() string {
	if r.ExecutionError != "" {
		return r.ExecutionError
	}
	if r.failingSeverity == "" {
		return fmt.Sprintf("exit code %d", r.ExitCode)
	}
	cause := fmt.Sprintf("a result has the severity %q", r.failingSeverity)
	if result := (evaluator.Result{Severity: r.failingSeverity}); result.IsError() && !strings.EqualFold(result.Severity, "error") {
		cause += ", which is not one of error, warning and info"
	}
	return cause
}

// Function returns the step's image or command.
func (r Report) Function() string { return cmp.Or(r.Image, r.Exec) }

// title returns the step's name in progress lines.
func (r Report) title() string {
	switch {
	case r.isReplaced:
		return fmt.Sprintf("%q (replaced by %s)", r.Label, r.Exec)
	case r.Label != "":
		return fmt.Sprintf("%q (%s)", r.Label, r.Function())
	}
	return strconv.Quote(r.Function())
}

// An Exchange is a function's input and output.
type Exchange struct {
	Input, Output []byte
	// Before and After are the package's resources. They are the same after a validator or a failure.
	Before, After []*krm.Resource
}

// ResultsFile returns the path of the file that WriteResults writes.
func ResultsFile(dir string) string { return filepath.Join(dir, "results.yaml") }

// WriteResults writes kpt's results.yaml into a directory, and returns its path.
func WriteResults(ctx context.Context, dir string, reports []Report, failed bool) (string, error) {
	text, err := encodeResults(reports, failed)
	if err != nil {
		return "", fmt.Errorf("cannot encode the results: %w", err)
	}
	// Ignore cancellation, so that an interrupted run still leaves its results.
	if err := atomicwrite.WriteFile(context.WithoutCancel(ctx), ResultsFile(dir), text); err != nil {
		return "", fmt.Errorf("cannot write the results: %w", err)
	}
	return ResultsFile(dir), nil
}

// encodeResults encodes one result at a time, since the YAML encoder takes many times the size of its output in memory.
func encodeResults(reports []Report, failed bool) ([]byte, error) {
	exitCode := 0
	if failed {
		exitCode = 1
	}
	const header = "apiVersion: kpt.dev/v1\nkind: FunctionResultList\nmetadata:\n  name: fnresults\nexitCode: %d\n"
	text := fmt.Appendf(nil, header, exitCode)
	if len(reports) > 0 {
		text = append(text, "items:\n"...)
	}
	var err error
	for _, r := range reports {
		item := Report{Image: r.Image, Exec: r.Exec, Stderr: cmp.Or(r.Stderr, r.ExecutionError), Skipped: r.Skipped}
		if r.Failed() {
			item.ExitCode = cmp.Or(r.ExitCode, 1)
		}
		if text, err = appendListItem(text, "  ", item); err != nil {
			return nil, err
		}
		if len(r.Results) > 0 {
			text = append(text, "    results:\n"...)
		}
		for _, result := range r.Results {
			if text, err = appendListItem(text, "      ", result); err != nil {
				return nil, err
			}
		}
	}
	return text, nil
}

// appendListItem appends a value as an item of a YAML list with this indentation.
func appendListItem[T any](text []byte, indentation string, value T) ([]byte, error) {
	node, err := yamledit.FromValue(value)
	if err != nil {
		return nil, err
	}
	encoded, err := yamledit.Encode(node, yamledit.Style{})
	prefix := indentation + "- "
	for line := range bytes.Lines(encoded) {
		if len(line) > 1 {
			text = append(text, prefix...)
			prefix = indentation + "  "
		}
		text = append(text, line...)
	}
	return text, err
}
