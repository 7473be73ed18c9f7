package krm

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A Reply is a function's output, parsed.
type Reply struct {
	Results []Result
	stream  *stream
}

// An OutputError means that a function's output is not a ResourceList. It repeats none of that output,
// into which the function may have copied a secret, unless a caller that knows better sets Quote.
type OutputError struct {
	// Line is the number of the line at fault, or 0.
	Line  int
	Quote string
	cause string
}

func (e *OutputError) Error() string {
	const rule = "A function must write only a ResourceList to stdout, and its logs to stderr"
	if e.Quote == "" {
		return e.cause + "\nThe output is not shown, since it may hold a secret. " + rule
	}
	return e.cause + e.Quote + "\n" + rule
}

// ParseReply parses a function's output, which must be one ResourceList, or bare resources.
func ParseReply(stdout []byte) (*Reply, error) {
	if !evaluator.HasData(stdout) {
		return nil, errors.New("the function wrote nothing (or only comments and nulls), but it must write a ResourceList")
	}
	s, err := parseStream(string(stdout), maxListNodes)
	if err != nil {
		return nil, outputError(err)
	}
	if s.envelope != nil {
		return &Reply{stream: s, Results: parseResults(yamlnode.Get(s.envelope, "results"))}, nil
	}
	// kpt accepts bare resources too, which is what a generator such as `helm template` writes.
	docs := s.file.dataDocs()
	if len(docs) == 0 {
		return nil, invalidOutput(0, "the function's output is not a ResourceList")
	}
	for _, doc := range docs {
		// Refuse a ResourceList among other documents, since its results would be lost.
		if yamlnode.Text(doc.root, "kind") == resourceListKind {
			return nil, invalidOutput(doc.root.Line, "the function's output has other documents beside the ResourceList")
		}
		if !isList(doc.root) && checkKRM(doc.root, placeOf(doc.root).anyPath()) != nil {
			return nil, invalidOutput(doc.root.Line, "the function's output is not a ResourceList")
		}
	}
	s.wrapDocuments()
	return &Reply{stream: s}, nil
}

// HasItems reports whether the reply has `items`, with a value other than null.
func (r *Reply) HasItems() bool {
	return len(r.stream.batches) > 0 || !yamlnode.IsNull(yamlnode.Get(r.stream.envelope, "items"))
}

// quotedText matches the two forms in which a parser's error repeats its input: a quoted string and an alias.
var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\*\S+`)

// outputError returns a parser's error about a function's output, without any text of that output.
func outputError(err error) error {
	if errors.Is(err, errListTooLarge) {
		return fmt.Errorf("the function's output: %w", err)
	}
	cause := quotedText.ReplaceAllStringFunc(err.Error(), func(text string) string {
		if text == `"<<"` || text == `"---"` { // these are YAML's syntax, and no data
			return text
		}
		return "(not shown)"
	})
	line := 0
	if fault, ok := errors.AsType[*yamlnode.Error](err); ok {
		line = fault.Line
	}
	return invalidOutput(line, "the function's output: "+cause)
}

func invalidOutput(line int, cause string) error {
	return &problem.Error{Reason: problem.InvalidOutput, Err: &OutputError{Line: line, cause: cause}}
}
