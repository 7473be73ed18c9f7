package podspec

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/yaml"

	"strconv"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// The Sources of templates that are no object in the cluster.
const (
	BuiltIn  = "built-in"
	fromFile = "file"
)

// A Template is an operator's say in how pods look. The zero value says nothing.
type Template struct {
	// Source is BuiltIn, "file", or KIND/NAMESPACE/NAME.
	Source   string
	Warnings []string
	// BrokenCluster is why the cluster's template was left to the webhook, if it is broken.
	BrokenCluster error

	// layers holds the pod template, then the overlays.
	layers   []templating.Layer
	service  templating.Layer
	rewrites image.Rewrites
	maxPods  int
	// cluster is the layer below this one. It is nil unless it was read, or is known not to exist.
	cluster *Template
}

// Version identifies what the template says about one image.
func (t Template) Version(image string) string {
	return templating.Version(append(templating.For(image, t.layers), t.service))
}

// templateKeys lists the keys of a template's ConfigMap, for messages.
const templateKeys = "template, serviceTemplate, overlays, rewrites and maxPods"

func fromConfigMap(cm *corev1.ConfigMap) (Template, error) {
	t := Template{Source: configMapKind + "/" + cm.Namespace + "/" + cm.Name}
	err := t.readKeys("ConfigMap "+cm.Namespace+"/"+cm.Name, cm.Data)
	return t, err
}

// fromPodTemplate reads a core/v1 PodTemplate.
func fromPodTemplate(pt *corev1.PodTemplate) (Template, error) {
	// The API server gives every PodTemplate this policy.
	pt = pt.DeepCopy()
	if pt.Template.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		pt.Template.Spec.RestartPolicy = ""
	}
	// Lines then count as in `kubectl get -o yaml`.
	pt.APIVersion = "v1"
	pt.Kind = "PodTemplate"
	pt.ManagedFields = nil
	text, err := yaml.Marshal(pt)
	if err != nil {
		return Template{}, err
	}
	t := Template{Source: podTemplateKind + "/" + pt.Namespace + "/" + pt.Name}
	err = t.readPod("PodTemplate "+pt.Namespace+"/"+pt.Name, text)
	return t, err
}

// WithService returns the template with the Service in a JSON or YAML text.
func (t Template) WithService(source string, text []byte) (Template, error) {
	service, warnings, err := templating.ParseServiceTemplate(source, text)
	t.service = service
	t.Warnings = slices.Concat(t.Warnings, warnings)
	return t, err
}

// FromFile reads a file that holds a ConfigMap, a PodTemplate or a Pod.
func FromFile(name string, text []byte) (Template, error) {
	t := Template{Source: fromFile}
	docs, err := yamlnode.Parse(text)
	if err != nil {
		return t, fmt.Errorf("%s: %w", name, err)
	}
	docs = slices.DeleteFunc(docs, func(doc *kyaml.Node) bool { return yamlnode.IsNull(doc.Content[0]) })
	if len(docs) != 1 || yamlnode.Text(docs[0].Content[0], "kind") != "ConfigMap" {
		err = t.readPod(name, text)
		return t, err
	}
	return fromConfigMapNode(name, docs[0].Content[0])
}

func fromPodNode(name string, root *kyaml.Node) (Template, error) {
	layer, warnings, err := templating.DecodeTemplate(name, root)
	return Template{Source: fromFile, Warnings: warnings, layers: []templating.Layer{layer}}, err
}

func fromConfigMapNode(name string, cm *kyaml.Node) (Template, error) {
	t := Template{Source: fromFile}
	data := map[string]string{}
	for pair := range slices.Chunk(yamlnode.Entries(yamlnode.Get(cm, "data")), 2) {
		value := yamlnode.Target(pair[1])
		if value.Kind != kyaml.ScalarNode {
			return t, fmt.Errorf(`%s: line %d: the key %q must hold text; write "%s: |"`, name, pair[0].Line, pair[0].Value,
				pair[0].Value)
		}
		// With this padding, lines count from the top of the file.
		data[pair[0].Value] = strings.Repeat("\n", value.Line) + value.Value
	}
	err := t.readKeys(name, data)
	return t, err
}

func (t *Template) readPod(source string, text []byte) error {
	layer, warnings, err := templating.ParseTemplate(source, text)
	t.layers = append(t.layers, layer)
	t.Warnings = append(t.Warnings, warnings...)
	return err
}

func (t *Template) readKeys(source string, data map[string]string) error {
	var errs []error
	if text, ok := data["template"]; ok {
		errs = append(errs, t.readPod(source+", key template", []byte(text)))
	}
	known := 0
	for _, key := range slices.Sorted(maps.Keys(data)) {
		var warnings []string
		var err error
		known++
		switch key {
		case "template":
		case "serviceTemplate":
			t.service, warnings, err = templating.ParseServiceTemplate(source+", key "+key, []byte(data[key]))
		case "overlays":
			var overlays []templating.Layer
			overlays, warnings, err = templating.ParseOverlays(source+", key "+key, []byte(data[key]))
			t.layers = append(t.layers, overlays...)
		case "rewrites":
			t.rewrites, err = image.ParseRewrites(data[key])
			if err != nil {
				err = fmt.Errorf("%s, key %s: %w", source, key, err)
			}
		case "maxPods":
			text := strings.TrimSpace(data[key])
			if t.maxPods, err = strconv.Atoi(text); err != nil || t.maxPods < 1 {
				err = fmt.Errorf("%s, key %s: %q must be a whole number, at least 1", source, key, text)
			}
		default:
			known--
			warnings = []string{fmt.Sprintf("%s: the key %q has no effect; the keys are %s", source, key, templateKeys)}
		}
		t.Warnings = append(t.Warnings, warnings...)
		errs = append(errs, err)
	}
	if known == 0 {
		return fmt.Errorf("%s: it has none of the keys %s, but %q", source, templateKeys, slices.Sorted(maps.Keys(data)))
	}
	return errors.Join(errs...)
}
