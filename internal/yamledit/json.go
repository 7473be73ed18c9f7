package yamledit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/yamlnode"
)

// WriteJSON writes a tree that has no text to start from.
func WriteJSON(root *yaml.Node, eol string) (string, error) {
	w := jsonWriter{step: "  ", eol: eol}
	err := w.write(yamlnode.Expand(root), "")
	return w.out.String(), err
}

// RewriteJSON is Rewrite for a source whose text is one JSON object. What did
// not change keeps its text, and the rest follows the source's indentation.
func (s Source) RewriteJSON(merged *yaml.Node) (string, error) {
	spans, err := yamlnode.JSONSpans(s.Text, s.Root)
	if err != nil {
		return "", err
	}
	w := jsonWriter{spans: spans}
	if _, second, ok := strings.Cut(s.Text, "\n"); ok {
		w.step = second[:len(second)-len(strings.TrimLeft(second, " \t"))]
		w.eol = s.EOL
	}
	err = w.write(yamlnode.Expand(merged), "")
	return w.out.String(), err
}

type jsonWriter struct {
	out   strings.Builder
	spans map[*yaml.Node]string
	// step and eol are empty for JSON on one line.
	step string
	eol  string
}

func (w *jsonWriter) write(n *yaml.Node, margin string) error {
	if text, ok := w.spans[n]; ok {
		w.out.WriteString(text)
		return nil
	}
	if n.Kind == yaml.ScalarNode {
		return w.scalar(n)
	}
	brackets := "[]"
	if n.Kind == yaml.MappingNode {
		brackets = "{}"
	}
	w.out.WriteByte(brackets[0])
	separator := ""
	for key, value := range pairs(n) {
		w.out.WriteString(separator + w.eol + margin + w.step)
		separator = ","
		if key != nil {
			w.key(key)
		}
		if err := w.write(value, margin+w.step); err != nil {
			return err
		}
	}
	if len(n.Content) > 0 {
		w.out.WriteString(w.eol + margin)
	}
	return w.out.WriteByte(brackets[1])
}

func (w *jsonWriter) key(key *yaml.Node) {
	if text, ok := w.spans[key]; ok {
		w.out.WriteString(text)
	} else {
		w.quote(key.Value)
	}
	w.out.WriteByte(':')
	if w.eol != "" {
		w.out.WriteByte(' ')
	}
}

func (w *jsonWriter) scalar(n *yaml.Node) error {
	switch n.ShortTag() {
	case yaml.NodeTagNull:
		w.out.WriteString("null")
	case yaml.NodeTagBool:
		w.out.WriteString(strconv.FormatBool(isTrue(n)))
	case yaml.NodeTagInt, yaml.NodeTagFloat:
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

// quote also escapes what JSON allows and YAML does not, since JSON in a stream is read as YAML.
func (w *jsonWriter) quote(text string) {
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	for _, char := range strings.TrimSuffix(quoted.String(), "\n") {
		if needsEscape(char) {
			fmt.Fprintf(&w.out, `\u%04x`, char)
		} else {
			w.out.WriteRune(char)
		}
	}
}
