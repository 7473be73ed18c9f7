package krm

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// These annotations carry a resource's place through a function or a pipe.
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

// isPlaceKey reports whether an annotation is the bookkeeping of fnrunner, kpt or kyaml, and so is never saved.
func isPlaceKey(key string) bool {
	switch key {
	case pathKey, indexKey, idKey, seqIndentKey, packageKey, legacyPathKey, legacyIndexKey, legacyIDKey, itemProbeKey,
		internalPrefix + "annotations-migration-resource-id", internalPrefix + "kpt-resource-id":
		return true
	}
	return false
}

func annotationsOf(n *yaml.Node) *yaml.Node { return yamlnode.Get(n, "metadata", "annotations") }

// eitherKey returns the value of an annotation that has a current and a legacy key.
func eitherKey(annotations *yaml.Node, key, legacyKey string) string {
	return cmp.Or(yamlnode.Text(annotations, key), yamlnode.Text(annotations, legacyKey))
}

func (r *Resource) indexText() string {
	if r.index == noIndex {
		return ""
	}
	return strconv.Itoa(r.index)
}

// withPlace returns the resource with the annotations that carry its place. Those with an empty value are left out.
// The result must go through yamlnode.Detach, since an alias of the metadata or annotations still has the old value.
func (r *Resource) withPlace(id, pkg, probe string) *yaml.Node {
	old := annotationsOf(r.Node)
	annotations, replaced := splitAnnotations(old)
	annotations.Style &^= yaml.FlowStyle
	ownCount := len(annotations.Content)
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
	if r.style.WideLists {
		add(seqIndentKey, "wide")
	} else {
		add(seqIndentKey, "compact")
	}
	add(packageKey, pkg)
	add(itemProbeKey, probe)
	add(idKey, id)
	add(legacyIDKey, id)
	root := yamlnode.Set(r.Node, annotations, "metadata", "annotations")
	metadata := yamlnode.Get(root, "metadata")

	// Move comments that belong to no annotation above the first one that fnrunner adds, so that withoutPlace can
	// restore them.
	inside := yamlnode.CommentsOn(replaced...)
	if old != nil && ownCount == 0 {
		key := editableKey(metadata, "annotations")
		inside = yamlnode.JoinComments(inside, key.FootComment)
		key.FootComment = ""
	}
	annotations.Content[ownCount].HeadComment = inside

	if old == nil && r.origin != nil {
		// As in kpt's output, new annotations come before the keys that functions have added to the metadata.
		entries := metadata.Content
		last := len(entries) - 2
		at := min(len(yamlnode.Entries(yamlnode.Get(r.asRead(), "metadata"))), last)
		copy(entries[at:], slices.Concat(entries[last:], entries[at:last]))
	}
	return root
}

// editableKey replaces a key of the mapping with a copy, which it returns. The mapping must not be shared.
func editableKey(mapping *yaml.Node, name string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if yamlnode.Target(pair[0]).Value == name {
			pair[0] = new(*pair[0])
			return pair[0]
		}
	}
	return nil
}

// splitAnnotations returns a new mapping with the user's annotations, and the keys and values of ours.
func splitAnnotations(annotations *yaml.Node) (users *yaml.Node, ours []*yaml.Node) {
	users = yamlnode.CopyMapping(annotations)
	entries := users.Content
	users.Content = nil
	for pair := range slices.Chunk(entries, 2) {
		if isPlaceKey(yamlnode.Target(pair[0]).Value) {
			ours = append(ours, pair...)
		} else {
			users.Content = append(users.Content, pair...)
		}
	}
	return users, ours
}

// withoutPlace undoes withPlace, and keeps the comments that the parser has attached to our annotations. The resource
// as it was sent is before, or nil. Empty annotations or metadata stay only if before had them, or for their comments.
func withoutPlace(n, before *yaml.Node) *yaml.Node {
	hadMetadata := yamlnode.Get(before, "metadata")
	had := yamlnode.Get(hadMetadata, "annotations")
	annotations, ours := splitAnnotations(annotationsOf(n))
	_, restored := splitAnnotations(had)
	annotations.Content = append(annotations.Content, restored...)

	root := yamlnode.Set(n, annotations, "metadata", "annotations")
	metadata := yamlnode.Get(root, "metadata")
	key := editableKey(metadata, "annotations")
	var inside, below string
	for _, part := range ours {
		inside = yamlnode.JoinComments(inside, part.HeadComment, part.LineComment)
		below = yamlnode.JoinComments(below, part.FootComment)
	}
	key.FootComment = yamlnode.JoinComments(inside, key.FootComment)

	switch {
	case len(annotations.Content) > 0:
	case had != nil && len(yamlnode.Entries(had)) == 0:
		root = yamlnode.Set(root, withoutComments(had), "metadata", "annotations")
	case before == nil && inside != "": // Entries that are commented out stay below a key with no value.
		key.FootComment = yamlnode.JoinComments(yamlnode.CommentsOn(annotations), key.FootComment)
		root = yamlnode.Set(root, &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull}, "metadata", "annotations")
	case before == nil && key.HeadComment+key.LineComment+yamlnode.CommentsOn(annotations) != "":
	default:
		below = yamlnode.JoinComments(key.FootComment, below)
		root = yamlnode.Set(root, nil, "metadata", "annotations")
	}

	key = editableKey(root, "metadata")
	key.FootComment = yamlnode.JoinComments(below, key.FootComment)
	// A kustomization needs no metadata.
	if len(yamlnode.Get(root, "metadata").Content) > 0 || len(yamlnode.Entries(hadMetadata)) > 0 {
		return root
	}
	if hadMetadata != nil {
		return yamlnode.Set(root, withoutComments(hadMetadata), "metadata")
	}
	root.FootComment = yamlnode.JoinComments(yamlnode.CommentsOn(key, metadata), root.FootComment)
	return yamlnode.Set(root, nil, "metadata")
}

// withoutComments returns an empty mapping or a null without its comments.
func withoutComments(empty *yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: empty.Kind, Style: empty.Style, Tag: empty.Tag, Value: empty.Value}
}

// changedValue returns the value of an annotation that has a current and a legacy key. Both were sent with the same
// value, so the one that differs from sent wins.
func changedValue(annotations *yaml.Node, key, legacyKey, sent string) (string, error) {
	current := yamlnode.Text(annotations, key)
	legacy := yamlnode.Text(annotations, legacyKey)
	switch {
	case current == legacy || legacy == "" || (legacy == sent && current != ""):
		return current, nil
	case current == "" || current == sent:
		return legacy, nil
	}
	return "", fmt.Errorf("the annotation %s is %q, but its legacy spelling is %q; change only one", key, current, legacy)
}

// setPlace sets the resource's path, index and list style from the annotations that it came back with.
func (r *Resource) setPlace(annotations *yaml.Node) error {
	path, pathErr := changedValue(annotations, pathKey, legacyPathKey, r.Path)
	index, err := changedValue(annotations, indexKey, legacyIndexKey, r.indexText())
	if err := cmp.Or(pathErr, err); err != nil {
		return err
	}
	r.Path = path
	if seqIndent := yamlnode.Text(annotations, seqIndentKey); seqIndent != "" {
		r.style.WideLists = strings.EqualFold(seqIndent, "wide")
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

// takeAnnotations removes the place annotations of a resource from a stream, and sets its fields from them.
func (r *Resource) takeAnnotations() error {
	annotations := annotationsOf(r.Node)
	if _, ours := splitAnnotations(annotations); len(ours) == 0 {
		return nil
	}
	r.Node = yamlnode.Detach(withoutPlace(r.Node, nil), originalAnchor)
	r.index = noIndex
	if err := r.setPlace(annotations); err != nil {
		return yamlnode.Errorf(r.Node, "%v", err)
	}
	return nil
}

// Annotation returns an annotation as a function would see it, so it knows the path and index annotations too.
func (r *Resource) Annotation(key string) (value string, ok bool) {
	switch key {
	case pathKey, legacyPathKey:
		return r.Path, true
	case indexKey, legacyIndexKey:
		return r.indexText(), true
	}
	if n := yamlnode.Get(annotationsOf(r.Node), key); n != nil {
		return n.Value, true
	}
	return "", false
}
