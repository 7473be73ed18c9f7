package krm

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// The annotations that carry a resource's place through a function or a pipe.
const (
	internalPrefix = "internal.config.kubernetes.io/"
	pathKey        = internalPrefix + "path"
	indexKey       = internalPrefix + "index"
	idKey          = internalPrefix + "id"
	seqIndentKey   = internalPrefix + "seqindent"
	packageKey     = internalPrefix + "package-path"
	legacyPathKey  = "config.kubernetes.io/path"
	legacyIndexKey = "config.kubernetes.io/index"
	legacyIDKey    = "config.k8s.io/id"
)

func isPlaceKey(key string) bool {
	switch key {
	case pathKey, indexKey, idKey, seqIndentKey, packageKey, legacyPathKey, legacyIndexKey, legacyIDKey,
		internalPrefix + "annotations-migration-resource-id", internalPrefix + "kpt-resource-id":
		return true
	}
	return false
}

// A place is what those annotations say, as text.
type place struct {
	path        string
	legacyPath  string
	index       string
	legacyIndex string
	id          string
	seqIndent   string
	pkg         string
}

func placeOf(n *yaml.Node) place {
	annotations := yamlnode.Get(n, "metadata", "annotations")
	get := func(key string) string { return yamlnode.Text(annotations, key) }
	return place{
		path:        get(pathKey),
		legacyPath:  get(legacyPathKey),
		index:       get(indexKey),
		legacyIndex: get(legacyIndexKey),
		id:          cmp.Or(get(idKey), get(legacyIDKey)),
		seqIndent:   get(seqIndentKey),
		pkg:         get(packageKey),
	}
}

func (p place) anyPath() string { return cmp.Or(p.path, p.legacyPath) }

// fidelityOf tells how a function treats spelling, by an annotation that we send
// in quotes that it does not need: a library that writes from plain data drops them.
func fidelityOf(returned *yaml.Node, withoutProbe yamledit.Fidelity) yamledit.Fidelity {
	probe := yamlnode.Get(returned, "metadata", "annotations", seqIndentKey)
	if probe == nil {
		return withoutProbe
	}
	if probe.Style == yaml.SingleQuotedStyle {
		return yamledit.Verbatim
	}
	return yamledit.Reserialized
}

// fidelity judges by the whole reply: a ResourceList in which no item has kept those quotes was written from plain data.
func (r *Reply) fidelity() yamledit.Fidelity {
	isList := yamlnode.Text(r.stream.envelope, "kind") == resourceListKind
	if isList && !strings.Contains(r.stream.source.content, seqIndentKey+": '") {
		return yamledit.Reserialized
	}
	return yamledit.Verbatim
}

func (r *Resource) indexText() string {
	if r.index == noIndex {
		return ""
	}
	return strconv.Itoa(r.index)
}

// annotated returns the resource as it travels. Its id and package may be empty.
func (r *Resource) annotated(id, pkg string) *yaml.Node {
	root := r.Node
	metadata := yamlnode.Get(root, "metadata")
	// An annotation added to an anchored mapping would show wherever it is aliased.
	if isShared(root) || isShared(metadata) || isShared(yamlnode.Get(metadata, "annotations")) {
		root = yamlnode.Expand(root)
	}
	old := yamlnode.Get(root, "metadata", "annotations")
	annotations := withoutPlace(old, nil)
	annotations.Style &^= yaml.FlowStyle
	add := func(key, value string) {
		if value != "" {
			quoted := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Style: yaml.SingleQuotedStyle, Value: value}
			annotations.Content = append(annotations.Content, yamlnode.String(key), quoted)
		}
	}
	add(legacyIndexKey, r.indexText())
	add(legacyPathKey, r.Path)
	add(indexKey, r.indexText())
	add(pathKey, r.Path)
	add(seqIndentKey, r.seqIndent())
	add(packageKey, pkg)
	add(idKey, id)
	add(legacyIDKey, id)
	root = yamlnode.Set(root, annotations, "metadata", "annotations")
	if old == nil && r.origin != nil {
		// As in kpt's output, they come before the keys that functions have added.
		entries := yamlnode.Get(root, "metadata").Content
		last := len(entries) - 2
		at := min(len(yamlnode.Entries(yamlnode.Get(r.asRead(), "metadata"))), last)
		copy(entries[at:], slices.Concat(entries[last:], entries[at:last]))
	}
	return root
}

func isShared(n *yaml.Node) bool {
	return n != nil && (n.Anchor != "" || slices.ContainsFunc(n.Content, yamlnode.IsMerge))
}

func (r *Resource) seqIndent() string {
	if r.style.WideLists {
		return "wide"
	}
	return "compact"
}

// asRead returns the tree in the text of a resource that has an origin.
func (r *Resource) asRead() *yaml.Node {
	if r.item != nil {
		return r.item.node
	}
	return r.origin.root
}

// withoutPlace copies a mapping of annotations less ours, and adds those of ours that keep has.
func withoutPlace(annotations, keep *yaml.Node) *yaml.Node {
	result := yamlnode.Mapping()
	if annotations != nil && annotations.Kind == yaml.MappingNode {
		*result = *annotations
		result.Content = nil
	}
	for pair := range slices.Chunk(yamlnode.Entries(annotations), 2) {
		if !isPlaceKey(pair[0].Value) {
			result.Content = append(result.Content, pair...)
		}
	}
	for pair := range slices.Chunk(yamlnode.Entries(keep), 2) {
		if isPlaceKey(pair[0].Value) {
			result.Content = append(result.Content, pair...)
		}
	}
	return result
}

// stripped undoes annotated. An empty mapping stays only if before, the
// resource as it was sent or nil, had it.
func stripped(n, before *yaml.Node) *yaml.Node {
	annotations := yamlnode.Get(n, "metadata", "annotations")
	if annotations != nil && (annotations.Anchor != "" || yamlnode.Get(n, "metadata").Anchor != "") {
		n = yamlnode.Expand(n)
		annotations = yamlnode.Get(n, "metadata", "annotations")
	}
	had := yamlnode.Get(before, "metadata", "annotations")
	rest := withoutPlace(annotations, had)
	if len(rest.Content) == 0 {
		rest = nil
		if len(yamlnode.Entries(had)) == 0 {
			rest = had
		}
	}
	result := yamlnode.Set(n, rest, "metadata", "annotations")
	metadata := yamlnode.Get(result, "metadata")
	if before == nil && annotations != nil && rest == nil {
		yamlnode.KeepComments(metadata, yamlnode.Get(n, "metadata"), "annotations")
	}
	// A kustomization needs no metadata.
	hadMetadata := yamlnode.Get(before, "metadata")
	if metadata != nil && len(metadata.Content) == 0 && len(yamlnode.Entries(hadMetadata)) == 0 {
		return yamlnode.Set(result, hadMetadata, "metadata")
	}
	return result
}

// edited returns the value of whichever spelling of an annotation was changed from sent.
func edited(key, sent, current, legacy string) (string, error) {
	switch {
	case current == legacy || legacy == "" || (legacy == sent && current != ""):
		return current, nil
	case current == "" || current == sent:
		return legacy, nil
	}
	return "", fmt.Errorf("the annotation %s is %q, but its legacy spelling is %q; change only one",
		key, current, legacy)
}

// locate sets the resource's path and index from annotations. It was sent with the ones that it has.
func (r *Resource) locate(p place) error {
	var err error
	if r.Path, err = edited(pathKey, r.Path, p.path, p.legacyPath); err != nil {
		return err
	}
	index, err := edited(indexKey, r.indexText(), p.index, p.legacyIndex)
	if err != nil {
		return err
	}
	if p.seqIndent != "" {
		r.style.WideLists = strings.EqualFold(p.seqIndent, "wide")
	}
	if index == "" {
		r.index = noIndex
		return nil
	}
	r.index, err = strconv.Atoi(index)
	if err != nil || r.index < 0 {
		return fmt.Errorf("the annotation %s is %q, which is not a position in a file", indexKey, index)
	}
	return nil
}

// takeAnnotations moves what a stream's annotations say into the resource's fields.
func (r *Resource) takeAnnotations() error {
	p := placeOf(r.Node)
	if p == (place{}) {
		return nil
	}
	r.Node = stripped(r.Node, nil)
	r.index = noIndex
	if err := r.locate(p); err != nil {
		return yamlnode.Errorf(r.Node, "%v", err)
	}
	return nil
}

// Annotation returns an annotation as a function would see it, the path included.
func (r *Resource) Annotation(key string) (value string, ok bool) {
	switch key {
	case pathKey, legacyPathKey:
		return r.Path, true
	case indexKey, legacyIndexKey:
		return r.indexText(), true
	}
	if n := yamlnode.Get(r.Node, "metadata", "annotations", key); n != nil {
		return n.Value, true
	}
	return "", false
}
