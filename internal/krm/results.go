package krm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Result is one thing that a function has to say.
type Result struct {
	Message     string            `json:"message,omitempty"`
	Severity    string            `json:"severity,omitempty"`
	ResourceRef ResourceRef       `json:"resourceRef,omitzero"`
	Field       Field             `json:"field,omitzero"`
	File        FileRef           `json:"file,omitzero"`
	Tags        map[string]string `json:"tags,omitempty"`
	// Location is ours, and no part of kpt's format.
	Location Location `json:"-"`
}

// A ResourceRef names the resource that a Result is about.
type ResourceRef struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
	Name       string `json:"name,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
}

// A Field names the field that a Result is about.
type Field struct {
	Path          string `json:"path,omitempty"`
	CurrentValue  string `json:"currentValue,omitempty"`
	ProposedValue string `json:"proposedValue,omitempty"`
}

// A FileRef names the file that a Result is about.
type FileRef struct {
	Path  string `json:"path,omitempty"`
	Index int    `json:"index,omitempty"`
}

// IsFinding reports whether the result is more than information.
func (r Result) IsFinding() bool { return r.Severity != "" && !strings.EqualFold(r.Severity, "info") }

// IsError reports whether the result has the severity error, in any letter case.
func (r Result) IsError() bool { return strings.EqualFold(r.Severity, "error") }

// String gives the line that kpt prints.
func (r Result) String() string {
	ref := r.ResourceRef
	about := joinNonEmpty("/", ref.APIVersion, ref.Kind, ref.Namespace, ref.Name)
	line := strings.Join(strings.Fields("["+cmp.Or(r.Severity, "info")+"] "+about+" "+r.Field.Path), " ")
	return line + ": " + strings.ReplaceAll(strings.TrimSpace(r.Message), "\n", " ")
}

// ParseResults takes the older shapes too. A malformed result is kept as text,
// since it may be all that explains a failure.
func ParseResults(list *yaml.Node) (results []Result) {
	if items := yamlnode.Get(list, "items"); items != nil {
		list = items
	}
	if yamlnode.IsNull(list) {
		return nil
	}
	items := list.Content
	if list.Kind != yaml.SequenceNode {
		items = []*yaml.Node{list}
	}
	for _, item := range items {
		item = yamlnode.Expand(item)
		// A name with no message is the older shape's header, with no items.
		isHeader := yamlnode.Get(item, "name") != nil && yamlnode.Get(item, "message") == nil
		switch {
		case item.Kind != yaml.MappingNode:
			results = append(results, Result{Message: asText(item)})
		case yamlnode.Get(item, "items") != nil:
			results = append(results, ParseResults(item)...)
		case len(item.Content) > 0 && !isHeader:
			results = append(results, parseResult(item))
		}
	}
	return results
}

func parseResult(n *yaml.Node) Result {
	get := func(keys ...string) string { return asText(yamlnode.Get(n, keys...)) }
	r := Result{
		Message:  get("message"),
		Severity: get("severity"),
		ResourceRef: ResourceRef{
			APIVersion: get("resourceRef", "apiVersion"),
			Kind:       get("resourceRef", "kind"),
			Name:       cmp.Or(get("resourceRef", "name"), get("resourceRef", "metadata", "name")),
			Namespace:  cmp.Or(get("resourceRef", "namespace"), get("resourceRef", "metadata", "namespace")),
		},
		Field: Field{
			Path:          get("field", "path"),
			CurrentValue:  get("field", "currentValue"),
			ProposedValue: cmp.Or(get("field", "proposedValue"), get("field", "suggestedValue")),
		},
		File: FileRef{Path: get("file", "path")},
	}
	r.File.Index, _ = strconv.Atoi(get("file", "index"))
	for pair := range slices.Chunk(yamlnode.Entries(yamlnode.Get(n, "tags")), 2) {
		if r.Tags == nil {
			r.Tags = map[string]string{}
		}
		r.Tags[pair[0].Value] = asText(pair[1])
	}
	return r
}

func asText(n *yaml.Node) string {
	if yamlnode.IsNull(n) {
		return ""
	}
	if n.Kind == yaml.ScalarNode {
		return n.Value
	}
	text, _ := yamledit.Encode(n, yamledit.Style{})
	return strings.TrimSpace(string(text))
}
