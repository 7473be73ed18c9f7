package yamledit

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Source is the text of one document, and the tree that was parsed from it.
type Source struct {
	Text string
	// FirstLine is the line number that the tree's nodes have for the first line of Text.
	FirstLine int
	Root      *yaml.Node
	// EOL is the line end for new lines.
	EOL string
}

// Rewrite returns the text for merged, which Merge made from the source's Root. It edits the source's lines, and falls
// back on Write if the result does not read back as merged.
func (s Source) Rewrite(merged *yaml.Node) (string, error) {
	style := StyleOf(s.Root)
	text, ok := s.splice(merged, style, nil)
	// The text may already have a comment that is new to its node, so only those that it lacks are added.
	if missing := missingComments(text, yamlnode.CountComments(merged)); ok && len(missing) > 0 {
		text, ok = s.splice(merged, style, missing)
		ok = ok && hasComments(text, merged)
	}
	if ok && Says(text, merged) {
		return text, nil
	}
	return Write(merged, style, s.EOL)
}

func (s Source) splice(merged *yaml.Node, style Style, missing yamlnode.Comments) (string, bool) {
	// The parser counts these as line ends too, so its line numbers would not be the splicer's.
	if strings.ContainsAny(strings.ReplaceAll(s.Text, "\r\n", ""), "\r\u0085\u2028\u2029") {
		return "", false
	}
	lines := slices.Collect(strings.Lines(s.Text))
	sp := splicer{lines: lines, first: s.FirstLine, eol: s.EOL, style: style, missing: missing}
	return sp.document(s.Root, merged)
}

// Write encodes a tree that has no text to start from, and checks that the result reads back as the tree. If it does
// not, Write tries again with the aliases expanded and all comments at the top.
func Write(root *yaml.Node, style Style, eol string) (string, error) {
	text, ok := encodeChecked(root, style)
	if !ok {
		text, ok = encodeChecked(hoistComments(yamlnode.Expand(root)), style)
	}
	if !ok {
		return "", errors.New("it cannot be written as YAML without changing its data")
	}
	return strings.ReplaceAll(text, "\n", eol), nil
}

func encodeChecked(root *yaml.Node, style Style) (string, bool) {
	encoded, err := Encode(root, style)
	text := string(encoded)
	return text, err == nil && Says(text, root) && hasComments(text, root)
}

// Says reports whether a YAML text is one document with a tree's data.
func Says(text string, want *yaml.Node) bool {
	docs, err := new(yamlnode.Parser).Parse(strings.ReplaceAll(text, "\r\n", "\n"), 1)
	return err == nil && len(docs) == 1 && Verbatim.Equal(want, docs[0].Content[0])
}

// missingComments returns how many times each of the wanted comments would have to be added to a text.
func missingComments(text string, want yamlnode.Comments) yamlnode.Comments {
	if len(want) == 0 {
		return nil
	}
	missing := maps.Clone(want)
	for line := range strings.Lines(text) {
		_, comment, _ := strings.Cut(line, "#")
		for _, piece := range yamlnode.Pieces(comment) {
			missing[piece]--
		}
	}
	maps.DeleteFunc(missing, func(_ string, count int) bool { return count <= 0 })
	return missing
}

// hasComments reports whether a text has each of a tree's comments at least once.
func hasComments(text string, want *yaml.Node) bool {
	all := yamlnode.CountComments(want)
	for piece, count := range missingComments(text, all) {
		if count == all[piece] {
			return false
		}
	}
	return true
}

// hoistComments moves all comments to the top, where they cannot confuse the encoder.
func hoistComments(root *yaml.Node) *yaml.Node {
	var all []string
	var strip func(*yaml.Node) *yaml.Node
	strip = func(n *yaml.Node) *yaml.Node {
		all = append(all, commentLines(n.HeadComment+"\n"+n.LineComment+"\n"+n.FootComment)...)
		bare := &yaml.Node{Kind: n.Kind, Style: n.Style, Tag: n.Tag, Value: n.Value}
		for _, child := range n.Content {
			bare.Content = append(bare.Content, strip(child))
		}
		return bare
	}
	bare := strip(root)
	bare.HeadComment = strings.Join(all, "\n")
	return bare
}
