package krm

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Reply is a function's output, parsed.
type Reply struct {
	Results []Result
	stream  *stream
}

// ParseReply parses a function's output, which must be one ResourceList, or bare resources.
//
// Its errors give a line number, and never quote the output. A function can copy a secret there from its input,
// its environment, a mount or the network, and no caller knows everything that a pod or a process was given.
func ParseReply(_, stdout []byte) (*Reply, error) {
	if !evaluator.HasData(stdout) {
		return nil, errors.New("the function wrote nothing (or only comments and nulls), but it must write a ResourceList")
	}
	s, err := parseStream(string(stdout), maxListNodes)
	if err != nil {
		return nil, outputError(err)
	}
	if s.envelope != nil {
		return &Reply{stream: s, Results: ParseResults(yamlnode.Get(s.envelope, "results"))}, nil
	}
	// kpt accepts bare resources too, which is what a generator such as `helm template` writes.
	docs := s.file.dataDocs()
	if len(docs) == 0 {
		return nil, invalidOutput("the function's output is not a ResourceList")
	}
	for _, doc := range docs {
		if yamlnode.Text(doc.root, "kind") == resourceListKind { // its results would be lost
			return nil, invalidOutput("the function's output has other documents beside the ResourceList on line %d", doc.root.Line)
		}
		if !isList(doc.root) && checkKRM(doc.root, placeOf(doc.root).anyPath()) != nil {
			return nil, invalidOutput("the function's output is not a ResourceList (line %d)", doc.root.Line)
		}
	}
	s.wrapDocuments()
	return &Reply{stream: s}, nil
}

// HasItems reports whether the reply has an `items` key at all.
func (r *Reply) HasItems() bool { return yamlnode.Get(r.stream.envelope, "items") != nil }

// quotedText matches the two forms in which a parser's error repeats its input: a quoted string and an alias.
var quotedText = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\*\S+`)

// outputError returns a parser's error about a function's output, without any text of that output.
func outputError(err error) error {
	cause := quotedText.ReplaceAllStringFunc(err.Error(), func(text string) string {
		if text == `"<<"` || text == `"---"` { // these are YAML's syntax, and no data
			return text
		}
		return "(not shown)"
	})
	return invalidOutput("the function's output: %s", cause)
}

func (*Reply) outputError(_ string, err error) error { return outputError(err) }

func invalidOutput(format string, args ...any) error {
	const rule = "\nA function must write only a ResourceList to stdout, and its logs to stderr. " +
		"The output is not shown, since it may hold a secret"
	return fmt.Errorf(format+rule, args...)
}
