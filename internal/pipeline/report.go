package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/yamledit"
)

// A Report is what became of one step.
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

	validator bool
}

func (r Report) failed() bool { return r.ExitCode != 0 || r.ExecutionError != "" }

// finish returns the report with the step's error, and prints its verdict.
func (r Report) finish(progress io.Writer, begun time.Time, err error) Report {
	if err != nil && !errors.Is(err, ErrReported) {
		r.ExecutionError = err.Error()
	}
	var text strings.Builder
	verdict := "PASS"
	if r.failed() {
		verdict = "FAIL"
	}
	fmt.Fprintf(&text, "[%s] %q in %s\n", verdict, cmp.Or(r.Image, r.Exec), time.Since(begun).Round(time.Millisecond))
	if len(r.Results) > 0 {
		text.WriteString("  [Results]:\n")
		for _, result := range r.Results {
			fmt.Fprintf(&text, "    %s\n", result)
		}
	}
	if strings.TrimSpace(r.Stderr) != "" {
		text.WriteString("  Stderr:\n")
		for line := range strings.Lines(r.Stderr) {
			fmt.Fprintf(&text, "    %s\n", strings.TrimSuffix(line, "\n"))
		}
	}
	if r.ExitCode != 0 {
		fmt.Fprintf(&text, "  Exit code: %d\n", r.ExitCode)
	}
	_, _ = io.WriteString(progress, text.String())
	return r
}

type resultList struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name string `json:"name"`
	} `json:"metadata"`
	ExitCode int      `json:"exitCode"`
	Items    []Report `json:"items,omitempty"`
}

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
		if r.failed() {
			item.ExitCode = cmp.Or(r.ExitCode, 1)
		}
		list.Items = append(list.Items, item)
	}
	name := filepath.Join(dir, "results.yaml")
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
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	// The results of a run that was interrupted are written too.
	return atomicwrite.WriteFile(context.WithoutCancel(ctx), name, text)
}
