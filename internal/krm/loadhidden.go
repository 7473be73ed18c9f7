package krm

import (
	"encoding/json"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
	kubeyaml "sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// This file finds the resources that a package's own pipeline never gets, but that kubectl, Helm or kustomize would deploy.

// HiddenFiles says whether ReadTree reads the files that a package hides from its pipeline:
// those that .krmignore lists, and those that are skipped for holding something other than resources.
type HiddenFiles int

const (
	// SkipHidden does not read them.
	SkipHidden HiddenFiles = iota
	// ReadHidden puts their resources into Tree.Hidden.
	ReadHidden
	// OnlyHidden treats every file as hidden, for a package that a .krmignore above it lists.
	OnlyHidden
)

// deployable returns the resources that kubectl would find in a file, one document at a time. It skips a document
// that kubectl could not read either, such as a chart template, and fails for any other that does not parse.
func (found foundFile) deployable(parser *yamlnode.Parser) ([]*Resource, error) {
	if !mayHoldResource(found.text.content) {
		return nil, nil
	}
	if found.decodeErr != nil {
		return nil, found.decodeErr
	}
	var resources []*Resource
	f := &file{text: found.text, shown: found.shown, eol: "\n"}
	for section := range sections(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(found.text.content)) {
		docs, err := section.parse(parser)
		if err != nil && mayHoldResource(section.text) && kubectlCanRead(section.text) {
			return nil, err
		}
		for _, doc := range docs {
			doc.file = f
			resources = append(resources, found.deployableIn(doc)...)
		}
	}
	return resources, nil
}

// deployableIn returns the resource that one of the file's documents is, or else those in its items.
func (found foundFile) deployableIn(doc *document) []*Resource {
	r := &Resource{Node: doc.root, Package: found.pkg, Path: found.pathInPackage(), index: noIndex, origin: doc}
	if doc.root != nil && !isList(doc.root) && checkKRM(doc.root, r.Path) == nil {
		return []*Resource{r}
	}
	return r.itemsOfList(true)
}

// mayHoldResource is false for a text that cannot have the key "kind", even with an escape, a tag or in UTF-16.
func mayHoldResource(text string) bool {
	return strings.Contains(text, "kind") || strings.ContainsAny(text, "\\\x00") || strings.Contains(text, "binary")
}

// kubectlCanRead reports whether one of kubectl's two decoders accepts a document. They allow more than
// fnrunner's does, such as a repeated key.
func kubectlCanRead(text string) bool {
	if json.NewDecoder(strings.NewReader(text)).Decode(new(map[string]json.RawMessage)) == nil {
		return true
	}
	_, err := kubeyaml.YAMLToJSON([]byte(text))
	return err == nil
}

// InnerResources returns the resources in an object's top-level items, at any depth. kubectl and Helm
// deploy those in place of the object, whatever its kind and name. Most objects have none.
func (r *Resource) InnerResources() []*Resource {
	var all []*Resource
	for _, inner := range r.itemsOfList(r.Node == r.asRead()) {
		all = append(all, inner)
		all = append(all, inner.InnerResources()...)
	}
	return all
}

// itemsOfList returns the items that are resources, and in place of any other item, its own items.
// If the list is as it was read, each keeps its line. Otherwise each has the list's.
func (r *Resource) itemsOfList(isAsRead bool) []*Resource {
	items := yamlnode.Get(r.Node, "items")
	if items == nil || items.Kind != yaml.SequenceNode {
		return nil
	}
	var resources []*Resource
	for _, node := range items.Content {
		item := &listItem{list: &resourceList{node: r.Node}, node: node}
		inner := *r
		inner.Node = yamlnode.Target(item.resource())
		inner.index = noIndex
		if isAsRead {
			inner.item = item
		}
		if !isList(inner.Node) && checkKRM(inner.Node, "") == nil {
			resources = append(resources, &inner)
		} else {
			resources = append(resources, inner.itemsOfList(isAsRead)...)
		}
	}
	return resources
}
