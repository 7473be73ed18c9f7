package krm

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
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
	// cause repeats the output only in forms that quotedText matches.
	cause string
	// line is the line at fault, or 0. advice follows the cause, and may be "".
	line       int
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
		if number > e.line {
			break
		}
		if number >= e.line-1 {
			e.cause += fmt.Sprintf("\n  line %d: %.200q", number, bytes.TrimRight(line, "\r\n"))
		}
	}
}

func (e *OutputError) Error() string {
	if e.isRevealed {
		return joinNonEmpty("\n", e.cause, e.advice)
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
		reply := &Reply{stream: s}
		if err := s.eachPart("results", reply.addResults); err != nil {
			return nil, outputError(err)
		}
		return reply, nil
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
		if !isList(doc.root) && checkKRM(doc.root, "") != nil {
			return nil, invalidOutput(doc.root.Line, "the function's output is not a ResourceList")
		}
	}
	return &Reply{stream: s}, nil
}

func (r *Reply) addResults(list *yaml.Node) error {
	for _, result := range evaluator.ParseResults(list) {
		r.Results = append(r.Results, Result{Result: result})
	}
	return nil
}

// HasItems reports whether the reply is bare resources, or has `items` with a value other than null.
func (r *Reply) HasItems() bool {
	return r.stream.envelope == nil || !yamlnode.IsNull(yamlnode.Get(r.stream.envelope, "items"))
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
	return &problem.Error{Reason: problem.InvalidOutput, Err: &OutputError{line: line, cause: cause, advice: advice}}
}

// invalidItem returns the error for an item of the output, by its number. The cause must quote what it repeats of the item.
func invalidItem(number int, id identity, cause error) error {
	text := fmt.Sprintf("the function's output, item %d, %q: %v", number, id, cause)
	return &problem.Error{Reason: problem.InvalidOutput, Err: &OutputError{cause: text}}
}

// Whether a function meant to respell a value depends on its YAML library. The input carries probes, and the
// way they come back shows what kind of library that is:
//
//   - The seqindent annotation is in quotes that it does not need. A library that writes from plain data drops them.
//   - The ResourceList has a field with a bare no, which a YAML 1.1 library returns as false.
//   - A function may drop that field, so items also get an annotation with a quoted y. A library that returns it
//     bare quotes only what it would itself misread, and so never adds quotes to a bare value of its own accord.
//
// The last two are sent only with a resource that has a value for which they matter.
const (
	listProbeKey   = "yamlVersionProbe"
	itemProbeKey   = internalPrefix + "yaml-version-probe"
	itemProbeValue = "y"
)

// needsVersionProbe reports whether a tree has a bare value that is a string only to YAML 1.2, such as no or 1_000.
func needsVersionProbe(n *yaml.Node) bool {
	if yamlnode.IsPlain(n) {
		return yamlnode.TypesOf(n).IsStringOnlyInYAML12()
	}
	return slices.ContainsFunc(n.Content, needsVersionProbe)
}

// defaultFidelity is the fidelity of items that have lost their annotations. If no item of a ResourceList has kept
// the quotes of seqindent, the list was written from plain data.
func (r *Reply) defaultFidelity() yamledit.Fidelity {
	isList := yamlnode.Text(r.stream.envelope, "kind") == resourceListKind
	if isList && !strings.Contains(r.stream.source.content, seqIndentKey+": '") {
		return yamledit.Reserialized
	}
	return yamledit.Verbatim
}

// fidelityOf returns the fidelity of one of the reply's items, or fallback if the item has no seqindent annotation.
func (r *Reply) fidelityOf(item *yaml.Node, fallback yamledit.Fidelity) yamledit.Fidelity {
	annotations := annotationsOf(item)
	seqIndent := yamlnode.Get(annotations, seqIndentKey)
	if seqIndent == nil && fallback == yamledit.Verbatim {
		return yamledit.Verbatim
	}
	if seqIndent != nil && seqIndent.Style == yaml.SingleQuotedStyle {
		return yamledit.Verbatim
	}
	itemProbe := yamlnode.Get(annotations, itemProbeKey)
	if yamlnode.Text(r.stream.envelope, listProbeKey) == "false" || (itemProbe != nil && yamlnode.IsPlain(itemProbe)) {
		return yamledit.ReserializedYAML11
	}
	return yamledit.Reserialized
}

// isAmbiguous reports whether an item's meaning depends on a YAML version that the reply does not show. That is so if
// a function answers in JSON, has dropped the list's probe, and returns the string "no" for a bare no.
func (r *Reply) isAmbiguous(sent, returned *yaml.Node) bool {
	if !r.stream.file.onlyJSON || yamlnode.Get(r.stream.envelope, listProbeKey) != nil || !needsVersionProbe(sent) {
		return false
	}
	asYAML12 := yamledit.Reserialized.Merge(sent, returned)
	return !yamledit.Verbatim.Equal(asYAML12, yamledit.ReserializedYAML11.Merge(sent, returned))
}
