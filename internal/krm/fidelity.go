package krm

import (
	"errors"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// Whether a function meant to respell a value depends on its YAML library. The input carries probes, and the
// way they come back shows what kind of library that is:
//
//   - The seqindent annotation is in quotes that it does not need. A library that writes from plain data drops them.
//   - The ResourceList has a field with a bare no, which a YAML 1.1 library returns as false.
//   - A function may drop that field, so items also get an annotation with a quoted y. A library that returns it
//     bare quotes only what it would itself misread, and so never adds quotes to a bare value of its own accord.
//
// The last two are sent only with a resource that has a value for which they matter.
const (
	listProbeKey   = "yamlVersionProbe"
	itemProbeKey   = internalPrefix + "yaml-version-probe"
	itemProbeValue = "y"
)

// needsVersionProbe reports whether a tree has a bare value that is a string only to YAML 1.2, such as no or 1_000.
func needsVersionProbe(n *yaml.Node) bool {
	if yamlnode.IsPlain(n) {
		return yamlnode.TypesOf(n).IsStringOnlyInYAML12()
	}
	return slices.ContainsFunc(n.Content, needsVersionProbe)
}

// defaultFidelity is the fidelity of items that have lost their annotations. If no item of a ResourceList has kept
// the quotes of seqindent, the list was written from plain data.
func (r *Reply) defaultFidelity() yamledit.Fidelity {
	isList := yamlnode.Text(r.stream.envelope, "kind") == resourceListKind
	if isList && !strings.Contains(r.stream.source.content, seqIndentKey+": '") {
		return yamledit.Reserialized
	}
	return yamledit.Verbatim
}

// fidelityOf returns the fidelity of one of the reply's items, or fallback if the item has no seqindent annotation.
func (r *Reply) fidelityOf(item *yaml.Node, fallback yamledit.Fidelity) yamledit.Fidelity {
	annotations := yamlnode.Get(item, "metadata", "annotations")
	seqIndent := yamlnode.Get(annotations, seqIndentKey)
	if seqIndent == nil && fallback == yamledit.Verbatim {
		return yamledit.Verbatim
	}
	if seqIndent != nil && seqIndent.Style == yaml.SingleQuotedStyle {
		return yamledit.Verbatim
	}
	itemProbe := yamlnode.Get(annotations, itemProbeKey)
	if yamlnode.Text(r.stream.envelope, listProbeKey) == "false" || (itemProbe != nil && yamlnode.IsPlain(itemProbe)) {
		return yamledit.ReserializedYAML11
	}
	return yamledit.Reserialized
}

// checkUnambiguous fails if an item's meaning depends on a YAML version that the reply does not show. That is so if
// a function answers in JSON, has dropped the list's probe, and returns the string "no" for a bare no.
func (r *Reply) checkUnambiguous(sent, returned *yaml.Node) error {
	if !r.stream.file.onlyJSON || yamlnode.Get(r.stream.envelope, listProbeKey) != nil || !needsVersionProbe(sent) {
		return nil
	}
	asYAML12 := yamledit.Reserialized.Merge(sent, returned)
	if yamledit.Verbatim.Equal(asYAML12, yamledit.ReserializedYAML11.Merge(sent, returned)) {
		return nil
	}
	return errors.New("a bare value such as no came back as a string, which may be a change or only how the function's " +
		"YAML library reads it; quote the value or write false, or have the function keep the ResourceList's other fields")
}
