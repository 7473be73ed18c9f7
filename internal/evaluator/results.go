package evaluator

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A Result is one entry of a ResourceList's results: a message from the function, with what it is about.
type Result struct {
	Message     string            `json:"message,omitempty"`
	Severity    string            `json:"severity,omitempty"`
	ResourceRef ResourceRef       `json:"resourceRef,omitzero"`
	Field       Field             `json:"field,omitzero"`
	File        FileRef           `json:"file,omitzero"`
	Tags        map[string]string `json:"tags,omitempty"`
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

// A FileRef names the file that a Result is about, and the position of a resource in it.
type FileRef struct {
	Path  string `json:"path,omitempty"`
	Index int    `json:"index,omitempty"`
	// HasIndex tells an Index of 0 from none.
	HasIndex bool `json:"-"`
}

// IsFinding reports whether the result is a warning or an error. A result with no severity
// is information, because catalog functions such as apply-setters list their changes that way.
func (r Result) IsFinding() bool { return !r.hasSeverity("", "info") }

// IsError reports whether the result has the severity error, or one that is unknown, such as critical.
// It counts "warn" as a warning, since that is how kpt's TypeScript SDK spells it.
func (r Result) IsError() bool { return !r.hasSeverity("", "info", "warning", "warn") }

func (r Result) hasSeverity(names ...string) bool {
	return slices.Contains(names, strings.ToLower(r.Severity))
}

// String returns the line that kpt and Porch print for the result.
func (r Result) String() string {
	severity := "[" + cmp.Or(r.Severity, "info") + "]"
	if r.subject() == "" {
		return severity + ": " + r.Summary()
	}
	return severity + " " + r.Summary()
}

// Summary returns the result on one line, without its severity.
func (r Result) Summary() string {
	message := strings.ReplaceAll(strings.TrimSpace(r.Message), "\n", " ")
	if subject := r.subject(); subject != "" {
		return subject + ": " + message
	}
	return message
}

// subject returns the resource and the field that the result is about, or "".
func (r Result) subject() string {
	ref := r.ResourceRef
	parts := []string{ref.APIVersion, ref.Kind, ref.Namespace, ref.Name}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	return strings.Join(strings.Fields(strings.Join(parts, "/")+" "+r.Field.Path), " ")
}

// ParseResults reads the value of a ResourceList's results field, which may be nil. It also accepts the shape of
// older SDKs, which group results as {name, items}. An entry of any other shape becomes the message of a result.
func ParseResults(list *yaml.Node) []Result {
	var results []Result
	for _, entry := range resultEntries(list) {
		results = append(results, parseResult(entry))
	}
	return results
}

// resultEntries returns one node for each result, with lists and groups flattened.
func resultEntries(n *yaml.Node) []*yaml.Node {
	n = followAlias(n)
	if isNull(n) {
		return nil
	}
	if n.Kind == yaml.SequenceNode {
		var entries []*yaml.Node
		for _, item := range n.Content {
			entries = append(entries, resultEntries(item)...)
		}
		return entries
	}
	items := lookup(n, "items")
	if isGroup(n) {
		return resultEntries(items)
	}
	return append([]*yaml.Node{n}, resultEntries(items)...)
}

// isGroup reports whether a node is a mapping with no keys but name and items.
func isGroup(n *yaml.Node) bool {
	for pair := range slices.Chunk(n.Content, 2) {
		if pair[0].Value != "name" && pair[0].Value != "items" {
			return false
		}
	}
	return n.Kind == yaml.MappingNode
}

func parseResult(n *yaml.Node) Result {
	if lookup(n, "message") == nil && lookup(n, "severity") == nil && lookup(n, "resourceRef") == nil {
		return Result{Message: textOf(n)}
	}
	get := func(keys ...string) string { return textOf(lookup(n, keys...)) }
	pathIn := func(key string) string {
		if path := lookup(n, key, "path"); path != nil && path.Kind == yaml.ScalarNode {
			return textOf(path)
		}
		return ""
	}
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
			Path:          pathIn("field"),
			CurrentValue:  get("field", "currentValue"),
			ProposedValue: cmp.Or(get("field", "proposedValue"), get("field", "suggestedValue")),
		},
		File: FileRef{Path: pathIn("file")},
	}
	if index, err := strconv.Atoi(get("file", "index")); err == nil {
		r.File.Index = index
		r.File.HasIndex = true
	}
	if tags := lookup(n, "tags"); tags != nil && tags.Kind == yaml.MappingNode {
		r.Tags = map[string]string{}
		for pair := range slices.Chunk(tags.Content, 2) {
			r.Tags[pair[0].Value] = textOf(followAlias(pair[1]))
		}
	}
	if r.ResourceRef == (ResourceRef{}) {
		r.Message += wrongShape(n, "resourceRef", "{kind: KIND, name: NAME}")
	}
	if r.Field == (Field{}) || r.Field.Path != get("field", "path") {
		r.Message += wrongShape(n, "field", "{path: PATH}")
	}
	hasBadIndex := !r.File.HasIndex && get("file", "index") != ""
	if r.File == (FileRef{}) || r.File.Path != get("file", "path") || hasBadIndex {
		r.Message += wrongShape(n, "file", "{path: PATH, index: NUMBER}")
	}
	if r.Tags == nil {
		r.Message += wrongShape(n, "tags", "{KEY: VALUE}")
	}
	return r
}

// wrongShape returns a remark on a key of a result that could not be read, or "" if it is empty anyway.
func wrongShape(result *yaml.Node, key, shape string) string {
	value := lookup(result, key)
	if isBlank(value) {
		return ""
	}
	return fmt.Sprintf(" (the result's %s is %q, but must have the form %s)", key, textOf(value), shape)
}

// isBlank reports whether a node is null, an empty string, an empty list, or a mapping with only such values.
func isBlank(n *yaml.Node) bool {
	if n == nil || n.Kind != yaml.MappingNode {
		return textOf(n) == "" || textOf(n) == "[]"
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if !isBlank(pair[1]) {
			return false
		}
	}
	return true
}

// lookup returns the value at a path of keys, or nil. It follows aliases and merge keys, and ignores
// letter case, since a Go struct with no tags gives "Severity".
// The wrapper uses this package, so it cannot use yamlnode, which imports kyaml.
func lookup(n *yaml.Node, keys ...string) *yaml.Node {
	n = followAlias(n)
	if len(keys) == 0 || n == nil {
		return n
	}
	if n.Kind != yaml.MappingNode {
		return nil
	}
	var merged []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		value := followAlias(pair[1])
		switch {
		case strings.EqualFold(followAlias(pair[0]).Value, keys[0]):
			return lookup(value, keys[1:]...)
		case pair[0].Value == "<<" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case pair[0].Value == "<<":
			merged = append(merged, value)
		}
	}
	for _, source := range merged {
		if value := lookup(source, keys...); value != nil {
			return value
		}
	}
	return nil
}

func followAlias(n *yaml.Node) *yaml.Node {
	if n != nil && n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n == nil || n.ShortTag() == "!!null" }

// textOf returns a scalar's value, or any other node as YAML.
func textOf(n *yaml.Node) string {
	if isNull(n) {
		return ""
	}
	if n.Kind == yaml.ScalarNode {
		return n.Value
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	_ = encoder.Encode(n) // a node that was parsed can be encoded
	return strings.TrimSpace(text.String())
}
