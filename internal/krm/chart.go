package krm

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const (
	// helmFileKey is the annotation in which Helm 4 records a manifest's chart template. A post-renderer must keep it.
	helmFileKey = "postrenderer.helm.sh/postrender-filename"
	// chartPath is the file path that functions see for a chart's manifests.
	chartPath = "helm-manifests.yaml"
)

// A Chart tracks the manifests that Helm has rendered while they pass through a package's pipeline.
type Chart struct {
	tree *Tree
	// order has each manifest's position in Helm's output. Its key is the manifest's node as it was read.
	order map[*yaml.Node]int
}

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

// AddChart puts manifests into the root package, before its own resources.
func (t *Tree) AddChart(manifests []*Resource) (Chart, error) {
	if t.files[chartPath] != nil {
		return Chart{}, fmt.Errorf("%s has the name that the chart's manifests get; rename it", t.Show(chartPath))
	}
	chart := Chart{tree: t, order: map[*yaml.Node]int{}}
	for i, r := range manifests {
		chart.order[r.asRead()] = i
	}
	t.Resources = slices.Concat(manifests, t.Resources)
	return chart, nil
}

// Manifests picks the output for Helm from a render's resources: the chart's manifests in their original order, and then
// the resources that functions added. It leaves out the package's own resources, and new local config.
func (c Chart) Manifests(rendered []*Resource) []*Resource {
	inPlace := map[*yaml.Node]bool{}
	for _, r := range rendered {
		if c.isInPackageFile(r) && r.origin != nil {
			inPlace[r.asRead()] = true
		}
	}
	var manifests []*Resource
	for _, r := range rendered {
		isFromPackage := r.origin != nil && !c.isFromChart(r)
		switch {
		case c.isFromChart(r):
			manifests = append(manifests, r.withHelmAnnotations())
		case c.isInPackageFile(r) || r.IsLocalConfig():
		case isFromPackage && !inPlace[r.asRead()]: // A function moved one of the package's resources, and did not copy it.
		default:
			added := *r
			added.origin = nil
			added.item = nil
			added.Path = chartPath
			manifests = append(manifests, &added)
		}
	}
	slices.SortStableFunc(manifests, func(a, b *Resource) int { return cmp.Compare(c.position(a), c.position(b)) })
	return manifests
}

func (c Chart) isFromChart(r *Resource) bool { return c.position(r) < math.MaxInt }

func (c Chart) position(r *Resource) int {
	if r.origin == nil {
		return math.MaxInt
	}
	if position, ok := c.order[r.asRead()]; ok {
		return position
	}
	return math.MaxInt
}

func (c Chart) isInPackageFile(r *Resource) bool {
	f := c.tree.files[r.File()]
	return f != nil && r.index != noIndex && r.index < len(f.resources)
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
		domain, _, _ := strings.Cut(pair[0].Value, "/")
		isHelms := domain == "helm.sh" || strings.HasSuffix(domain, ".helm.sh")
		if isHelms && yamlnode.Get(node, "metadata", "annotations", pair[0].Value) == nil {
			node = yamlnode.Set(node, yamlnode.Expand(pair[1]), "metadata", "annotations", pair[0].Value)
		}
	}
	return r.With(node)
}

// helmTemplate returns the chart template that a manifest was rendered from, or "" if Helm did not record it.
func (r *Resource) helmTemplate() string {
	if name := yamlnode.Text(r.asRead(), "metadata", "annotations", helmFileKey); name != "" {
		return name
	}
	for line := range strings.Lines(r.origin.text[:max(dataStart(r.origin.text), 0)]) {
		if name, ok := strings.CutPrefix(line, "# Source: "); ok {
			return strings.TrimSpace(name)
		}
	}
	return ""
}
