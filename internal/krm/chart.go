package krm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const (
	// helmFileKey is the annotation in which Helm 4 records a manifest's chart template. A post-renderer must keep it.
	helmFileKey = "postrenderer.helm.sh/postrender-filename"
	helmHookKey = "helm.sh/hook"
	// chartPath is the file path that functions see for a chart's manifests.
	chartPath = "helm-manifests.yaml"
)

// ReadManifests reads Helm's output. Like Helm, it accepts an empty stream, and uses the last value of a repeated key.
func ReadManifests(in io.Reader, warn func(string)) ([]*Resource, error) {
	raw, err := readUpTo(in, maxBytes)
	if err != nil {
		return nil, err
	}
	source, err := decodeText(string(raw))
	if err != nil {
		return nil, err
	}
	if budget := (nodeBudget{limit: maxNodes}); !budget.add(source) {
		return nil, errTooManyNodes
	}
	f, err := parseFile(source, new(yamlnode.Parser))
	if err != nil {
		f, err = parseWithRepeatedKeys(source, warn)
	}
	if err != nil {
		return nil, err
	}
	f.isStream = true
	return f.resources, errors.Join(f.readResources("", chartPath)...)
}

// parseWithRepeatedKeys parses a stream in which some mappings repeat a key. It re-encodes those documents without the
// earlier values, so that whoever reads the output sees the same data as the functions did.
func parseWithRepeatedKeys(source text, warn func(string)) (*file, error) {
	var repeated []*yaml.Node
	parser := &yamlnode.Parser{OnRepeatedKey: func(key *yaml.Node) { repeated = append(repeated, key) }}
	var content strings.Builder
	for section := range sections(source.content) {
		repeated = nil
		docs, err := section.parse(parser)
		if err != nil {
			return nil, err
		}
		if len(repeated) == 0 {
			content.WriteString(section.text)
			continue
		}
		for _, key := range repeated {
			warn(fmt.Sprintf("%s has the key %q twice (line %d of the manifests); the last one wins",
				identityOf(docs[0].root), key.Value, key.Line))
		}
		for _, doc := range docs {
			encoded, err := yamledit.Encode(yamlnode.Expand(doc.root), yamledit.StyleOf(doc.root))
			if err != nil {
				return nil, err
			}
			content.WriteString("---\n" + string(encoded))
		}
	}
	return parseFile(text{content: content.String()}, new(yamlnode.Parser))
}

// InHelmOrder sorts what a pipeline made of Helm's manifests: first those manifests, in their original order, and then
// the resources that functions added. It also restores the annotations that Helm needs.
func InHelmOrder(manifests, rendered []*Resource) []*Resource {
	order := map[*yaml.Node]int{}
	for i, r := range manifests {
		order[r.asRead()] = i
	}
	position := func(r *Resource) int {
		if r.origin != nil {
			if i, ok := order[r.asRead()]; ok {
				return i
			}
		}
		return len(manifests)
	}
	sorted := make([]*Resource, len(rendered))
	for i, r := range rendered {
		if position(r) == len(manifests) {
			added := *r
			added.origin = nil
			added.item = nil
			added.Path = chartPath
			sorted[i] = &added
		} else {
			sorted[i] = r.withHelmAnnotations().withListsAnnotations()
		}
	}
	slices.SortStableFunc(sorted, func(a, b *Resource) int { return cmp.Compare(position(a), position(b)) })
	return sorted
}

func isHelmAnnotation(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return domain == "helm.sh" || strings.HasSuffix(domain, ".helm.sh")
}

// withListsAnnotations gives an item the Helm annotations of its List. The item becomes a document of its own, and
// Helm reads hooks and resource policies only from a document's top level.
func (r *Resource) withListsAnnotations() *Resource {
	if r.item == nil {
		return r
	}
	node := yamlnode.Expand(r.Node)
	for pair := range slices.Chunk(yamlnode.Entries(yamlnode.Get(r.origin.root, "metadata", "annotations")), 2) {
		if isHelmAnnotation(pair[0].Value) {
			node = yamlnode.Set(node, yamlnode.Expand(pair[1]), "metadata", "annotations", pair[0].Value)
		}
	}
	return r.With(node)
}

// CheckHooksInLists fails if an item of a List has a hook annotation, while the List has none. Helm ignores that
// annotation and installs the item, but would run it as a hook once a post-renderer has taken the List apart.
func CheckHooksInLists(manifests []*Resource) error {
	isHook := func(n *yaml.Node) bool { return yamlnode.Get(n, "metadata", "annotations", helmHookKey) != nil }
	for _, r := range manifests {
		if r.item != nil && isHook(r.Node) && !isHook(r.origin.root) {
			return fmt.Errorf("%s has the annotation %s inside a List, where Helm ignores it; "+
				"give it a document of its own, or remove the annotation", identityOf(r.Node), helmHookKey)
		}
	}
	return nil
}

// ChartTemplate returns the file that Helm rendered a manifest from, as CHART/PATH, or "" if that is not known.
func (r *Resource) ChartTemplate() string {
	if r.origin == nil {
		return ""
	}
	return strings.ReplaceAll(r.helmSource(), `\`, "/")
}

// withHelmAnnotations puts Helm's annotations back if a function replaced all of a manifest's annotations.
// If the function kept helmFileKey, it removed any other annotation on purpose, and nothing is put back.
func (r *Resource) withHelmAnnotations() *Resource {
	if r.Text("metadata", "annotations", helmFileKey) != "" || r.Node == r.asRead() {
		return r
	}
	before := yamlnode.Get(r.asRead(), "metadata", "annotations")
	if yamlnode.Get(before, helmFileKey) == nil {
		return r
	}
	node := yamlnode.Expand(r.Node)
	for pair := range slices.Chunk(yamlnode.Entries(before), 2) {
		if isHelmAnnotation(pair[0].Value) && yamlnode.Get(node, "metadata", "annotations", pair[0].Value) == nil {
			node = yamlnode.Set(node, yamlnode.Expand(pair[1]), "metadata", "annotations", pair[0].Value)
		}
	}
	return r.With(node)
}
