package templating

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/repopattern"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

// maxLayerSize is the most text that a ConfigMap can hold.
const maxLayerSize = 1 << 20

// A Layer is a strategic merge patch of a Pod or a Service, and where it came from.
type Layer struct {
	source string
	// node is the YAML that patch was decoded from. Messages get their line numbers from it.
	node  *yaml.Node
	patch merge.Object
	// repositories limits an overlay to some images. If it is nil, the layer applies to all.
	repositories []repopattern.Pattern
}

// ParseTemplate reads a Pod or a PodTemplate. Errors and warnings begin with source, which may be a file's name.
// A field that is misspelt, miscapitalised or misplaced gives a warning.
func ParseTemplate(source string, text []byte) (Layer, []string, error) {
	d := &decoder{source: source}
	return d.template(d.onlyDocument(text))
}

// DecodeTemplate is ParseTemplate for a document that is already parsed.
func DecodeTemplate(source string, root *yaml.Node) (Layer, []string, error) {
	return (&decoder{source: source}).template(yamlnode.Expand(root))
}

// DecodePod reads a pod, or a workload's pod template, as a pod and not as a layer.
func DecodePod(source string, root *yaml.Node) (*corev1.Pod, []string, error) {
	d := &decoder{source: source}
	pod := new(corev1.Pod)
	content := d.decode(yamlnode.Expand(root), reflect.TypeFor[corev1.Pod]())
	if err := d.err(); err != nil {
		return nil, d.warnings, err
	}
	return pod, d.warnings, runtime.DefaultUnstructuredConverter.FromUnstructured(content, pod)
}

func (d *decoder) template(root *yaml.Node) (Layer, []string, error) {
	if yamlnode.Text(root, "kind") == "PodTemplate" {
		root = yamlnode.Get(root, "template")
		if root == nil {
			d.fail(yamlnode.Mapping(), "", `the PodTemplate has no "template"`)
		}
	}
	layer := d.layer(root, "Pod", reflect.TypeFor[corev1.Pod]())
	d.nameFunction(layer)
	return layer, d.warnings, d.err()
}

// ParseServiceTemplate reads a Service, as ParseTemplate reads a Pod.
func ParseServiceTemplate(source string, text []byte) (Layer, []string, error) {
	d := &decoder{source: source}
	layer := d.layer(d.onlyDocument(text), "Service", reflect.TypeFor[corev1.Service]())
	return layer, d.warnings, d.err()
}

// ParseOverlays reads overlays, given as documents or as a list. Each is a part
// of a Pod or a bare PodSpec, and may have an "images" list of repositories.
func ParseOverlays(source string, text []byte) ([]Layer, []string, error) {
	d := &decoder{source: source}
	var layers []Layer
	for _, doc := range d.documents(text) {
		items := []*yaml.Node{doc}
		if doc.Kind == yaml.SequenceNode {
			items = doc.Content
		}
		for _, item := range items {
			layers = append(layers, d.overlay(item))
		}
	}
	return layers, d.warnings, d.err()
}

func (d *decoder) documents(text []byte) (roots []*yaml.Node) {
	if len(text) > maxLayerSize {
		d.errs = append(d.errs, fmt.Errorf("%s: it is over the limit of %d bytes", d.source, maxLayerSize))
		return nil
	}
	docs, err := yamlnode.Parse(text)
	if err != nil {
		d.errs = append(d.errs, fmt.Errorf("%s: %w", d.source, err))
	}
	for _, doc := range docs {
		if !yamlnode.IsNull(doc.Content[0]) {
			roots = append(roots, yamlnode.Expand(doc.Content[0]))
		}
	}
	if len(roots) == 0 && err == nil {
		d.warnings = append(d.warnings, d.source+": it is empty")
	}
	return roots
}

func (d *decoder) onlyDocument(text []byte) *yaml.Node {
	roots := d.documents(text)
	if len(roots) == 0 {
		return nil
	}
	if len(roots) > 1 {
		d.fail(roots[1], "", "a template is one document, and a second begins here")
	}
	return roots[0]
}

// layer decodes an object's metadata and spec.
func (d *decoder) layer(root *yaml.Node, kind string, typ reflect.Type) Layer {
	layer := Layer{source: d.source, node: root}
	if root == nil {
		return layer
	}
	if found := yamlnode.Text(root, "kind"); found != "" && !strings.EqualFold(found, kind) {
		d.fail(yamlnode.Get(root, "kind"), "kind", fmt.Sprintf("this must be a %s, not a %s", kind, found))
		return layer
	}
	layer.node = d.moveMetadata(root)
	layer.patch = d.decode(layer.node, typ)
	for _, key := range []string{"apiVersion", "kind", "status"} {
		delete(layer.patch, key)
	}
	// Keep only labels and annotations. The object's creator or the API server sets the other metadata.
	if metadata, ok := layer.patch["metadata"].(merge.Object); ok {
		for key := range metadata {
			if key != "labels" && key != "annotations" {
				delete(metadata, key)
			}
		}
	}
	return layer
}

// moveMetadata moves top-level labels and annotations under metadata. Porch's documented example misplaces them so.
func (d *decoder) moveMetadata(root *yaml.Node) *yaml.Node {
	for _, field := range []string{"labels", "annotations"} {
		rest, key, misplaced := cut(root, field)
		if key == nil || misplaced.Kind != yaml.MappingNode {
			continue
		}
		d.warn(key, field, "belongs under metadata, and was taken as if it were there")
		rest, _, metadata := cut(rest, "metadata")
		metadata, _, placed := cut(metadata, field)
		merged := yamlnode.Mapping(slices.Concat(misplaced.Content, yamlnode.Entries(placed))...)
		metadata.Content = append(metadata.Content, key, merged)
		rest.Content = append(rest.Content, yamlnode.String("metadata"), metadata)
		root = rest
	}
	return root
}

// cut returns a copy of a mapping without one entry, and that entry. It ignores the key's case.
func cut(n *yaml.Node, field string) (rest, key, value *yaml.Node) {
	rest = yamlnode.Mapping()
	if n != nil {
		rest.Line = n.Line
	}
	for pair := range slices.Chunk(yamlnode.Entries(n), 2) {
		if key == nil && strings.EqualFold(pair[0].Value, field) {
			key = pair[0]
			value = pair[1]
		} else {
			rest.Content = append(rest.Content, pair...)
		}
	}
	return rest, key, value
}

// nameFunction renames a template's only container "function", and refuses several containers with none so named.
// A container of another name would otherwise become a sidecar.
func (d *decoder) nameFunction(layer Layer) {
	spec, _ := layer.patch["spec"].(merge.Object)
	containers := merge.Objects(spec["containers"])
	hasFunction := slices.ContainsFunc(containers, func(c merge.Object) bool { return c["name"] == FunctionContainer })
	if len(d.errs) > 0 || len(containers) == 0 || hasFunction {
		return
	}
	at := locate(layer.node, layer.patch, "spec.containers")
	if len(containers) > 1 {
		d.fail(at, "", Check(&corev1.Pod{Spec: corev1.PodSpec{Containers: make([]corev1.Container, len(containers))}})[0].String())
		return
	}
	d.warn(at, "spec.containers[0].name",
		fmt.Sprintf(`the only container, %q, was taken as "function"; to add a sidecar, list "function" too`, containers[0]["name"]))
	containers[0]["name"] = FunctionContainer
	if named := yamlnode.Get(locate(layer.node, nil, "spec.containers[0]"), "name"); named != nil {
		named.Value = FunctionContainer
	}
}

// overlay decodes one overlay. A bare PodSpec is first put into the shape of a Pod.
func (d *decoder) overlay(root *yaml.Node) Layer {
	if root.Kind != yaml.MappingNode {
		d.fail(root, "", "an overlay must be a mapping")
		return Layer{}
	}
	root, key, images := cut(root, "images")
	// "podspec" is accepted for "spec", as Fission spells it.
	if rest, alias, spec := cut(root, "podspec"); alias != nil {
		root = rest
		root.Content = append(root.Content, yamlnode.String("spec"), spec)
	}
	if _, spec, _ := cut(root, "spec"); spec == nil {
		pod := yamlnode.Mapping()
		for _, field := range []string{"apiVersion", "kind", "metadata", "labels", "annotations"} {
			if rest, key, value := cut(root, field); key != nil {
				root = rest
				pod.Content = append(pod.Content, key, value)
			}
		}
		pod.Content = append(pod.Content, yamlnode.String("spec"), root)
		root = pod
	}
	// Refuse what looks like a misspelt or misplaced "images". If it were ignored, the overlay would reach every function.
	for _, in := range []*yaml.Node{root, yamlnode.Get(root, "spec")} {
		for pair := range slices.Chunk(yamlnode.Entries(in), 2) {
			word := strings.ToLower(pair[0].Value)
			if yamlnode.Closest(word, "images") != "" || word == "match" || word == "selector" {
				d.fail(pair[0], pair[0].Value, `to choose images, write "images" at the overlay's top level`)
			}
		}
	}
	layer := d.layer(root, "Pod", reflect.TypeFor[corev1.Pod]())
	if key != nil {
		layer.repositories = d.repositories(images)
	}
	return layer
}

func (d *decoder) repositories(list *yaml.Node) (patterns []repopattern.Pattern) {
	items := list.Content
	if list.Kind != yaml.SequenceNode {
		items = []*yaml.Node{list}
	}
	if len(items) == 0 {
		d.fail(list, "images", "the list is empty; remove it to choose every image")
	}
	for _, item := range items {
		pattern, ok := repopattern.Parse(item.Value)
		if !ok {
			d.fail(item, "images", fmt.Sprintf("%q is not a whole repository name; "+
				"write REGISTRY/PATH or REGISTRY/PATH/*, with no tag or digest", item.Value))
			continue
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// For returns the layers that apply to an image.
func For(image string, layers []Layer) []Layer {
	ref, err := name.ParseReference(image)
	return slices.DeleteFunc(slices.Clone(layers), func(l Layer) bool {
		return l.repositories != nil && (err != nil || !repopattern.MatchAny(l.repositories, ref))
	})
}

// Repositories returns one example image for each pattern by which the layers select images.
func Repositories(layers []Layer) (names []string) {
	for _, layer := range layers {
		for _, repository := range layer.repositories {
			names = append(names, repository.Example())
		}
	}
	return names
}

// Version returns a hash of what the layers say, which does not depend on their comments or layout.
func Version(layers []Layer) string {
	hash := sha256.New()
	for _, layer := range layers {
		_ = json.NewEncoder(hash).Encode(layer.patch) // Decoded JSON always encodes.
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}
