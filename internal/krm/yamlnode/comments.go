package yamlnode

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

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
