package yamlnode

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Comments counts how often each comment occurs. YAML libraries move comments from node to node, so only the count
// tells a new or a lost comment from one that has moved. The keys are Pieces.
type Comments map[string]int

// CountComments counts the comments of all the trees.
func CountComments(trees ...*yaml.Node) Comments {
	counts := Comments{}
	counts.add(trees)
	return counts
}

func (c Comments) add(trees []*yaml.Node) {
	for _, n := range trees {
		if hasComment(n) {
			for _, piece := range Pieces(CommentsOn(n)) {
				c[piece]++
			}
		}
		c.add(n.Content)
	}
}

func hasComment(n *yaml.Node) bool {
	return n.HeadComment != "" || n.LineComment != "" || n.FootComment != ""
}

// Pieces splits a comment at each "#" and each line end, and trims the parts. A library can join two comments on one
// line, and this makes them comparable again.
func Pieces(comment string) (all []string) {
	for piece := range strings.FieldsFuncSeq(comment, func(c rune) bool { return c == '#' || c == '\n' }) {
		piece = strings.TrimSpace(piece)
		if piece != "" {
			all = append(all, piece)
		}
	}
	return all
}

// JoinComments puts comments on successive lines, and skips those that are empty.
func JoinComments(comments ...string) string {
	return strings.Join(slices.DeleteFunc(comments, func(comment string) bool { return comment == "" }), "\n")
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

// lineBreaks turns everything that the parser counts as the end of a line into a line feed.
var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// restoreComments fixes the comments that the parser has misplaced or dropped. It drops some of several paragraphs
// that follow a nested block, for example. The documents' line numbers must count from the start of the text.
func restoreComments(docs []*yaml.Node, text string) {
	hashes := strings.Count(text, "#")
	if hashes == 0 || len(docs) == 0 {
		return
	}
	lines := sync.OnceValue(func() []string { return strings.Split(lineBreaks.Replace(text), "\n") })
	moveAnchorComments(docs, lines)
	// Each "#" of the text is in a value or in a comment, unless a comment was dropped.
	eachText(docs, func(part string) { hashes -= strings.Count(part, "#") })
	if hashes == 0 {
		return
	}
	dropped := findDropped(lines())
	for i, doc := range docs {
		dropped = attach(doc.Content[0], dropped)
		for len(dropped) > 0 && (i == len(docs)-1 || dropped[0].line < docs[i+1].Line) {
			doc.FootComment = JoinComments(doc.FootComment, dropped[0].text)
			dropped = dropped[1:]
		}
	}
}

// eachText visits the values and the comments of all nodes.
func eachText(nodes []*yaml.Node, visit func(string)) {
	for _, n := range nodes {
		for _, part := range [...]string{n.Value, n.HeadComment, n.LineComment, n.FootComment} {
			if part != "" {
				visit(part)
			}
		}
		eachText(n.Content, visit)
	}
}

type droppedComment struct {
	line int
	text string
}

var numberedHash = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`#\d+\.`) })

// findDropped numbers each "#", parses the text again, and returns the comments whose numbers are in no node.
func findDropped(lines []string) []droppedComment {
	numbered := make([]string, len(lines))
	var candidates []droppedComment
	for i, line := range lines {
		parts := strings.Split(line, "#")
		at := len(parts[0])
		for j := 1; j < len(parts); j++ {
			candidates = append(candidates, droppedComment{line: i + 1, text: line[at:]})
			at += len("#") + len(parts[j])
			parts[j] = strconv.Itoa(len(candidates)-1) + "." + parts[j]
		}
		numbered[i] = strings.Join(parts, "#")
	}
	docs, err := decodeAll(strings.Join(numbered, "\n"))
	if err != nil { // Numbering its hash signs has made a key too long for YAML, so no comment can be restored.
		return nil
	}
	moveAnchorComments(docs, func() []string { return numbered })
	kept := map[string]bool{}
	eachText(docs, func(part string) {
		for _, hash := range numberedHash().FindAllString(part, -1) {
			kept[hash] = true
		}
	})
	var dropped []droppedComment
	for number, candidate := range candidates {
		if !kept["#"+strconv.Itoa(number)+"."] {
			dropped = append(dropped, candidate)
		}
	}
	// A comment runs to the end of its line, and so includes any later "#".
	return slices.CompactFunc(dropped, func(a, b droppedComment) bool { return a.line == b.line })
}

// attach puts each comment above the next key or item of a block, and returns those that come after the last.
func attach(n *yaml.Node, comments []droppedComment) []droppedComment {
	if !IsBlock(n) {
		return comments
	}
	for i, child := range n.Content {
		var above []string
		for len(comments) > 0 && comments[0].line < child.Line && (n.Kind == yaml.SequenceNode || i%2 == 0) {
			above = append(above, comments[0].text)
			comments = comments[1:]
		}
		if len(above) > 0 {
			child.HeadComment = JoinComments(append(above, child.HeadComment)...)
		}
		comments = attach(child, comments)
	}
	return comments
}

// moveAnchorComments gives a block the comment in "key: &anchor # comment".
// The parser gives that comment to the block's first scalar, or drops it.
func moveAnchorComments(nodes []*yaml.Node, lines func() []string) {
	for _, n := range nodes {
		if n.Anchor != "" && IsBlock(n) && n.Content[0].Line > n.Line && n.Line <= len(lines()) {
			_, rest, _ := strings.Cut(lines()[n.Line-1], "&"+n.Anchor)
			if comment := strings.TrimSpace(rest); strings.HasPrefix(comment, "#") {
				takeFromFirstScalar(n, comment)
				n.LineComment = comment
			}
		}
		moveAnchorComments(n.Content, lines)
	}
}

// takeFromFirstScalar removes a line comment from the first entry of a block, and reports whether it was there.
func takeFromFirstScalar(n *yaml.Node, comment string) bool {
	rest, ok := strings.CutPrefix(n.LineComment, comment)
	if ok && (rest == "" || rest[0] == ' ' || rest[0] == '\n') {
		n.LineComment = strings.TrimSpace(rest)
		return true
	}
	firstEntry := n.Content[:min(len(n.Content), 2)]
	return slices.ContainsFunc(firstEntry, func(child *yaml.Node) bool { return takeFromFirstScalar(child, comment) })
}
