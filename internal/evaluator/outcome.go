package evaluator

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// ErrOutOfMemory describes an Outcome with OutOfMemory set.
var ErrOutOfMemory = problem.New(problem.OutOfMemory, "the function ran out of memory")

// asError returns an error unless the outcome is a success: exit code 0 and a
// ResourceList. It serves Porch's protocol, where a reply means success, and
// so starts its messages with the words that Porch's users search for.
func (o Outcome) asError(image string) error {
	var text strings.Builder
	switch {
	case o.OutOfMemory:
		fmt.Fprintf(&text, "failed to evaluate function %q: %v; raise its limit in the pod template",
			image, ErrOutOfMemory)
	case o.ExitCode != 0:
		fmt.Fprintf(&text, "failed to evaluate function %q: exit code %d", image, o.ExitCode)
	case len(bytes.TrimSpace(o.Stdout)) == 0:
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is empty", image)
	case !IsResourceList(o.Stdout):
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is no ResourceList: %q",
			image, Clip(o.Stdout, 200))
	default:
		return nil
	}
	if results := resultsOf(o.Stdout); len(results) > 0 {
		fmt.Fprintf(&text, "\n%s", bytes.TrimSpace(Clip(results, maxDetail-500)))
	}
	if stderr := bytes.TrimSpace(o.Stderr); len(stderr) > 0 {
		fmt.Fprintf(&text, "\nstderr: %s", Clip(stderr, maxDetail-500))
	}
	return &Error{Kind: Failed, Err: errors.New(text.String()), Outcome: o, silent: o.IsSilent()}
}

var (
	blockKind = regexp.MustCompile(`^["']?kind["']?:\s+["']?ResourceList["']?\s*(#.*)?\s*$`)
	flowKind  = regexp.MustCompile(`["']?kind["']?\s*:\s*["']?ResourceList\b`)
)

// IsResourceList looks only at the top level: parsing YAML would cost more
// than most functions do.
func IsResourceList(out []byte) bool {
	if isFlow(out) {
		return bytes.HasSuffix(bytes.TrimSpace(out), []byte("}")) && flowKind.Match(out)
	}
	return blockKind.Match(topLevel(out, "kind"))
}

func isFlow(out []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(out, "\ufeff- \t\r\n"), []byte("{"))
}

// resultsOf returns the `results` entry of a ResourceList, as YAML.
func resultsOf(out []byte) []byte {
	if !isFlow(out) {
		return topLevel(out, "results")
	}
	var list struct{ Results json.RawMessage }
	var compact bytes.Buffer
	if json.Unmarshal(out, &list) != nil || json.Compact(&compact, list.Results) != nil {
		return nil
	}
	return fmt.Appendf(nil, "results: %s\n", &compact)
}

// topLevel returns the lines of one entry of a block mapping.
func topLevel(doc []byte, key string) []byte {
	doc = bytes.TrimPrefix(doc, []byte("\ufeff"))
	start := -1
	at := 0
	for line := range bytes.Lines(doc) {
		continuesEntry := strings.ContainsRune(" \t\r\n", rune(line[0])) || bytes.HasPrefix(line, []byte("- "))
		if !continuesEntry {
			if start >= 0 {
				return doc[start:at]
			}
			if name, _, _ := bytes.Cut(line, []byte(":")); string(bytes.Trim(name, `"'`)) == key {
				start = at
			}
		}
		at += len(line)
	}
	if start < 0 {
		return nil
	}
	return doc[start:]
}
