package fnruntime

import (
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// A Result is one entry of a function's results. Its fields are those of the KRM function specification:
// Message, Severity, ResourceRef, Field, File and Tags. Its String method gives the line that kpt prints.
// IsError reports whether its severity is "error", or one that is unknown.
type Result = evaluator.Result

// A ResultsError means that a function failed, and gave results. It failed if one of them IsError, or if it exited
// with a code other than 0. In that case the ResultsError wraps an *ExitError.
type ResultsError struct {
	// Results holds all of the function's results, whatever their severity.
	Results []Result

	exit error
}

func (e *ResultsError) Error() string {
	lines := []string{"the function reported an error:"}
	if e.exit != nil {
		lines[0] = e.exit.Error()
	}
	for _, result := range e.Results {
		lines = append(lines, result.String())
	}
	return strings.Join(lines, "\n")
}

func (e *ResultsError) Unwrap() error { return e.exit }
