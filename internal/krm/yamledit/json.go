package yamledit

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// WriteJSON returns a tree as indented JSON, whose lines end in eol.
func WriteJSON(root *yaml.Node, eol string) (string, error) {
	w := jsonWriter{step: "  ", eol: eol}
	w.write(nil, yamlnode.Expand(root), "")
	return w.out.String(), w.err
}

// CompactJSON returns a tree as JSON on one line. It calls number for the text of each number.
func CompactJSON(root *yaml.Node, number func(*yaml.Node) string) string {
	w := jsonWriter{number: number}
	w.write(nil, yamlnode.Expand(root), "")
	return w.out.String()
}

// RewriteJSON is Rewrite for a source whose text is one JSON object. Unchanged values keep their text, and the others
// follow the source's indentation.
func (s Source) RewriteJSON(merged *yaml.Node) (string, error) {
	w := jsonWriter{source: s.Text, spans: yamlnode.JSONSpans(s.Text, s.Root)}
	if _, second, ok := strings.Cut(s.Text, "\n"); ok {
		w.step = second[:len(second)-len(strings.TrimLeft(second, " \t"))]
		w.eol = s.EOL
	}
	w.write(s.Root, yamlnode.Expand(merged), "")
	return w.out.String(), w.err
}

type jsonWriter struct {
	out    strings.Builder
	source string
	spans  map[*yaml.Node]yamlnode.Span
	// step and eol are empty for JSON on one line.
	step string
	eol  string
	// number, if set, returns the JSON for a number.
	number func(*yaml.Node) string
	// err is set if number is nil, and JSON cannot hold one of the numbers.
	err error
}

// write writes a node. The node that was in its place in the source is old, which may be nil.
func (w *jsonWriter) write(old, n *yaml.Node, margin string) {
	span, isUnchanged := w.spans[n]
	switch {
	case isUnchanged:
		w.out.WriteString(w.source[span.Start:span.End])
	case n.Kind == yaml.ScalarNode:
		w.out.WriteString(w.scalar(n))
	case hasSameSlots(old, n):
		w.fillSlots(old, n, margin)
	default:
		w.collection(old, n, margin)
	}
}

// hasSameSlots reports whether two collections have the same keys, or as many items.
func hasSameSlots(old, n *yaml.Node) bool {
	if old == nil || old.Kind != n.Kind || len(old.Content) != len(n.Content) {
		return false
	}
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if old.Content[i] != n.Content[i] {
			return false
		}
	}
	return true
}

// fillSlots writes a collection's children, and copies the punctuation and spacing between them from the source.
func (w *jsonWriter) fillSlots(old, n *yaml.Node, margin string) {
	copied := w.spans[old].Start
	for i, child := range n.Content {
		slot := w.spans[old.Content[i]]
		w.out.WriteString(w.source[copied:slot.Start])
		w.write(old.Content[i], child, margin+w.step)
		copied = slot.End
	}
	w.out.WriteString(w.source[copied:w.spans[old].End])
}

func (w *jsonWriter) collection(old, n *yaml.Node, margin string) {
	oldEntries := newIndex(yamlnode.Entries(old))
	brackets := "[]"
	if n.Kind == yaml.MappingNode {
		brackets = "{}"
	}
	w.out.WriteByte(brackets[0])
	separator := ""
	for key, value := range pairs(n) {
		w.out.WriteString(separator + w.eol + margin + w.step)
		separator = ","
		var oldValue *yaml.Node
		if key != nil {
			w.key(key)
			if i := oldEntries.find(key, 0); i >= 0 {
				oldValue = oldEntries.entries[i+1]
			}
		}
		w.write(oldValue, value, margin+w.step)
	}
	if len(n.Content) > 0 {
		w.out.WriteString(w.eol + margin)
	}
	w.out.WriteByte(brackets[1])
}

func (w *jsonWriter) key(key *yaml.Node) {
	if span, ok := w.spans[key]; ok {
		w.out.WriteString(w.source[span.Start:span.End])
	} else {
		w.out.WriteString(jsonString(key.Value))
	}
	w.out.WriteByte(':')
	if w.eol != "" {
		w.out.WriteByte(' ')
	}
}

func (w *jsonWriter) scalar(n *yaml.Node) string {
	tag := yamlnode.KubernetesTag(n)
	switch {
	case tag == yaml.NodeTagNull:
		return "null"
	case tag == yaml.NodeTagBool:
		return strconv.FormatBool(yamlnode.IsTrue(n))
	case !isNumber(tag):
		return jsonString(n.Value)
	case w.number != nil:
		return w.number(n)
	case json.Valid([]byte(n.Value)):
		return yamlnode.Number(n.Value).Value
	}
	if whole, ok := integer(n); ok {
		return whole.String()
	}
	var float float64
	if n.Decode(&float) != nil || math.IsInf(float, 0) || math.IsNaN(float) {
		w.err = fmt.Errorf("JSON has no number %s", n.Value)
	}
	return yamlnode.Number(strconv.FormatFloat(float, 'g', -1, 64)).Value
}

// jsonString quotes a text. It also escapes the characters that YAML forbids, since JSON in a stream is read as YAML.
func jsonString(text string) string {
	var out strings.Builder
	out.WriteByte('"')
	for _, char := range text {
		switch {
		case strings.ContainsRune("\"\\\b\f\n\r\t", char): // JSON and Go escape these alike.
			out.WriteString(strconv.Quote(string(char))[1:3])
		case needsEscape(char):
			fmt.Fprintf(&out, `\u%04x`, char)
		default:
			out.WriteRune(char)
		}
	}
	return out.String() + `"`
}
