package yamlnode

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// lineBreaks are what the parser counts as the end of a line, beside a line feed.
var lineBreaks = []string{"\r\n", "\r", "\u0085", "\u2028", "\u2029"}

// Comments counts the pieces of a tree's comments. Libraries move comments from
// node to node, so only the count tells a new or a lost one from one that drifted.
type Comments map[string]int

// CountComments counts those of all the trees.
func CountComments(trees ...*yaml.Node) Comments {
	counts := Comments{}
	var walk func(*yaml.Node)
	walk = func(n *yaml.Node) {
		for _, comment := range [...]string{n.HeadComment, n.LineComment, n.FootComment} {
			for _, piece := range Pieces(comment) {
				counts[piece]++
			}
		}
		for _, child := range n.Content {
			walk(child)
		}
	}
	for _, tree := range trees {
		walk(tree)
	}
	return counts
}

// Pieces cuts a comment at each "#", since two comments can end up on one line.
func Pieces(comment string) (all []string) {
	for piece := range strings.FieldsFuncSeq(comment, func(c rune) bool { return c == '#' || c == '\n' }) {
		piece = strings.TrimSpace(piece)
		if piece != "" {
			all = append(all, piece)
		}
	}
	return all
}

// JoinComments puts comments below one another.
func JoinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(comments, func(comment string) bool { return comment == "" }), "\n")
}

// restoreComments gives each key and item the comments above it that the parser has dropped,
// as it does with some of several paragraphs that follow a nested block.
func restoreComments(docs []*yaml.Node, text string, firstLine int) {
	if !strings.Contains(text, "#") {
		return
	}
	for _, lineBreak := range lineBreaks {
		text = strings.ReplaceAll(text, lineBreak, "\n")
	}
	r := restorer{lines: strings.Split(text, "\n"), firstLine: firstLine, kept: CountComments(docs...)}
	for _, doc := range docs {
		r.visit(doc)
	}
}

type restorer struct {
	lines     []string
	firstLine int
	// kept counts the trees' comments that have not yet been matched with a line.
	kept Comments
}

func (r restorer) visit(n *yaml.Node) {
	if n.Style&yaml.FlowStyle != 0 {
		return
	}
	for i, child := range n.Content {
		if i > 0 && (n.Kind == yaml.SequenceNode || i%2 == 0) {
			r.restoreBetween(n.Content[i-1], child)
		}
		r.visit(child)
	}
}

func (r restorer) restoreBetween(previous, next *yaml.Node) {
	for len(previous.Content) > 0 {
		previous = previous.Content[len(previous.Content)-1]
	}
	value := strings.TrimSpace(previous.Value)
	var dropped []string
	for i := min(next.Line-r.firstLine, len(r.lines)) - 1; i > previous.Line-r.firstLine; i-- {
		line := strings.TrimSpace(r.lines[i])
		if line == "" {
			continue
		}
		if line[0] != '#' || isLastLineOf(value, line) {
			break
		}
		if !r.match(line) {
			dropped = append(dropped, line)
		}
	}
	if len(dropped) > 0 {
		slices.Reverse(dropped)
		next.HeadComment = JoinComments(append(dropped, next.HeadComment)...)
	}
}

// match reports whether the trees have a line's comment, and then counts it off.
func (r restorer) match(line string) bool {
	pieces := Pieces(line)
	if slices.ContainsFunc(pieces, func(piece string) bool { return r.kept[piece] == 0 }) {
		return false
	}
	for _, piece := range pieces {
		r.kept[piece]--
	}
	return true
}

// isLastLineOf reports whether what looks like a comment ends a string. It is compared up to its first quote or escape.
func isLastLineOf(value, line string) bool {
	tail := value[max(0, len(value)-2*len(line)):] // an escape can stand for more bytes than it has
	if end := strings.IndexAny(line, `"'\`); end >= 0 {
		line = line[:end]
	}
	return strings.Contains(tail, strings.TrimSpace(line))
}

// CommentsOn returns the comments of the nodes themselves, without those of their children. A node may be nil.
func CommentsOn(nodes ...*yaml.Node) string {
	var comments string
	for _, n := range nodes {
		if n != nil {
			comments = JoinComments(comments, n.HeadComment, n.LineComment, n.FootComment)
		}
	}
	return comments
}
