package yamledit

import (
	"bytes"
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
	err := w.write(nil, yamlnode.Expand(root), "")
	return w.out.String(), err
}

// CompactJSON returns a tree as JSON on one line. It calls number for the text of each number.
func CompactJSON(root *yaml.Node, number func(*yaml.Node) string) string {
	w := jsonWriter{number: number}
	_ = w.write(nil, yamlnode.Expand(root), "") // Only jsonNumber can fail, and number replaces it.
	return w.out.String()
}

// RewriteJSON is Rewrite for a source whose text is one JSON object. Unchanged values keep their text, and the others
// follow the source's indentation.
func (s Source) RewriteJSON(merged *yaml.Node) (string, error) {
	spans, err := yamlnode.JSONSpans(s.Text, s.Root)
	if err != nil {
		return "", err
	}
	w := jsonWriter{source: s.Text, spans: spans}
	if _, second, ok := strings.Cut(s.Text, "\n"); ok {
		w.step = second[:len(second)-len(strings.TrimLeft(second, " \t"))]
		w.eol = s.EOL
	}
	err = w.write(s.Root, yamlnode.Expand(merged), "")
	return w.out.String(), err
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
}

// write writes a node. The node that was in its place in the source is old, which may be nil.
func (w *jsonWriter) write(old, n *yaml.Node, margin string) error {
	if span, ok := w.spans[n]; ok {
		w.out.WriteString(w.source[span.Start:span.End])
		return nil
	}
	if n.Kind == yaml.ScalarNode {
		return w.scalar(n)
	}
	if hasSameSlots(old, n) {
		return w.fillSlots(old, n, margin)
	}
	return w.collection(old, n, margin)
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
func (w *jsonWriter) fillSlots(old, n *yaml.Node, margin string) error {
	copied := w.spans[old].Start
	for i, child := range n.Content {
		slot := w.spans[old.Content[i]]
		w.out.WriteString(w.source[copied:slot.Start])
		if err := w.write(old.Content[i], child, margin+w.step); err != nil {
			return err
		}
		copied = slot.End
	}
	w.out.WriteString(w.source[copied:w.spans[old].End])
	return nil
}

func (w *jsonWriter) collection(old, n *yaml.Node, margin string) error {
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
		if err := w.write(oldValue, value, margin+w.step); err != nil {
			return err
		}
	}
	if len(n.Content) > 0 {
		w.out.WriteString(w.eol + margin)
	}
	return w.out.WriteByte(brackets[1])
}

func (w *jsonWriter) key(key *yaml.Node) {
	if span, ok := w.spans[key]; ok {
		w.out.WriteString(w.source[span.Start:span.End])
	} else {
		w.quote(key.Value)
	}
	w.out.WriteByte(':')
	if w.eol != "" {
		w.out.WriteByte(' ')
	}
}

func (w *jsonWriter) scalar(n *yaml.Node) error {
	switch yamlnode.KubernetesTag(n) {
	case yaml.NodeTagNull:
		w.out.WriteString("null")
	case yaml.NodeTagBool:
		w.out.WriteString(strconv.FormatBool(yamlnode.IsTrue(n)))
	case yaml.NodeTagInt, yaml.NodeTagFloat:
		if w.number != nil {
			w.out.WriteString(w.number(n))
			return nil
		}
		text, err := jsonNumber(n)
		if err != nil {
			return err
		}
		w.out.WriteString(yamlnode.Number(text).Value)
	default:
		w.quote(n.Value)
	}
	return nil
}

func jsonNumber(n *yaml.Node) (string, error) {
	if json.Valid([]byte(n.Value)) {
		return n.Value, nil
	}
	if whole, ok := integer(n); ok {
		return whole.String(), nil
	}
	var float float64
	if n.Decode(&float) != nil || math.IsInf(float, 0) || math.IsNaN(float) {
		return "", fmt.Errorf("JSON has no number %s", n.Value)
	}
	return strconv.FormatFloat(float, 'g', -1, 64), nil
}

// quote writes a JSON string. It also escapes the characters that YAML forbids, since JSON in a stream is read as YAML.
func (w *jsonWriter) quote(text string) {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // Encoding a string cannot fail.
	for _, char := range strings.TrimSuffix(quoted.String(), "\n") {
		if needsEscape(char) {
			fmt.Fprintf(&w.out, `\u%04x`, char)
		} else {
			w.out.WriteRune(char)
		}
	}
}
