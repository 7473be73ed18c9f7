package krm

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// Kptfile is the name of the file that makes a directory a package.
const Kptfile = "Kptfile"

// LocalConfigKey is the annotation of a resource that is for tools, and not for a cluster.
const LocalConfigKey = "config.kubernetes.io/local-config"

// noIndex is the index of a resource that has no place in its file yet.
const noIndex = -1

// A Resource is one Kubernetes object and the file that it belongs in. It is immutable: an edit makes a copy.
type Resource struct {
	// Node is the object, without the path and index annotations that functions see.
	Node *yaml.Node
	// Package is a directory below the root, with slashes; "" is the root.
	Package string
	// Path is its file, relative to Package. It is "" for a resource from a plain stream.
	Path string
	// A Withheld resource is not sent to any function. An Ignored one is a Kptfile
	// that .krmignore lists, which is left out of the command's output as well.
	Withheld bool
	Ignored  bool

	index int
	style yamledit.Style
	// origin is the document that it was read from, or nil. If that document is a List, item is its entry there.
	origin *document
	item   *listItem
}

// NewResource returns a resource that goes to the end of a file.
func NewResource(node *yaml.Node, pkg, file string) *Resource {
	return &Resource{Node: node, Package: pkg, Path: file, index: noIndex}
}

// With returns a copy of the resource with other data. What is unchanged keeps its comments and style.
func (r *Resource) With(data *yaml.Node) *Resource {
	changed := *r
	changed.Node = yamledit.Verbatim.Merge(r.Node, data)
	return &changed
}

// asRead returns the resource's tree as it was parsed, or nil if it comes from no document.
func (r *Resource) asRead() *yaml.Node {
	switch {
	case r.item != nil:
		return r.item.node
	case r.origin != nil:
		return r.origin.root
	}
	return nil
}

// File returns the path of the resource's file, relative to the root package.
func (r *Resource) File() string { return path.Join(r.Package, r.Path) }

// Text returns the scalar at a path of keys, or "".
func (r *Resource) Text(keys ...string) string { return yamlnode.Text(r.Node, keys...) }

// IsLocalConfig reports whether the resource is for tools, and not for a cluster.
func (r *Resource) IsLocalConfig() bool {
	if _, isMarked := r.Annotation(LocalConfigKey); isMarked {
		return isMarkedLocal(r.Node)
	}
	id := identityOf(r.Node)
	isKptfile := id.kind == Kptfile && strings.HasPrefix(id.apiVersion, "kpt.dev/")
	// `kpt live init` writes this inventory unmarked, and only `kpt live` can apply it.
	isInventory := id.kind == "ResourceGroup" && strings.HasPrefix(id.apiVersion, "kpt.dev/")
	return isKptfile || isInventory || isKustomization(id, r.Path)
}

// isMarkedLocal reports whether an object has LocalConfigKey with any value but "false", which is kpt's rule.
func isMarkedLocal(n *yaml.Node) bool {
	mark := yamlnode.Get(annotationsOf(n), LocalConfigKey)
	return mark != nil && mark.Value != "false"
}

func isKustomization(id identity, file string) bool {
	if id.apiVersion == "" {
		return id.kind == "Kustomization" || hasKustomizationName(file)
	}
	return strings.HasPrefix(id.apiVersion, "kustomize.config.k8s.io/")
}

func hasKustomizationName(file string) bool {
	return slices.Contains([]string{"kustomization.yaml", "kustomization.yml", "Kustomization"}, path.Base(file))
}

// identity is what names an object in a cluster. It has a generateName only if it has no name.
type identity struct {
	apiVersion   string
	kind         string
	namespace    string
	name         string
	generateName string
}

func identityOf(n *yaml.Node) identity {
	metadata := yamlnode.Get(n, "metadata")
	id := identity{
		apiVersion: yamlnode.Text(n, "apiVersion"),
		kind:       yamlnode.Text(n, "kind"),
		namespace:  yamlnode.Text(metadata, "namespace"),
		name:       yamlnode.Text(metadata, "name"),
	}
	if id.name == "" {
		id.generateName = yamlnode.Text(metadata, "generateName")
	}
	return id
}

func (id identity) String() string {
	return joinNonEmpty("/", id.kind, id.namespace, id.name, id.generateName)
}

func joinNonEmpty(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}

// checkKRM returns an error unless a document is a KRM resource. The file's name matters only for a kustomization.
// If it is "", the path annotation counts.
func checkKRM(n *yaml.Node, file string) error {
	if n.Kind != yaml.MappingNode {
		return errors.New("it is not a mapping with `apiVersion`, `kind` and `metadata.name`")
	}
	for _, keys := range [][]string{{"metadata"}, {"metadata", "annotations"}} {
		if v := yamlnode.Get(n, keys...); !yamlnode.IsNull(v) && v.Kind != yaml.MappingNode {
			return fmt.Errorf("`%s` is not a mapping", strings.Join(keys, "."))
		}
	}
	id := identityOf(n)
	file = cmp.Or(file, eitherKey(annotationsOf(n), pathKey, legacyPathKey))
	switch {
	case hasKustomizationName(file) || isKustomization(id, file):
		return nil
	case id.apiVersion == "":
		return errors.New("resource must have `apiVersion`")
	case id.kind == "":
		return errors.New("resource must have `kind`")
	case id.name == "" && id.generateName == "" && !isMarkedLocal(n):
		return errors.New("resource must have `metadata.name` or `metadata.generateName`")
	}
	return nil
}

// Number gives an index to each resource that has none, which puts it after the others in its file.
func Number(resources []*Resource) {
	if !slices.ContainsFunc(resources, func(r *Resource) bool { return r.index == noIndex }) {
		return
	}
	next := map[string]int{}
	for _, r := range resources {
		next[r.File()] = max(next[r.File()], r.index+1)
	}
	for i, r := range resources {
		if r.index == noIndex {
			numbered := *r
			numbered.index = next[r.File()]
			resources[i] = &numbered
			next[r.File()]++
		}
	}
}
