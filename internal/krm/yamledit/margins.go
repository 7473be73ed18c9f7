package yamledit

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// Margins know the comments that can stray over the border between two items of a list.
// Nothing in YAML says whose such a comment is, so a parser may give it to the other item.
type Margins struct {
	// above are the comments that head an item, and others are all the rest.
	above  yamlnode.Comments
	others yamlnode.Comments
}

// MarginsOf takes the items that were sent.
func MarginsOf(items []*yaml.Node) Margins {
	m := Margins{above: yamlnode.Comments{}, others: yamlnode.CountComments(yamlnode.Sequence(items...))}
	for _, item := range items {
		for _, piece := range yamlnode.Pieces(commentsAbove(item)) {
			m.above[piece]++
			m.others[piece]--
		}
	}
	return m
}

func commentsAbove(item *yaml.Node) string {
	if len(item.Content) == 0 {
		return item.HeadComment
	}
	return yamlnode.JoinComments(item.HeadComment, item.Content[0].HeadComment)
}

// commentsBelow returns the comments after a tree's last value, with a blank line between those of different nodes.
func commentsBelow(n *yaml.Node) string {
	var below string
	if last := len(n.Content) - 1; last >= 0 {
		below = commentsBelow(n.Content[last])
		if n.Kind == yaml.MappingNode {
			below += "\n\n" + n.Content[last-1].FootComment
		}
	}
	return strings.TrimSpace(below + "\n\n" + n.FootComment)
}

// DropStrays removes from the top and the bottom of a returned item the comments that are
// another's. It changes the item. The source is the item that it continues, or nil.
func (m Margins) DropStrays(returned, source *yaml.Node) {
	if len(m.others) == 0 {
		return
	}
	own := yamlnode.Comments{}
	if source != nil {
		own = yamlnode.CountComments(source)
	}
	isFromAbove := func(piece string) bool { return m.others[piece] > 0 && own[piece] == 0 }
	isFromBelow := func(piece string) bool { return m.above[piece] > 0 && own[piece] == 0 }
	// A parser may put it as far down as the second key.
	for _, n := range append([]*yaml.Node{returned}, returned.Content[:min(len(returned.Content), 3)]...) {
		n.HeadComment = withoutLines(n.HeadComment, isFromAbove)
		n.FootComment = withoutLines(n.FootComment, isFromAbove)
	}
	dropBelow(returned, isFromBelow)
}

func dropBelow(n *yaml.Node, isStray func(piece string) bool) {
	n.FootComment = withoutLines(n.FootComment, isStray)
	for _, child := range n.Content[max(len(n.Content)-2, 0):] {
		dropBelow(child, isStray)
	}
}

func withoutLines(comment string, isStray func(piece string) bool) string {
	if !slices.ContainsFunc(yamlnode.Pieces(comment), isStray) {
		return comment
	}
	hasStray := func(line string) bool { return slices.ContainsFunc(yamlnode.Pieces(line), isStray) }
	return strings.Join(slices.DeleteFunc(commentLines(comment), hasStray), "\n")
}

// withOneFoot joins the paragraphs of comment below a tree. In a list, a parser gives all but the first to the next item.
func withOneFoot(n *yaml.Node) *yaml.Node {
	below := commentsBelow(n)
	if !strings.Contains(below, "\n\n") {
		return n
	}
	joined := withoutFoot(n)
	joined.FootComment = strings.Join(commentLines(below), "\n")
	return joined
}
