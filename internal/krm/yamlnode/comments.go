package yamlnode

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Comments counts how often each comment occurs. YAML libraries move comments from node to node, so only the count
// tells a new or a lost comment from one that has moved. The keys are Pieces.
type Comments map[string]int

// CountComments counts the comments of all the trees.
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
