package yamlnode

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// MaxNodes returns an upper bound on the keys and values in a YAML or JSON text, without parsing it.
//
// Every node but the first is introduced by one of a few indicator characters. MaxNodes counts those wherever
// they stand, in strings and comments too, so nothing in the text can make it count too few.
func MaxNodes(text string) int {
	nodes := 1 + strings.Count(text, "...") // A document may follow an end marker.
	for i := range len(text) {
		switch text[i] {
		case ':', '?', ',', '{': // These can add a key and a value.
			nodes += 2
		case '[', '#': // These can add an item, or a comment, which costs the parser as much.
			nodes++
		case '-': // This adds an item or a document, unless visible ASCII follows it.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				nodes++
			}
		}
	}
	return nodes
}

// CountNodes returns the number of keys and values in a tree. An alias counts as one.
func CountNodes(n *yaml.Node) int {
	nodes := 1
	for _, child := range n.Content {
		nodes += CountNodes(child)
	}
	return nodes
}
