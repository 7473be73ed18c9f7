package yamledit

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// Merge returns after's data in before's form, or before itself if nothing changed. A comment that only after has
// counts as a change. In the result, a node that stems from before keeps its line and column, and a new node has none.
func (f Fidelity) Merge(before, after *yaml.Node) *yaml.Node {
	return f.MergeAligned(before, after, nil)
}

// An Alignment pairs list items for MergeAligned. For a list of the later tree, it gives each item's counterpart in the
// earlier tree, or nil for a new item.
type Alignment map[*yaml.Node][]*yaml.Node

// MergeAligned is Merge for a caller that knows how some lists' items pair up.
// Those lists must hold no anchors or aliases.
func (f Fidelity) MergeAligned(before, after *yaml.Node, known Alignment) *yaml.Node {
	if before == after {
		return before
	}
	after = yamlnode.Expand(after)
	m := f.newMerger(after)
	m.known = known
	m.had = yamlnode.CountComments(yamlnode.Expand(before))
	m.has = yamlnode.CountComments(after)
	merged := m.merge(before, after)
	if merged == before {
		return before
	}
	// If the function's output still has a removed entry's comment, merge again, and keep the comment at its place in
	// that output.
	m.orphans = m.findOrphans(merged)
	if len(m.orphans) > 0 {
		m.anchors = nil
		m.carried = nil
		merged = m.merge(before, after)
	}
	m.dropRepeatedComments(merged)
	return merged
}

// Adopt prepares a tree that has no earlier version for writing. It expands the aliases, which may point outside the
// tree, and turns JSON into block style.
func (f Fidelity) Adopt(n *yaml.Node) *yaml.Node {
	n = yamlnode.Expand(n)
	return f.newMerger(n).fresh(n)
}

type merger struct {
	fidelity Fidelity
	known    Alignment
	// had and has are the comments of the earlier and of the later tree.
	had yamlnode.Comments
	has yamlnode.Comments
	// orphans are the comments of both trees that have lost their node in the earlier one.
	orphans yamlnode.Comments
	// toBlock is set if the later tree is all in flow style, as JSON is. New nodes then get block style.
	toBlock bool
	// anchors maps each anchored node that has been merged so far to its result.
	anchors map[*yaml.Node]*yaml.Node
	// carried points to the comments of new nodes.
	carried []*string
}

func (f Fidelity) newMerger(after *yaml.Node) *merger {
	return &merger{fidelity: f, toBlock: after.Style&yaml.FlowStyle != 0}
}

func (m *merger) findOrphans(merged *yaml.Node) yamlnode.Comments {
	if len(m.had) == 0 || len(m.has) == 0 {
		return nil
	}
	orphans := yamlnode.Comments{}
	now := yamlnode.CountComments(yamlnode.Expand(merged))
	for piece, had := range m.had {
		if lost := min(had, m.has[piece]) - now[piece]; lost > 0 {
			orphans[piece] = lost
		}
	}
	return orphans
}

// dropRepeatedComments removes a comment from a new node if a library only moved it there, and the merged tree still
// has it in its old place.
func (m *merger) dropRepeatedComments(merged *yaml.Node) {
	if len(m.carried) == 0 {
		return
	}
	now := yamlnode.CountComments(yamlnode.Expand(merged))
	isNeeded := func(piece string) bool { return now[piece] <= max(m.had[piece], m.has[piece]) }
	for _, comment := range m.carried {
		own := yamlnode.Pieces(*comment)
		if slices.ContainsFunc(own, isNeeded) {
			continue
		}
		for _, piece := range own {
			now[piece]--
		}
		*comment = ""
	}
}

// merge returns next's data in old's form, or old itself if they are the same.
func (m *merger) merge(old, next *yaml.Node) *yaml.Node {
	result := old
	switch {
	case old.Kind == yaml.AliasNode:
		result = m.follow(old)
		if result == nil || !m.fidelity.Equal(result, next) {
			result = m.replace(old, next)
		}
	case old.Kind != next.Kind:
		result = m.replace(old, next)
	case old.Kind == yaml.ScalarNode && !m.fidelity.sameScalar(old, next):
		result = m.replace(old, next)
		if keepsStyle(old, result) {
			result.Style = old.Style &^ yaml.TaggedStyle
		}
	case old.Kind == yaml.MappingNode:
		result = withContent(old, m.mapping(old, next))
	case old.Kind == yaml.SequenceNode:
		result = withContent(old, m.sequence(old, next))
	}
	result = m.adoptComments(result, next)
	if old.Anchor != "" {
		if m.anchors == nil {
			m.anchors = map[*yaml.Node]*yaml.Node{}
		}
		m.anchors[old] = result
	}
	return result
}

// keepsStyle reports whether a changed string is written in the old value's quotes or block style.
func keepsStyle(old, next *yaml.Node) bool {
	if next.ShortTag() != yaml.NodeTagString || !yamlnode.TypesOf(next).IsString() {
		return false
	}
	if old.Style&blockText != 0 {
		return true
	}
	gainsLines := strings.Contains(next.Value, "\n") && !strings.Contains(old.Value, "\n")
	return old.Style&quoted != 0 && !gainsLines
}

// follow returns an alias that points to its anchor's new value, or nil if the anchor is gone.
func (m *merger) follow(alias *yaml.Node) *yaml.Node {
	switch target := m.anchors[alias.Alias]; target {
	case nil:
		return nil
	case alias.Alias:
		return alias
	default:
		moved := *alias
		moved.Alias = target
		return &moved
	}
}

// withContent returns a collection with other children, or old itself if they are the same.
func withContent(old *yaml.Node, content []*yaml.Node) *yaml.Node {
	if slices.Equal(content, old.Content) {
		return old
	}
	changed := *old
	changed.Content = content
	if len(old.Content) == 0 { // An empty collection can only be {} or [], so its flow style does not show the author's preference.
		changed.Style &^= yaml.FlowStyle
	}
	return &changed
}

// replace returns next's data with old's anchor, position and comments.
func (m *merger) replace(old, next *yaml.Node) *yaml.Node {
	bare := *next
	copyComments(&bare, &yaml.Node{})
	n := m.fresh(&bare)
	n.Anchor = old.Anchor
	n.Line = old.Line
	n.Column = old.Column
	copyComments(n, old)
	return n
}

func copyComments(to, from *yaml.Node) {
	to.HeadComment = from.HeadComment
	to.LineComment = from.LineComment
	to.FootComment = from.FootComment
}

// fresh returns a deep copy of a part of the later tree that has no counterpart in the earlier one.
func (m *merger) fresh(source *yaml.Node) *yaml.Node {
	n := *source
	n.Line = 0
	n.Column = 0
	n.Content = make([]*yaml.Node, len(source.Content))
	for i, child := range source.Content {
		n.Content[i] = m.fresh(child)
	}
	if m.toBlock {
		n.Style &^= yaml.FlowStyle
	}
	if m.toBlock && n.Style&quoted != 0 && n.ShortTag() == yaml.NodeTagString {
		n.Style = yamlnode.String(n.Value).Style
	}
	if m.fidelity.isReserialized() && yamlnode.IsPlain(&n) {
		disambiguate(&n)
	}
	for _, comment := range []*string{&n.HeadComment, &n.LineComment, &n.FootComment} {
		if *comment != "" {
			m.carried = append(m.carried, comment)
		}
	}
	return &n
}

// mapping merges the entries of two mappings. Old keys keep their order, and new ones go last.
func (m *merger) mapping(old, next *yaml.Node) []*yaml.Node {
	wanted := newIndex(next.Content)
	own := newIndex(old.Content)
	used := make([]bool, len(next.Content))
	content := make([]*yaml.Node, 0, len(next.Content))
	var inherited []*yaml.Node
	for i := 0; i < len(old.Content); i += 2 {
		key := old.Content[i]
		value := old.Content[i+1]
		if yamlnode.IsMerge(key) {
			if source, entries := m.mergeKey(key, value, wanted); source != nil {
				content = append(content, key, source)
				inherited = append(inherited, entries...)
			}
			continue
		}
		if j := m.fidelity.findKey(wanted, key, i, own); j >= 0 && !used[j] {
			used[j] = true
			content = append(content, m.mergeKeyName(key, next.Content[j]), m.merge(value, next.Content[j+1]))
		}
	}
	given := newIndex(inherited)
	for j := 0; j < len(next.Content); j += 2 {
		if used[j] {
			continue
		}
		if k := given.find(next.Content[j], 0); k < 0 || !m.fidelity.Equal(inherited[k+1], next.Content[j+1]) {
			content = append(content, m.fresh(next.Content[j]), m.fresh(next.Content[j+1]))
		}
	}
	return content
}

// mergeKeyName merges two keys. It keeps the old spelling unless the function changed that on purpose.
func (m *merger) mergeKeyName(old, next *yaml.Node) *yaml.Node {
	if m.fidelity.respellsOnPurpose(old, next) {
		return m.merge(old, next)
	}
	asBefore := *yamlnode.Target(old)
	copyComments(&asBefore, next)
	return m.merge(old, &asBefore)
}

// mergeKey returns the merged value of a "<<" key, and the entries that it brings. It returns nil if the key has to go,
// because it would bring back an entry that was removed.
func (m *merger) mergeKey(key, value *yaml.Node, wanted *index) (source *yaml.Node, entries []*yaml.Node) {
	source = m.mergeSource(value)
	if source == nil {
		return nil, nil
	}
	entries = yamlnode.Entries(yamlnode.Mapping(key, source))
	for i := 0; i < len(entries); i += 2 {
		if wanted.find(entries[i], 0) < 0 {
			return nil, nil
		}
	}
	return source, entries
}

// mergeSource returns the value of a "<<", or nil if one of its anchors is gone.
func (m *merger) mergeSource(value *yaml.Node) *yaml.Node {
	if value.Kind == yaml.AliasNode {
		return m.follow(value)
	}
	isInline := func(n *yaml.Node) bool { return n.Kind != yaml.AliasNode }
	if value.Kind != yaml.SequenceNode || slices.ContainsFunc(value.Content, isInline) {
		// The mapping is written inline, and may have an anchor of its own.
		return m.merge(value, yamlnode.Expand(value))
	}
	items := make([]*yaml.Node, len(value.Content))
	for i, alias := range value.Content {
		items[i] = m.follow(alias)
		if items[i] == nil {
			return nil
		}
	}
	return withContent(value, items)
}

func (m *merger) sequence(old, next *yaml.Node) []*yaml.Node {
	content := make([]*yaml.Node, len(next.Content))
	paired, ok := m.known[next]
	if !ok {
		paired = m.align(old.Content, next.Content)
	}
	for j, before := range paired {
		if before == nil {
			content[j] = m.fresh(next.Content[j])
		} else {
			content[j] = m.merge(before, next.Content[j])
		}
	}
	return content
}

// align returns the old counterpart of each new item, or nil. It prefers an equal item, then one with the same name,
// then one at the same index, and then any nameless one that is left over.
func (m *merger) align(old, next []*yaml.Node) []*yaml.Node {
	if len(old) == len(next) && (len(old) == 1 || slices.EqualFunc(old, next, m.fidelity.Equal)) {
		return old
	}
	paired := make([]*yaml.Node, len(next))
	taken := make([]bool, len(old))
	pairBy := func(key func(*yaml.Node) (uint64, bool)) {
		waiting := map[uint64][]int{}
		for i, item := range old {
			if k, ok := key(item); ok && !taken[i] {
				waiting[k] = append(waiting[k], i)
			}
		}
		for j, item := range next {
			if k, ok := key(item); ok && paired[j] == nil && len(waiting[k]) > 0 {
				i := waiting[k][0]
				waiting[k] = waiting[k][1:]
				paired[j] = old[i]
				taken[i] = true
			}
		}
	}
	pairBy(func(n *yaml.Node) (uint64, bool) { return fingerprint(n), true })
	pairBy(func(n *yaml.Node) (uint64, bool) {
		if name := yamlnode.Get(n, "name"); name != nil {
			return fingerprint(name), true
		}
		return 0, false
	})
	// Pair a renamed item only if the list's length and the item's index have stayed the same.
	for i := 0; len(old) == len(next) && i < len(old); i++ {
		if paired[i] == nil && !taken[i] {
			paired[i] = old[i]
			taken[i] = true
		}
	}
	pairBy(func(n *yaml.Node) (uint64, bool) {
		return uint64(yamlnode.Target(n).Kind), yamlnode.Get(n, "name") == nil
	})
	return paired
}
