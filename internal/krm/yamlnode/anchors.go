package yamlnode

import (
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Expand returns a tree without anchors, aliases or merge keys. The result shares with n every part that had none.
// The tree must come from a Parser, which limits how large the result can be.
func Expand(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return withCommentsOf(n, Expand(n.Alias))
	}
	return withAnchor(mapChildren(withoutMergeKeys(n), Expand), "")
}

// Detach returns a tree that is valid as a document of its own. It writes out each alias whose anchor is not in
// the tree, and keeps the others. It returns n itself if nothing has to change.
//
// If rename is not nil, it is called once for each anchor, and returns the anchor's new name.
func Detach(n *yaml.Node, rename func(anchor string) string) *yaml.Node {
	d := detacher{rename: rename}
	d.findAnchors(n)
	return d.visit(n)
}

type detacher struct {
	rename func(string) string
	// anchors maps each anchored node of the tree to its counterpart in the result, or to nil until it is visited.
	anchors map[*yaml.Node]*yaml.Node
}

func (d *detacher) findAnchors(n *yaml.Node) {
	if n.Anchor != "" {
		if d.anchors == nil {
			d.anchors = map[*yaml.Node]*yaml.Node{}
		}
		d.anchors[n] = nil
	}
	for _, child := range n.Content {
		d.findAnchors(child)
	}
}

func (d *detacher) visit(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return d.visitAlias(n)
	}
	// An anchored node can stand twice in a tree whose merge keys were written out.
	if anchored := d.anchors[n]; anchored != nil {
		return &yaml.Node{Kind: yaml.AliasNode, Value: anchored.Anchor, Alias: anchored}
	}
	result := d.visitChildren(n)
	if _, isInTree := d.anchors[n]; !isInTree {
		return withAnchor(result, "")
	}
	if d.rename != nil {
		result = withAnchor(result, d.rename(n.Anchor))
	}
	d.anchors[n] = result
	return result
}

func (d *detacher) visitAlias(alias *yaml.Node) *yaml.Node {
	anchored := d.anchors[alias.Alias]
	if anchored == nil {
		return withCommentsOf(alias, withAnchor(d.visitChildren(alias.Alias), ""))
	}
	if anchored == alias.Alias {
		return alias
	}
	moved := *alias
	moved.Value = anchored.Anchor
	moved.Alias = anchored
	return &moved
}

func (d *detacher) visitChildren(n *yaml.Node) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if IsMerge(n.Content[i]) && d.mergesFromOutside(n.Content[i+1]) {
			return mapChildren(withoutMergeKeys(n), d.visit)
		}
	}
	return mapChildren(n, d.visit)
}

// mergesFromOutside reports whether a merge key's value, or an item of it, is an alias whose anchor is not in the tree.
func (d *detacher) mergesFromOutside(value *yaml.Node) bool {
	if value.Kind == yaml.SequenceNode {
		return slices.ContainsFunc(value.Content, d.mergesFromOutside)
	}
	_, isInTree := d.anchors[value.Alias]
	return value.Kind == yaml.AliasNode && !isInTree
}

// mapChildren returns n with each child replaced by what change returns. It copies n only if a child differs.
func mapChildren(n *yaml.Node, change func(*yaml.Node) *yaml.Node) *yaml.Node {
	result := n
	for i, child := range n.Content {
		changed := change(child)
		if changed == child {
			continue
		}
		if result == n {
			result = new(*n)
			result.Content = slices.Clone(n.Content)
		}
		result.Content[i] = changed
	}
	return result
}

func withAnchor(n *yaml.Node, anchor string) *yaml.Node {
	if n.Anchor == anchor {
		return n
	}
	changed := *n
	changed.Anchor = anchor
	return &changed
}

// withoutMergeKeys replaces a mapping's merge keys with the entries that they bring.
// The comments of those keys go above the mapping's first entry.
func withoutMergeKeys(n *yaml.Node) *yaml.Node {
	if n.Kind != yaml.MappingNode || !slices.ContainsFunc(n.Content, IsMerge) {
		return n
	}
	flat := *n
	flat.Content = slices.Clone(Entries(n))
	var comments string
	for pair := range slices.Chunk(n.Content, 2) {
		if IsMerge(pair[0]) {
			comments = JoinComments(comments, CommentsOn(pair...))
		}
	}
	if comments != "" && len(flat.Content) > 0 {
		flat.Content[0] = new(*flat.Content[0])
		flat.Content[0].HeadComment = JoinComments(comments, flat.Content[0].HeadComment)
	}
	return &flat
}

// withCommentsOf returns the value that an alias stands for, with the alias's own comments if it has any.
func withCommentsOf(alias, value *yaml.Node) *yaml.Node {
	if !hasComment(alias) {
		return value
	}
	commented := *value
	commented.HeadComment = alias.HeadComment
	commented.LineComment = alias.LineComment
	commented.FootComment = alias.FootComment
	return &commented
}
