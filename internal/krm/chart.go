package krm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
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

// hookListTemplate matches a chart template that has a List with a hook annotation.
var hookListTemplate = regexp.MustCompile(`(?ms)^kind: *["']?List\b.*helm\.sh/hook|helm\.sh/hook.*^kind: *["']?List\b`)

// CheckHooksInLists fails if post-rendering a List would change what Helm treats as a hook. That happens in two ways:
//
//   - An item has a hook annotation, and its List has none. Helm ignores it there, but not once the List is taken apart.
//   - A template renders only a List that is a hook. Helm 4 drops that List's annotations before it calls a post-renderer,
//     and would install the items. Only the template's text shows this, so it is checked only if chartDir is not "".
func CheckHooksInLists(manifests []*Resource, chartDir string) error {
	isHook := func(n *yaml.Node) bool { return yamlnode.Get(n, "metadata", "annotations", helmHookKey) != nil }
	hasHookOrList := map[string]bool{}
	for _, r := range manifests {
		if r.item != nil && isHook(r.Node) && !isHook(r.origin.root) {
			return fmt.Errorf("%s has the annotation %s inside a List, where Helm ignores it; "+
				"give it a document of its own, or remove the annotation", identityOf(r.Node), helmHookKey)
		}
		if template := yamlnode.Text(r.origin.root, "metadata", "annotations", helmFileKey); template != "" && chartDir != "" {
			hasHookOrList[template] = hasHookOrList[template] || r.item != nil || isHook(r.Node)
		}
	}
	for _, template := range slices.Sorted(maps.Keys(hasHookOrList)) {
		_, inChart, _ := strings.Cut(template, "/")
		// A template of a packed dependency cannot be read.
		text, _ := limitio.ReadRegularFile(filepath.Join(chartDir, filepath.FromSlash(inChart)), maxSourceFile)
		if !hasHookOrList[template] && hookListTemplate.Match(text) {
			return fmt.Errorf("%s has a List that is a hook, and with a post-renderer Helm 4 would install its items at once; "+
				"give each item a document and a hook annotation of its own", template)
		}
	}
	return nil
}

// ChartTemplate returns the path below a chart of the file that Helm rendered a manifest from, or "" if that is not known.
// Helm prints a file of crds/ as it is, below one comment, so that file's own comments about other charts are skipped.
func (r *Resource) ChartTemplate(chart string) string {
	for _, doc := range slices.Backward(r.origin.file.docs[:r.origin.position+1]) {
		name, ok := strings.CutPrefix(strings.ReplaceAll(doc.sourceComment(), `\`, "/"), chart+"/")
		if ok && (doc == r.origin || strings.Contains("/"+name, "/crds/")) {
			return name
		}
		if ok {
			break
		}
	}
	return ""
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
