package yamlnode

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// ErrNotJSON means that a text does not begin with a JSON object. It may still be YAML.
var ErrNotJSON = errors.New("it is not a JSON object")

// ParseJSON reads the JSON object that begins a text. It returns the object in YAML's block style, and the length of
// its text. The YAML parser cannot be used, since it fails on surrogate pairs, long keys and tabs.
func (p *Parser) ParseJSON(text string, firstLine int) (root *yaml.Node, length int, err error) {
	if !strings.HasPrefix(strings.TrimLeft(text, jsonSpace), "{") {
		return nil, 0, ErrNotJSON
	}
	reader := newJSONReader(text)
	reader.line = firstLine
	root, err = reader.value(0)
	if err != nil {
		return nil, 0, err
	}
	return root, int(reader.decoder.InputOffset()), p.validate(root, 1)
}

// A Span is a part of a text, in bytes.
type Span struct{ Start, End int }

// JSONSpans returns where in a text each node is, for the tree that ParseJSON made of that text.
func JSONSpans(text string, root *yaml.Node) map[*yaml.Node]Span {
	reader := newJSONReader(text)
	spans := map[*yaml.Node]Span{}
	var visit func(*yaml.Node)
	visit = func(n *yaml.Node) {
		start := reader.nextOffset()
		_, _ = reader.decoder.Token() // The text has been parsed before, so this cannot fail.
		for _, child := range n.Content {
			visit(child)
		}
		if n.Kind != yaml.ScalarNode {
			_, _ = reader.decoder.Token()
		}
		spans[n] = Span{Start: start, End: int(reader.decoder.InputOffset())}
	}
	visit(root)
	return spans
}

const jsonSpace = " \t\r\n"

// A jsonReader builds a tree from JSON's tokens.
type jsonReader struct {
	text    string
	decoder *json.Decoder
	// line is the number of the line that contains the offset counted.
	line    int
	counted int
}

func newJSONReader(text string) *jsonReader {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	return &jsonReader{text: text, decoder: decoder}
}

// nextOffset returns the offset of the next token.
func (r *jsonReader) nextOffset() int {
	return len(r.text) - len(strings.TrimLeft(r.text[r.decoder.InputOffset():], jsonSpace+",:"))
}

func (r *jsonReader) value(level int) (*yaml.Node, error) {
	start := r.nextOffset()
	r.line += strings.Count(r.text[r.counted:start], "\n")
	r.counted = start
	if level > maxDepth+listDepth {
		return nil, &Error{Line: r.line, Problem: tooDeep}
	}
	token, err := r.decoder.Token()
	if err != nil {
		return nil, ErrNotJSON
	}
	n := tokenNode(token)
	n.Line = r.line
	if n.Kind == yaml.ScalarNode {
		return n, nil
	}
	for r.decoder.More() {
		child, err := r.value(level + 1)
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	if _, err := r.decoder.Token(); err != nil { // This is the closing bracket.
		return nil, ErrNotJSON
	}
	return n, nil
}

func tokenNode(token json.Token) *yaml.Node {
	switch token := token.(type) {
	case json.Delim:
		if token == '[' {
			return Sequence()
		}
		return Mapping()
	case string:
		return String(token)
	case json.Number:
		return Number(token.String())
	case bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagBool, Value: strconv.FormatBool(token)}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull, Value: "null"}
}
