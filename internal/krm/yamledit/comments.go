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
