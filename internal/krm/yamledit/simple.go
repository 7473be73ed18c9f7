package yamledit

import (
	"bytes"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// Most manifests are plain block YAML in ASCII. This file writes those byte for byte as Encode does, several times as
// fast, since every step of a pipeline encodes every resource. Anything else is left to the library.

// encodeSimple encodes a tree for which isSimple holds.
func encodeSimple(root *yaml.Node) []byte {
	var out bytes.Buffer
	if root.HeadComment != "" {
		out.WriteString(root.HeadComment + "\n")
	}
	writeSimple(&out, root, "\n")
	out.WriteByte('\n')
	return out.Bytes()
}

// isSimple reports whether a tree has only block collections, empty ones, and scalars of one line that need no escapes.
// Comments may stand above an entry, and beside a scalar value.
func isSimple(n *yaml.Node) bool {
	switch {
	case n.Anchor != "" || n.FootComment != "" || !isSimpleComment(n.HeadComment):
		return false
	case n.Kind == yaml.ScalarNode:
		return isSimpleScalar(n) && isSimpleComment(n.LineComment) && !strings.Contains(n.LineComment, "\n")
	case n.Kind == yaml.AliasNode || n.LineComment != "":
		return false
	}
	for key, value := range pairs(n) {
		// The library writes a longer key after a "?".
		if key != nil && (len(key.Value) > 128 || key.LineComment+value.HeadComment != "" || !isSimple(key)) {
			return false
		}
		if !isSimple(value) {
			return false
		}
	}
	return n.Style == 0 || (n.Style == yaml.FlowStyle && len(n.Content) == 0)
}

func isSimpleScalar(n *yaml.Node) bool {
	text := n.Value
	switch {
	case strings.ContainsFunc(text, isUnprintable):
		return false
	case n.Style == yaml.SingleQuotedStyle || n.Style == yaml.DoubleQuotedStyle:
		return n.Tag == yaml.NodeTagString && !strings.ContainsAny(text, `'"\`)
	case n.Style != 0 || text == "" || strings.HasSuffix(text, " "):
		return false
	}
	// Take no chances with an indicator at the start, except for the dash of a flag or a number.
	isFlag := len(text) > 2 && text[0] == '-' && text[1] != ' ' && text[2] != '-'
	hasSyntax := strings.Contains(text+" ", ": ") || strings.Contains(text, " #")
	if hasSyntax || (strings.ContainsAny(text[:1], " -?:#,[]{}&*!|>'\"%@`.") && !isFlag) {
		return false
	}
	return n.Tag == (&yaml.Node{Kind: yaml.ScalarNode, Value: text}).ShortTag()
}

func isSimpleComment(comment string) bool {
	for line := range strings.SplitSeq(comment, "\n") {
		if !strings.HasPrefix(line, "#") || strings.ContainsFunc(line, isUnprintable) {
			return comment == ""
		}
	}
	return true
}

func isUnprintable(char rune) bool { return char < ' ' || char > '~' }

// writeSimple writes a node for which isSimple holds, without its head comment and its last line end. The first line
// is already indented, and newline is the line end and the margin before each further line.
func writeSimple(out *bytes.Buffer, n *yaml.Node, newline string) {
	switch {
	case yamlnode.IsBlock(n):
		writeSimpleBlock(out, n, newline)
	case n.Kind == yaml.MappingNode:
		out.WriteString("{}")
	case n.Kind == yaml.SequenceNode:
		out.WriteString("[]")
	case n.Style == yaml.SingleQuotedStyle:
		out.WriteString("'" + n.Value + "'")
	case n.Style == yaml.DoubleQuotedStyle:
		out.WriteString(`"` + n.Value + `"`)
	default:
		out.WriteString(n.Value)
	}
	if n.LineComment != "" {
		out.WriteString(" " + n.LineComment)
	}
}

func writeSimpleBlock(out *bytes.Buffer, n *yaml.Node, newline string) {
	separator := ""
	for key, value := range pairs(n) {
		out.WriteString(separator)
		separator = newline
		if comment := leader(key, value).HeadComment; comment != "" {
			out.WriteString(strings.ReplaceAll(comment+"\n", "\n", newline))
		}
		inner := newline + "  "
		opening := ": "
		switch {
		case key == nil:
			opening = "- "
		case yamlnode.IsBlock(value) && value.Kind == yaml.SequenceNode:
			inner = newline
			opening = ":" + inner
		case yamlnode.IsBlock(value):
			opening = ":" + inner
		}
		if key != nil {
			writeSimple(out, key, "")
		}
		out.WriteString(opening)
		writeSimple(out, value, inner)
	}
}
