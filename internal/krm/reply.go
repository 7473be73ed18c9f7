package krm

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
)

// A Reply is a function's output, parsed.
type Reply struct {
	Results []Result
	stream  *stream
	// quotable is set if a message may show lines of the output.
	quotable bool
}

// ParseReply fails for anything but a ResourceList, or bare resources. The input is what the function was sent.
func ParseReply(input, stdout []byte) (*Reply, error) {
	reply := &Reply{quotable: !plaintext.MayHoldSecret(input, stdout)}
	output := string(stdout)
	if strings.TrimSpace(output) == "" {
		return nil, errors.New("the function wrote nothing, where a ResourceList was due")
	}
	s, err := parseStream(output, maxListNodes)
	if err != nil {
		return nil, reply.outputError(output, err)
	}
	reply.stream = s
	if s.envelope != nil {
		reply.Results = ParseResults(yamlnode.Get(s.envelope, "results"))
		return reply, nil
	}
	// kpt takes bare resources too, which is what a generator such as `helm template` writes.
	docs := s.file.dataDocs()
	if len(docs) == 0 {
		return nil, reply.notAList(output)
	}
	for _, doc := range docs {
		if !isList(doc.root) && checkKRM(doc.root, placeOf(doc.root).anyPath()) != nil {
			return nil, reply.notAList(doc.text)
		}
	}
	s.wrapDocuments()
	return reply, nil
}

// HasItems reports whether the reply has an `items` key at all.
func (r *Reply) HasItems() bool { return yamlnode.Get(r.stream.envelope, "items") != nil }

const (
	stdoutRule = "A function must write only a ResourceList to stdout, and logs to stderr"
	notQuoted  = "The output is not shown, since it may hold a Secret"
)

func (r *Reply) notAList(output string) error {
	if !r.quotable {
		return fmt.Errorf("the function's output is not a ResourceList\n%s. %s", notQuoted, stdoutRule)
	}
	return fmt.Errorf("the function's output is not a ResourceList: %.200q", strings.TrimSpace(output))
}

// outputError quotes the line of a fault, which the user has no file to look up
// in. The line before it is quoted too, since a stray one shows only at the next.
func (r *Reply) outputError(output string, err error) error {
	fault, ok := errors.AsType[*yamlnode.Error](err)
	if !ok {
		return fmt.Errorf("the function's output: %w", err)
	}
	if !r.quotable {
		return fmt.Errorf("the function's output: %w\n%s. %s", err, notQuoted, stdoutRule)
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
	return fmt.Errorf("the function's output: %w%s\n%s", err, &quoted, stdoutRule)
}
