package yamledit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

var (
	quoted    = yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle
	blockText = yaml.LiteralStyle | yaml.FoldedStyle
)

// Style is how a document is indented. The zero value is kubectl's.
type Style struct {
	// Indent is the number of spaces for a nested mapping. Zero means 2.
	Indent int
	// WideLists is set if a list's dashes are indented further than the list's key.
	WideLists bool
}

// StyleOf takes a parsed tree's Style from its first nested mapping and list.
func StyleOf(root *yaml.Node) Style {
	var style Style
	listSeen := false
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		for i, child := range n.Content {
			if listSeen && style.Indent != 0 {
				return
			}
			if n.Kind == yaml.MappingNode && i%2 == 1 && yamlnode.IsBlock(child) {
				keyColumn := n.Content[i-1].Column
				step := child.Content[0].Column - keyColumn
				if child.Kind == yaml.SequenceNode && !listSeen {
					listSeen = true
					style.WideLists = step > 2 && (child.Anchor != "" || child.Column > keyColumn)
				} else if child.Kind == yaml.MappingNode && style.Indent == 0 {
					style.Indent = min(max(step, 2), 8)
				}
			}
			walk(child)
		}
	}
	walk(root)
	return style
}

// Encode returns a tree as YAML. It avoids the library's known mistakes, but does not read the result back.
func Encode(n *yaml.Node, style Style) ([]byte, error) {
	var out bytes.Buffer
	// Allocate once: a buffer that doubles would waste as much memory as a very long value takes.
	out.Grow(textSize(n) * 9 / 8)
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(max(style.Indent, 2))
	if style.WideLists {
		encoder.DefaultSeqIndent()
	}
	if err := encoder.Encode(encodable(n, false)); err != nil {
		return nil, err
	}
	if err := encoder.Close(); err != nil {
		return nil, err
	}
	return unmask(out.Bytes())
}

func textSize(n *yaml.Node) int {
	size := len(n.Value)
	for _, child := range n.Content {
		size += textSize(child)
	}
	return size
}

// encodable returns a tree with the same data, without the forms that the encoder gets wrong. It copies only the nodes
// that it changes.
func encodable(n *yaml.Node, inFlow bool) *yaml.Node {
	if n.Anchor != "" {
		n = withCommentsInside(n)
	}
	fixed := *n
	fixed.HeadComment = mask(n.HeadComment, maskOptions{})
	fixed.LineComment = mask(n.LineComment, maskOptions{})
	fixed.FootComment = mask(n.FootComment, maskOptions{})
	switch n.Kind {
	case yaml.ScalarNode:
		fixScalar(&fixed, inFlow)
	case yaml.MappingNode, yaml.SequenceNode:
		fixCollection(&fixed, inFlow || n.Style&yaml.FlowStyle != 0)
	}
	sameComments := fixed.HeadComment == n.HeadComment && fixed.LineComment == n.LineComment &&
		fixed.FootComment == n.FootComment
	sameScalar := fixed.Style == n.Style && fixed.Tag == n.Tag && fixed.Value == n.Value
	if sameComments && sameScalar && slices.Equal(fixed.Content, n.Content) {
		return n
	}
	return new(fixed)
}

func fixCollection(n *yaml.Node, inFlow bool) {
	n.Content = slices.Clone(n.Content)
	for i, child := range n.Content {
		if n.Kind == yaml.SequenceNode {
			child = withCommentsInside(child)
		}
		n.Content[i] = encodable(child, inFlow)
		if n.Kind == yaml.MappingNode && i%2 == 1 {
			n.Content[i-1], n.Content[i] = placeLineComment(n.Content[i-1], n.Content[i])
		}
	}
}

// withCommentsInside moves a block's line and foot comments to its first and last entries. After an anchor or a dash
// the encoder has no place for them, and would write them into the next value.
func withCommentsInside(n *yaml.Node) *yaml.Node {
	if !yamlnode.IsBlock(n) || n.LineComment+n.FootComment == "" {
		return n
	}
	moved := *n
	moved.LineComment = ""
	moved.FootComment = ""
	moved.Content = slices.Clone(n.Content)

	first := *moved.Content[0]
	first.HeadComment = yamlnode.JoinComments(n.LineComment, first.HeadComment)
	moved.Content[0] = &first

	end := len(moved.Content) - 1
	if n.Kind == yaml.MappingNode {
		end-- // An entry's foot comment is on its key.
	}
	last := *moved.Content[end]
	last.FootComment = yamlnode.JoinComments(last.FootComment, n.FootComment)
	moved.Content[end] = &last
	return &moved
}

// fixScalar changes a scalar's style or masks its characters, in place, so that the encoder keeps its value.
func fixScalar(n *yaml.Node, inFlow bool) {
	var masked maskOptions
	body := strings.TrimRight(n.Value, "\n")
	switch {
	case yamlnode.IsMerge(n):
		n.Tag = "" // The encoder would write "!!merge <<".
	case inFlow && n.Value == "" && n.ShortTag() == yaml.NodeTagNull:
		n.Value = "null" // The encoder would write '', which is a string.
	case inFlow && !yamlnode.TypesOf(n).Agree():
		n.Tag = ""
		masked.colons = true
	case strings.HasPrefix(n.Value, "\ufeff"):
		return // After a BOM the encoder escapes every character, and would escape the masks too.
	case strings.ContainsFunc(n.Value, needsEscape):
		n.Style = n.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	case n.Style&blockText == 0 && !strings.Contains(n.Value, "\n"):
	case body == "" || strings.ContainsAny(body[:1], " \t\n") || strings.HasSuffix(n.Value, "\n\n"):
		// Use quotes: in some places the encoder writes the wrong indentation or chomping indicator for these.
		n.Style = n.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	case n.Style&yaml.FoldedStyle != 0 && strings.Contains(body, "\n"):
		n.Style = n.Style&yaml.TaggedStyle | yaml.LiteralStyle // The encoder would add lines to a folded block.
		masked.trailingSpaces = true
	default:
		masked.trailingSpaces = n.Style&quoted == 0
	}
	n.Value = mask(n.Value, masked)
}

// needsEscape reports whether YAML forbids a character, or whether it ends a line in YAML 1.1 but not in 1.2.
func needsEscape(char rune) bool {
	switch char {
	case '\n', '\t':
		return false
	case '\u2028', '\u2029', '\ufeff', '\ufffe', '\uffff':
		return true
	}
	return unicode.IsControl(char)
}

// placeLineComment moves an entry's line comment to where the encoder expects it: onto the key if the value is a block,
// and onto the value otherwise.
func placeLineComment(key, value *yaml.Node) (placedKey, placedValue *yaml.Node) {
	if !yamlnode.IsBlock(value) && key.LineComment == "" {
		return key, value
	}
	if yamlnode.IsBlock(value) && value.LineComment == "" && (key.LineComment == "" || value.Anchor == "") {
		return key, value
	}
	comment := strings.TrimSpace(key.LineComment + " " + value.LineComment)
	key = new(*key)
	value = new(*value)
	key.LineComment = ""
	value.LineComment = ""
	switch {
	case !yamlnode.IsBlock(value):
		value.LineComment = comment
	case value.Anchor == "":
		key.LineComment = comment
	default: // The encoder would write the anchor after a line comment, and so inside it.
		key.HeadComment = yamlnode.JoinComments(key.HeadComment, comment)
	}
	return key, value
}

// EncodeItem encodes a tree that goes into a ResourceList. Reading every item back, as Write does, would be slow.
// So it does that only if the encoder drops a comment, or may be confused by one in or around a flow collection.
func EncodeItem(n *yaml.Node) ([]byte, error) {
	if isSimple(n) {
		return encodeSimple(n), nil
	}
	n = withOneFoot(n)
	if !hasFlowComment(n, false) {
		encoded, err := Encode(n, Style{})
		if err != nil || hasComments(string(encoded), n) {
			return encoded, err
		}
	}
	text, err := Write(n, Style{}, "\n")
	return []byte(text), err
}

func hasFlowComment(n *yaml.Node, inFlow bool) bool {
	if inFlow && n.LineComment != "" {
		return true
	}
	inFlow = inFlow || n.Style&yaml.FlowStyle != 0
	if inFlow && (n.HeadComment != "" || n.FootComment != "") {
		return true
	}
	return slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return hasFlowComment(child, inFlow) })
}

// FromValue returns a Go value as a tree, by way of its json tags. Every reader takes its strings for strings.
func FromValue[T any](value T) (*yaml.Node, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	root, _, err := new(yamlnode.Parser).ParseJSON(string(text), 1)
	if err != nil {
		return nil, err
	}
	return Verbatim.Adopt(root), nil
}

// The encoder quotes or escapes some characters that need neither, such as emoji. So mask replaces each with maskRune
// and the character's code in hexadecimal, and unmask restores them in the encoder's output.
const (
	maskRune   = '\ue000'
	maskDigits = 6
)

// maskOptions name what to mask besides emoji.
type maskOptions struct {
	// trailingSpaces masks a space at the end of a line, which would turn a block scalar into a quoted string.
	trailingSpaces bool
	// colons masks each colon, so that 12:30 gets no quotes in a flow collection.
	colons bool
}

func mask(text string, options maskOptions) string {
	var out []byte
	copied := 0
	for i, char := range text {
		endsLine := i+1 == len(text) || text[i+1] == '\n'
		switch {
		case char > 0xffff || char == maskRune:
		case char == ' ' && endsLine && options.trailingSpaces:
		case char == ':' && options.colons:
		default:
			continue
		}
		out = append(out, text[copied:i]...)
		out = fmt.Appendf(out, "%c%0*x", maskRune, maskDigits, char)
		copied = i + utf8.RuneLen(char)
	}
	if copied == 0 {
		return text
	}
	return string(out) + text[copied:]
}

func unmask(text []byte) ([]byte, error) {
	var out []byte
	for {
		before, after, found := bytes.Cut(text, []byte(string(maskRune)))
		if !found && out == nil {
			return text, nil
		}
		out = append(out, before...)
		if !found {
			return out, nil
		}
		code, err := strconv.ParseInt(string(after[:min(len(after), maskDigits)]), 16, 32)
		if err != nil {
			return nil, fmt.Errorf("the YAML encoder changed a masked character: %w", err)
		}
		out = utf8.AppendRune(out, rune(code))
		text = after[maskDigits:]
	}
}
