package yamledit

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// commentLines returns a comment's lines, trimmed and without the blank ones.
func commentLines(comment string) (lines []string) {
	for line := range strings.Lines(comment) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// adoptComments returns n with the comments that the function added to next, its counterpart in the later tree.
func (m *merger) adoptComments(n, next *yaml.Node) *yaml.Node {
	if next.HeadComment == "" && next.LineComment == "" && next.FootComment == "" {
		return n
	}
	// A comment is new if the earlier tree lacks it, or if its node was removed. A further copy of a known comment
	// counts only beside a scalar, where setters put them. Elsewhere it comes from an alias that was written out.
	added := func(own, theirs string, mayRepeat bool) []string {
		known := yamlnode.Pieces(own)
		isNew := func(piece string) bool {
			isRepeat := m.has[piece] > m.had[piece] && !slices.Contains(known, piece)
			if m.orphans[piece] > 0 && !slices.Contains(known, piece) {
				m.orphans[piece]--
				return true
			}
			return m.had[piece] == 0 || (mayRepeat && isRepeat)
		}
		isOld := func(line string) bool { return !slices.ContainsFunc(yamlnode.Pieces(line), isNew) }
		return slices.DeleteFunc(commentLines(theirs), isOld)
	}
	head := added(n.HeadComment, next.HeadComment, false)
	foot := added(n.FootComment, next.FootComment, false)
	line := added(n.LineComment, next.LineComment, n.Kind == yaml.ScalarNode)
	if len(head)+len(line)+len(foot) == 0 {
		return n
	}
	changed := *n
	changed.HeadComment = yamlnode.JoinComments(n.HeadComment, strings.Join(head, "\n"))
	changed.FootComment = yamlnode.JoinComments(n.FootComment, strings.Join(foot, "\n"))
	if len(line) > 0 {
		changed.LineComment = next.LineComment
	}
	return &changed
}

// Root returns a document's top node. It moves the document's own comments onto that node, so that they stay with the
// resource when it becomes an item of a list.
func Root(doc *yaml.Node) *yaml.Node {
	root := doc.Content[0]
	if doc.HeadComment != "" {
		root.HeadComment = yamlnode.JoinComments(doc.HeadComment, root.HeadComment)
	}
	root.FootComment = yamlnode.JoinComments(root.FootComment, doc.FootComment)
	doc.HeadComment = ""
	doc.FootComment = ""
	return root
}

// Margins recognise comments that have strayed from one item of a list to its neighbour. YAML does not say which item a
// comment between two belongs to, so a function's parser may attach it to the other one.
type Margins struct {
	// above counts the comments at the top of an item, and others counts all the rest.
	above  yamlnode.Comments
	others yamlnode.Comments
}

// MarginsOf returns the Margins of the items that were sent to a function.
func MarginsOf(items []*yaml.Node) Margins {
	m := Margins{above: yamlnode.Comments{}, others: yamlnode.CountComments(items...)}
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

// DropStrays removes other items' comments from the top and the bottom of a returned item, in place. The source is the
// item as it was sent, or nil for a new one.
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
	// A parser may attach the previous item's comment to any node up to the second key.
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

// withOneFoot joins the paragraphs of comment below a tree into one. In a list, a parser would attach all but the first
// paragraph to the next item.
func withOneFoot(n *yaml.Node) *yaml.Node {
	below := commentsBelow(n)
	if !strings.Contains(below, "\n\n") {
		return n
	}
	joined := withoutFoot(n)
	joined.FootComment = strings.Join(commentLines(below), "\n")
	return joined
}
