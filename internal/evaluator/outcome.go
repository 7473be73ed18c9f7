package evaluator

import (
	"io"

	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// ErrOutOfMemory describes an Outcome with OutOfMemory set.
var ErrOutOfMemory = problem.New(problem.OutOfMemory, "the function ran out of memory")

// asError returns an error unless the outcome is a success: exit code 0 and a
// ResourceList. It serves Porch's protocol, where a reply means success, and
// so starts its messages with the words that Porch's users search for.
func (o Outcome) asError(image string, input []byte) error {
	var text strings.Builder
	switch {
	case o.OutOfMemory:
		fmt.Fprintf(&text, "failed to evaluate function %q: %v; raise its limit in the pod template",
			image, ErrOutOfMemory)
	case o.ExitCode != 0:
		fmt.Fprintf(&text, "failed to evaluate function %q: exit code %d", image, o.ExitCode)
	case len(bytes.TrimSpace(o.Stdout)) == 0:
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is empty", image)
	case !IsResourceList(o.Stdout) && plaintext.MayHoldSecret(input, o.Stdout):
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is not a ResourceList, "+
			"and is not shown since it may hold a Secret", image)
	case !IsResourceList(o.Stdout):
		fmt.Fprintf(&text, "failed to parse the output of function %q: it is not a ResourceList: %q",
			image, Clip(o.Stdout, 200))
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
	return blockKind.Match(bytes.TrimLeft(topLevel(out, "kind"), " "))
}

func isFlow(out []byte) bool {
	return bytes.HasPrefix(bytes.TrimLeft(out, "\ufeff- \t\r\n"), []byte("{"))
}

// maxChecked bounds the output that is parsed only to be checked, which for a larger one would cost more than most functions.
const maxChecked = 256 << 10

// checkSyntax names a fault here, where the caller would fail later without naming the function.
func checkSyntax(out []byte) error {
	if len(out) > maxChecked || json.Valid(out) {
		return nil
	}
	decoder := yaml.NewDecoder(bytes.NewReader(out))
	for lists := 0; ; {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return nil
		}
		// The library quotes the alias, which may be a password that begins with *.
		if err != nil && strings.Contains(err.Error(), "unknown anchor") {
			return errors.New("an alias refers to no anchor")
		}
		if err != nil {
			return err
		}
		if doc.Content[0].ShortTag() != "!!null" {
			lists++
		}
		if lists > 1 {
			return fmt.Errorf("a second document begins on line %d, where one ResourceList was due", doc.Line)
		}
	}
}

// marginOf returns the indentation of the first line with data.
func marginOf(doc []byte) []byte {
	for line := range bytes.Lines(doc) {
		data := bytes.TrimSpace(line)
		if len(data) > 0 && data[0] != '#' && data[0] != '%' && !bytes.HasPrefix(line, []byte("---")) {
			return line[:len(line)-len(bytes.TrimLeft(line, " "))]
		}
	}
	return nil
}

// topLevel returns the lines of one entry of a block mapping, which may be indented as a whole.
func topLevel(doc []byte, key string) []byte {
	doc = bytes.TrimPrefix(doc, []byte("\ufeff"))
	margin := marginOf(doc)
	start := -1
	at := 0
	for whole := range bytes.Lines(doc) {
		line := bytes.TrimPrefix(whole, margin)
		continuesEntry := len(line) == 0 || strings.ContainsRune(" \t\r\n", rune(line[0])) || bytes.HasPrefix(line, []byte("- "))
		if !continuesEntry {
			if start >= 0 {
				return doc[start:at]
			}
			if name, _, _ := bytes.Cut(line, []byte(":")); string(bytes.Trim(name, `"'`)) == key {
				start = at
			}
		}
		at += len(whole)
	}
	if start < 0 {
		return nil
	}
	return doc[start:]
}
