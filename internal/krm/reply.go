package krm

import (
	"bytes"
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

// An OutputError means that a function's output is not a valid ResourceList. The function may have copied a secret into
// that output, so the message repeats none of it until Reveal is called.
type OutputError struct {
	// Line is the number of the line at fault, or 0.
	Line  int
	Quote string
	// cause repeats the output only in forms that quotedText matches.
	cause string
	// advice follows the cause, and may be "".
	advice     string
	isRevealed bool
}

// Reveal lets the message repeat the output, and adds the line at fault. It is for a function that is known to have had
// no secret. The line before is added too, since a parser often notices a stray line only at the next.
func (e *OutputError) Reveal(output []byte) {
	e.isRevealed = true
	number := 0
	for line := range bytes.Lines(output) {
		number++
		if number > e.Line {
			break
		}
		if number >= e.Line-1 {
			e.cause += fmt.Sprintf("\n  line %d: %.200q", number, bytes.TrimRight(line, "\r\n"))
		}
	}
}

func (e *OutputError) Error() string {
	if e.isRevealed || e.Quote != "" {
		return joinNonEmpty("\n", e.cause+e.Quote, e.advice)
	}
	cause := quotedText.ReplaceAllStringFunc(e.cause, func(text string) string {
		if text == `"<<"` || text == `"---"` { // These are YAML's syntax, and no data.
			return text
		}
		return "(not shown)"
	})
	return joinNonEmpty(". ", cause+"\nThe output is not shown, since it may hold a secret", e.advice)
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

// quotedText matches the two forms in which an error repeats its input: a quoted string and an alias.
var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\*\S+`)

// outputError returns a parser's error about a function's output.
func outputError(err error) error {
	if errors.Is(err, errListTooLarge) {
		return fmt.Errorf("the function's output: %w", err)
	}
	return invalidOutput(lineOf(err), "the function's output: "+err.Error())
}

func invalidOutput(line int, cause string) error {
	const advice = "A function must write only a ResourceList to stdout, and its logs to stderr"
	return &problem.Error{Reason: problem.InvalidOutput, Err: &OutputError{Line: line, cause: cause, advice: advice}}
}

// invalidItem returns the error for an item of the output, by its number. The cause must quote what it repeats of the item.
func invalidItem(number int, id identity, cause error) error {
	text := fmt.Sprintf("the function's output, item %d, %q: %v", number, id, cause)
	return &problem.Error{Reason: problem.InvalidOutput, Err: &OutputError{cause: text}}
}
