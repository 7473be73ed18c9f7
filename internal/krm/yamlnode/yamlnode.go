// Package yamlnode parses YAML and JSON into trees of yaml.Node, and looks values up in them.
//
// A Parser adds to the YAML library what untrusted files need: limits on nesting and aliases, errors with the right
// line, and the comments that the library drops. Get, Text and Entries see through aliases and merge keys. TypesOf says
// how YAML 1.1 and 1.2 readers each take a scalar, and a Decoder reads a tree into a Go type.
//
// A parsed tree is never changed. Set, Expand and Detach copy only the nodes that they change, so comparing two
// pointers tells whether a subtree has changed.
package yamlnode

import (
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Mapping returns a mapping of alternating keys and values.
func Mapping(content ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Tag: yaml.NodeTagMap, Content: content}
}

// Sequence returns a list of the items.
func Sequence(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Tag: yaml.NodeTagSeq, Content: items}
}

// Target returns the node that an alias refers to, and any other node as it is.
func Target(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether a value is absent or null.
func IsNull(n *yaml.Node) bool {
	n = Target(n)
	return n == nil || (n.Kind == yaml.ScalarNode && n.ShortTag() == yaml.NodeTagNull)
}

// IsBlock reports whether a node is a mapping or a list that is written in block style, with one entry to a line.
func IsBlock(n *yaml.Node) bool { return len(n.Content) > 0 && n.Style&yaml.FlowStyle == 0 }

// IsMerge reports whether a key is "<<".
func IsMerge(key *yaml.Node) bool { return key.Kind == yaml.ScalarNode && key.Tag == mergeTag }

// Entries returns a mapping's alternating keys and values, with merge keys
// replaced by what they bring. It is nil for anything but a mapping.
func Entries(n *yaml.Node) []*yaml.Node {
	n = Target(n)
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	if !slices.ContainsFunc(n.Content, IsMerge) {
		return n.Content
	}
	taken := map[string]bool{}
	for i := 0; i < len(n.Content); i += 2 {
		taken[Target(n.Content[i]).Value] = true
	}
	var entries []*yaml.Node
	for i := 0; i < len(n.Content); i += 2 {
		if !IsMerge(n.Content[i]) {
			entries = append(entries, n.Content[i], n.Content[i+1])
			continue
		}
		for _, source := range mergeSources(n.Content[i+1]) {
			for pair := range slices.Chunk(Entries(source), 2) {
				if key := Target(pair[0]).Value; !taken[key] {
					taken[key] = true
					entries = append(entries, pair...)
				}
			}
		}
	}
	return entries
}

// mergeSources returns the mappings that a merge key's value names: one, or a list of them.
func mergeSources(value *yaml.Node) []*yaml.Node {
	value = Target(value)
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}

// Get returns the value at a path of keys, or nil.
func Get(n *yaml.Node, path ...string) *yaml.Node {
	for _, key := range path {
		entries := Entries(n)
		n = nil
		for i := 0; i < len(entries); i += 2 {
			if Target(entries[i]).Value == key {
				n = Target(entries[i+1])
				break
			}
		}
	}
	return n
}

// Text returns the scalar at a path of keys, or "".
func Text(n *yaml.Node, path ...string) string {
	n = Get(n, path...)
	if IsNull(n) {
		return ""
	}
	return n.Value
}

// CopyMapping returns a copy of a mapping whose entries can be changed. It has no anchor and no merge keys.
// For anything else, such as null, it returns an empty mapping with that node's comments.
func CopyMapping(n *yaml.Node) *yaml.Node {
	if n == nil {
		return Mapping()
	}
	if Target(n).Kind != yaml.MappingNode {
		return withCommentsOf(n, Mapping())
	}
	mapping := *withCommentsOf(n, withoutMergeKeys(Target(n)))
	mapping.Anchor = ""
	mapping.Content = slices.Clone(mapping.Content)
	return &mapping
}

// Set returns a copy of a mapping with a value at a path of keys, or without that key if the value is nil. It copies
// only the mappings along the path, and creates those that are missing.
func Set(n, value *yaml.Node, keys ...string) *yaml.Node {
	if len(keys) == 0 {
		return value
	}
	changed := CopyMapping(n)
	for i := 0; i < len(changed.Content); i += 2 {
		if Target(changed.Content[i]).Value != keys[0] {
			continue
		}
		changed.Content[i+1] = Set(changed.Content[i+1], value, keys[1:]...)
		if changed.Content[i+1] == nil {
			changed.Content = slices.Delete(changed.Content, i, i+2)
		}
		return changed
	}
	if value != nil {
		changed.Content = append(changed.Content, String(keys[0]), Set(nil, value, keys[1:]...))
	}
	return changed
}
