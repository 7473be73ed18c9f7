package krm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/yamlnode"
)

// A Reply is a function's output, parsed.
type Reply struct {
	Results []Result
	stream  *stream
}

// ParseReply fails for anything but a ResourceList, or bare resources.
func ParseReply(stdout []byte) (*Reply, error) {
	output := string(stdout)
	if strings.TrimSpace(output) == "" {
		return nil, errors.New("the function wrote nothing, where a ResourceList was due")
	}
	s, err := parseStream(output, maxListNodes)
	if err != nil {
		return nil, outputError(output, err)
	}
	if s.envelope != nil {
		return &Reply{Results: parseResults(yamlnode.Get(s.envelope, "results")), stream: s}, nil
	}
	// kpt takes bare resources too, which is what a generator such as `helm template` writes.
	docs := s.file.dataDocs()
	if len(docs) == 0 {
		return nil, notAList(output)
	}
	for _, doc := range docs {
		if !isList(doc.root) && checkKRM(doc.root, placeOf(doc.root).anyPath()) != nil {
			return nil, notAList(doc.text)
		}
	}
	s.wrapDocuments()
	return &Reply{stream: s}, nil
}

// HasItems reports whether the reply has an `items` key at all.
func (r *Reply) HasItems() bool { return yamlnode.Get(r.stream.envelope, "items") != nil }

func notAList(output string) error {
	return fmt.Errorf("the function's output is not a ResourceList: %.200q", strings.TrimSpace(output))
}

// outputError quotes the line of a fault, which the user has no file to look up
// in. The line before it is quoted too, since a stray one shows only at the next.
func outputError(output string, err error) error {
	fault, ok := errors.AsType[*yamlnode.Error](err)
	if !ok {
		return fmt.Errorf("the function's output: %w", err)
	}
	var quoted strings.Builder
	number := 0
	for line := range strings.Lines(output) {
		number++
		if number > fault.Line {
			break
		}
		if number >= fault.Line-1 {
			fmt.Fprintf(&quoted, "\n  line %d: %.200q", number, strings.TrimRight(line, "\r\n"))
		}
	}
	return fmt.Errorf("the function's output: %w%s\nA function must write only a ResourceList to stdout, and logs to stderr",
		err, &quoted)
}
