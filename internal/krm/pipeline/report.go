package pipeline

import (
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

// A resultList is the content of kpt's results.yaml.
type resultList struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	ExitCode int      `json:"exitCode"`
	Items    []Report `json:"items,omitempty"`
}

// ResultsFile returns the path of the file that WriteResults writes.
func ResultsFile(dir string) string { return filepath.Join(dir, "results.yaml") }

// WriteResults writes kpt's results.yaml into a directory, and returns its path.
func WriteResults(ctx context.Context, dir string, reports []Report, failed bool) (string, error) {
	list := resultList{APIVersion: "kpt.dev/v1", Kind: "FunctionResultList"}
	list.Metadata.Name = "fnresults"
	if failed {
		list.ExitCode = 1
	}
	for _, r := range reports {
		item := Report{
			Image:    r.Image,
			Exec:     r.Exec,
			Stderr:   cmp.Or(r.Stderr, r.ExecutionError),
			ExitCode: r.ExitCode,
			Results:  r.Results,
			Skipped:  r.Skipped,
		}
		if r.Failed() {
			item.ExitCode = cmp.Or(r.ExitCode, 1)
		}
		list.Items = append(list.Items, item)
	}
	name := ResultsFile(dir)
	if err := list.write(ctx, name); err != nil {
		return "", fmt.Errorf("cannot write the results: %w", err)
	}
	return name, nil
}

func (l resultList) write(ctx context.Context, name string) error {
	root, err := yamledit.FromValue(l)
	if err != nil {
		return err
	}
	text, err := yamledit.Encode(root, yamledit.Style{WideLists: true})
	if err != nil {
		return err
	}
	// Ignore cancellation, so that an interrupted run still leaves its results.
	return atomicwrite.WriteFile(context.WithoutCancel(ctx), name, text)
}
