package krm

import (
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
	var kept, added []*Resource
	for _, r := range rendered {
		if _, isManifest := order[r.asRead()]; isManifest {
			kept = append(kept, r.withHelmAnnotations())
		} else {
			added = append(added, &Resource{Node: r.Node, Path: chartPath, style: r.style})
		}
	}
	slices.SortStableFunc(kept, func(a, b *Resource) int { return order[a.asRead()] - order[b.asRead()] })
	return append(kept, added...)
}

// withHelmAnnotations returns a manifest with the annotations of Helm that it would otherwise lose.
func (r *Resource) withHelmAnnotations() *Resource {
	node := r.Node
	copyFrom := func(source *yaml.Node, replaces bool) {
		for pair := range slices.Chunk(yamlnode.Entries(annotationsOf(source)), 2) {
			key := pair[0].Value
			domain, _, _ := strings.Cut(key, "/")
			if strings.HasSuffix("."+domain, ".helm.sh") && (replaces || yamlnode.Get(annotationsOf(node), key) == nil) {
				node = yamlnode.Set(node, pair[1], "metadata", "annotations", key)
			}
		}
	}
	// A function that lost helmFileKey replaced all annotations. One that kept it removed any other on purpose.
	if yamlnode.Get(annotationsOf(r.asRead()), helmFileKey) != nil && yamlnode.Text(annotationsOf(node), helmFileKey) == "" {
		copyFrom(r.asRead(), false)
	}
	// A List's item becomes a document of its own, and Helm reads hooks and resource policies only from the top level.
	if r.item != nil {
		copyFrom(r.origin.root, true)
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
	isHook := func(n *yaml.Node) bool { return yamlnode.Get(annotationsOf(n), helmHookKey) != nil }
	hasHookOrList := map[string]bool{}
	for _, r := range manifests {
		if r.item != nil && isHook(r.Node) && !isHook(r.origin.root) {
			return fmt.Errorf("%s has the annotation %s inside a List, where Helm ignores it; "+
				"give it a document of its own, or remove the annotation", identityOf(r.Node), helmHookKey)
		}
		if template := yamlnode.Text(annotationsOf(r.origin.root), helmFileKey); template != "" && chartDir != "" {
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
func (r *Resource) ChartTemplate(chart string) string { return r.sourceComment(chart + "/") }

// sourceComment returns what follows a prefix in the "# Source:" comment that Helm wrote for a manifest, or "". Helm
// prints a file of crds/ as it is, with one comment above all of its documents, so comments without the prefix are skipped.
func (r *Resource) sourceComment(prefix string) string {
	for _, doc := range slices.Backward(r.origin.file.docs[:r.origin.position+1]) {
		header := doc.text
		if start := dataStart(header); start >= 0 {
			header = header[:start]
		}
		_, comment, _ := strings.Cut("\n"+header, "\n# Source: ")
		comment, _, _ = strings.Cut(comment, "\n")
		name, ok := strings.CutPrefix(strings.ReplaceAll(strings.TrimSpace(comment), `\`, "/"), prefix)
		if !ok || name == "" {
			continue
		}
		if doc == r.origin || strings.Contains("/"+name, "/crds/") {
			return name
		}
		break
	}
	return ""
}
