package evaluator

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// ErrOutOfMemory describes an Outcome with OutOfMemory set.
var ErrOutOfMemory = problem.New(problem.OutOfMemory, "the function ran out of memory")

// ErrReadOnlyRoot describes an Outcome for which HitReadOnlyRoot is true.
var ErrReadOnlyRoot = problem.New(problem.ReadOnlyRoot, "the function's root filesystem is read-only")

// An Outcome is the output and the exit code of a function that ran to its end.
type Outcome struct {
	Stdout, Stderr []byte
	ExitCode       int
	OutOfMemory    bool
	// CPUTime is how long the function computed. It is zero if that is not known.
	CPUTime time.Duration
	// InputOnly is set if the function is known to have had nothing but its stdin: no variable, mount,
	// token or network that could hold a secret. Unless it is set, no message may quote Stdout.
	InputOnly bool
}

// IsSilent reports whether the function succeeded and wrote no data, or a null for its items. Only a validator may do that.
func (o Outcome) IsSilent() bool {
	return o.ExitCode == 0 && !o.OutOfMemory && (!HasData(o.Stdout) || hasNullItems(o.Stdout))
}

// asError returns an error unless the function exited with 0 and wrote a ResourceList. It serves Porch's
// protocol, so its messages start with Porch's own words. They never quote stdout, which may hold a secret.
func (o Outcome) asError(image string) error {
	var text strings.Builder
	switch {
	case o.OutOfMemory:
		fmt.Fprintf(&text, "failed to evaluate function %q: %v; raise its limit in the pod template",
			image, ErrOutOfMemory)
	case o.ExitCode != 0:
		fmt.Fprintf(&text, "failed to evaluate function %q: exit code %d", image, o.ExitCode)
	case hasNullItems(o.Stdout):
		fmt.Fprintf(&text, "failed to parse the output of function %q: its items are null; for no resources, write `items: []`", image)
	case o.IsSilent():
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is empty", image)
	case !IsResourceList(o.Stdout):
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is not a ResourceList", image)
	default:
		err := checkSyntax(o.Stdout)
		if err == nil {
			return nil
		}
		fmt.Fprintf(&text, "failed to parse the output of function %q: %v", image, err)
	}
	text.WriteString(resultLines(o.Stdout))
	if stderr := bytes.TrimSpace(o.Stderr); len(stderr) > 0 {
		fmt.Fprintf(&text, "\nstderr: %s", Clip(stderr, maxStderrInMessage))
	}
	return &Error{Kind: Failed, Err: errors.New(text.String()), Outcome: o, silent: o.IsSilent()}
}

// maxResultLine keeps one long message from taking the room of all the others.
const maxResultLine = 2 << 10

func resultsLeftOut(count int) string {
	return fmt.Sprintf("%d more results were left out, past the limit of %d KiB", count, maxResults>>10)
}

// resultLines returns the results for a status message, each on a new line, as many as fit.
func resultLines(out []byte) string {
	var text strings.Builder
	entries := resultsIn(out)
	for i, entry := range entries {
		line := string(Clip([]byte(parseResult(entry).String()), maxResultLine))
		line = strings.Join(strings.Fields(line), " ")
		if text.Len()+len(line) > maxResults {
			return text.String() + "\n" + resultsLeftOut(len(entries)-i)
		}
		text.WriteString("\n" + line)
	}
	return text.String()
}

// resultsDetail returns a ResourceList for a status's details, with as many of the results as fit, or nil.
func resultsDetail(out []byte) []byte {
	entries := resultsIn(out)
	if len(entries) == 0 {
		return nil
	}
	// The items are null, so that the client cannot mistake this for an order to delete every resource.
	list := []byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems: null\nresults:\n")
	for i, entry := range entries {
		item, err := yaml.Marshal([]*yaml.Node{entry})
		if err != nil || len(list)+len(item) > maxResults {
			return fmt.Appendf(list, "- {severity: warning, message: %q}\n", resultsLeftOut(len(entries)-i))
		}
		list = append(list, item...)
	}
	return list
}
