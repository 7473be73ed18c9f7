package krm

import (
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A resourceList is a List, or a typed list such as a RoleList, as it was read.
type resourceList struct {
	node *yaml.Node
	// outer is the list that this one is an item of, or nil.
	outer *resourceList
}

// A listItem is a resource's place in a list.
type listItem struct {
	list *resourceList
	node *yaml.Node
}

// isList reports whether an object is only a container for its items, and not a resource itself.
func isList(n *yaml.Node) bool {
	id := identityOf(n)
	hasItems := yamlnode.Get(n, "items") != nil
	switch {
	case !strings.HasSuffix(id.kind, "List"):
		return false
	case id.kind == "List" && id.apiVersion == "v1" && hasItems: // Some charts give their List a name.
		return true
	case id.name != "" || id.generateName != "":
		return false
	}
	return hasItems || id.kind == "List"
}

func itemsOf(list *yaml.Node) ([]*yaml.Node, error) {
	items := yamlnode.Get(list, "items")
	if yamlnode.IsNull(items) {
		return nil, nil
	}
	if items.Kind != yaml.SequenceNode {
		return nil, yamlnode.Errorf(items, "`items` is not a list")
	}
	return items.Content, nil
}

// flatten returns the list's items. A nested list is replaced by its own items.
func (l *resourceList) flatten() ([]*listItem, error) {
	nodes, err := itemsOf(l.node)
	if err != nil {
		return nil, err
	}
	var items []*listItem
	for _, node := range nodes {
		if !isList(node) {
			items = append(items, &listItem{list: l, node: node})
			continue
		}
		inner, err := (&resourceList{node: node, outer: l}).flatten()
		if err != nil {
			return nil, err
		}
		items = append(items, inner...)
	}
	return items, nil
}

// itemKind returns the kind of a typed list's items, or "" for a list that may hold any kind.
func (l *resourceList) itemKind() string {
	kind := yamlnode.Text(l.node, "kind")
	if kind == resourceListKind {
		return ""
	}
	return strings.TrimSuffix(kind, "List")
}

func (l *resourceList) isOfItemType(n *yaml.Node) bool {
	id := identityOf(n)
	return id.kind == l.itemKind() && id.apiVersion == yamlnode.Text(l.node, "apiVersion")
}

func (l *resourceList) canHold(n *yaml.Node) bool { return l.itemKind() == "" || l.isOfItemType(n) }

// impliesType reports whether an item has no apiVersion and kind of its own, as in the API server's lists.
func (i *listItem) impliesType() bool {
	return i.list.itemKind() != "" && yamlnode.Target(i.node).Kind == yaml.MappingNode &&
		yamlnode.Get(i.node, "apiVersion") == nil && yamlnode.Get(i.node, "kind") == nil
}

// resource returns the item as a document of its own, with its type and without aliases of other items' anchors.
func (i *listItem) resource() *yaml.Node {
	node := yamlnode.Detach(i.node, nil)
	if !i.impliesType() {
		return node
	}
	typed := yamlnode.CopyMapping(node)
	typed.Content = slices.Concat([]*yaml.Node{
		yamlnode.String("apiVersion"), yamlnode.String(yamlnode.Text(i.list.node, "apiVersion")),
		yamlnode.String("kind"), yamlnode.String(i.list.itemKind()),
	}, typed.Content)
	return typed
}

// A member is a resource that is to be written into a list.
type member struct {
	data *yaml.Node
	list *resourceList
	// item is the list item that the resource was read from, or nil.
	item *listItem
}

// merge returns the list, in its own form, with these members as its items.
func (l *resourceList) merge(members []member, fidelity yamledit.Fidelity) *yaml.Node {
	alignment := yamledit.Alignment{}
	return fidelity.MergeAligned(l.node, l.withMembers(members, alignment), alignment)
}

// withMembers returns the list's data with these members as its items, and records their old items in alignment.
func (l *resourceList) withMembers(members []member, alignment yamledit.Alignment) *yaml.Node {
	byInner := map[*resourceList][]member{}
	for _, m := range members {
		if inner := l.innerToward(m.list); inner != nil {
			byInner[inner] = append(byInner[inner], m)
		}
	}
	items := yamlnode.Sequence()
	var continued []*yaml.Node
	add := func(data, before *yaml.Node) {
		items.Content = append(items.Content, data)
		continued = append(continued, before)
	}
	for _, m := range members {
		inner := l.innerToward(m.list)
		if inner == nil {
			add(m.asItem())
		} else if byInner[inner] != nil {
			add(inner.withMembers(byInner[inner], alignment), inner.node)
			delete(byInner, inner)
		}
	}
	for _, empty := range l.emptyInnerLists() {
		add(yamlnode.Expand(empty), empty)
	}
	alignment[items] = continued
	return yamlnode.Set(yamlnode.Expand(l.node), items, "items")
}

// innerToward returns the list among l's items that is other or contains it. It returns nil if other is l.
func (l *resourceList) innerToward(other *resourceList) *resourceList {
	for other != nil && other.outer != l {
		other = other.outer
	}
	return other
}

func (l *resourceList) emptyInnerLists() []*yaml.Node {
	nodes, _ := itemsOf(l.node) // flatten has already checked the items.
	return slices.DeleteFunc(slices.Clone(nodes), func(node *yaml.Node) bool {
		if !isList(node) {
			return true
		}
		items, _ := (&resourceList{node: node}).flatten()
		return len(items) > 0
	})
}

// asItem returns the member's data as an item of its list, and the item as it was read, or nil.
func (m member) asItem() (data, before *yaml.Node) {
	data = yamlnode.Expand(m.data)
	if m.item == nil {
		return data, nil
	}
	if m.item.impliesType() && m.list.isOfItemType(data) {
		data = yamlnode.Set(data, nil, "apiVersion")
		data = yamlnode.Set(data, nil, "kind")
	}
	return data, m.item.node
}
