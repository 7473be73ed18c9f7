// Package templates reads pod templates from files and from the cluster, and notices when they change.
//
// A template is a ConfigMap with the keys that Porch uses, a core/v1 PodTemplate, or a Pod in a file. Each becomes a
// [podspec.Template]. A namespace has one, which [Load] reads. The cluster has one too, which lies under all others.
// A fault in that one would reach every namespace, so [ParseCluster] tries it out before anybody uses it.
//
// The plugin reads templates once for each command. The webhook follows the cluster's with a [ClusterWatcher].
// A [Checker] finds the pods that were built from an earlier version.
package templates

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// These are, or begin, the Source of a template.
const (
	fileSource      = "file"
	configMapKind   = "configmap"
	podTemplateKind = "podtemplate"
)

// keys are those of a template's ConfigMap, in the order in which they are read. The overlays go over the template.
var keys = []string{"template", "serviceTemplate", "overlays", "rewrites", "maxPods"}

// FromFile reads the text of a file that holds a ConfigMap, a PodTemplate or a Pod.
func FromFile(name string, text []byte) (podspec.Template, error) {
	docs, err := yamlnode.Parse(text)
	if err != nil {
		return podspec.Template{}, fmt.Errorf("%s: %w", name, err)
	}
	docs = slices.DeleteFunc(docs, func(doc *kyaml.Node) bool { return yamlnode.IsNull(doc.Content[0]) })
	if len(docs) == 1 {
		return FromNode(name, docs[0].Content[0])
	}
	// The parser explains what is wrong with no document, or with several.
	return fromPodText(fileSource, name, text)
}

// IsTemplateConfigMap reports whether an object is a ConfigMap with any of a template's keys.
func IsTemplateConfigMap(object *kyaml.Node) bool {
	hasKey := func(key string) bool { return yamlnode.Get(object, "data", key) != nil }
	return yamlnode.Text(object, "kind") == "ConfigMap" && slices.ContainsFunc(keys, hasKey)
}

// FromNode is FromFile for one parsed object of a file.
func FromNode(name string, object *kyaml.Node) (podspec.Template, error) {
	if yamlnode.Text(object, "kind") != "ConfigMap" {
		layer, warnings, err := templating.DecodeTemplate(name, object)
		return podspec.Template{Source: fileSource, Warnings: warnings, Layers: []templating.Layer{layer}}, err
	}
	data := map[string]string{}
	for pair := range slices.Chunk(yamlnode.Entries(yamlnode.Get(object, "data")), 2) {
		key := pair[0]
		value := yamlnode.Target(pair[1])
		if value.Kind != kyaml.ScalarNode {
			return podspec.Template{}, fmt.Errorf(`%s: line %d: the key %q must hold text; write "%[3]s: |"`, name, key.Line, key.Value)
		}
		// With this padding, the line numbers in messages count from the top of the file.
		data[key.Value] = strings.Repeat("\n", value.Line) + value.Value
	}
	return fromData(fileSource, name, data)
}

func fromConfigMap(configMap *corev1.ConfigMap) (podspec.Template, error) {
	name := configMap.Namespace + "/" + configMap.Name
	return fromData(configMapKind+"/"+name, "ConfigMap "+name, configMap.Data)
}

func fromPodTemplate(object *corev1.PodTemplate) (podspec.Template, error) {
	object = object.DeepCopy()
	// The API server gives every PodTemplate this policy, so it is not its author's wish.
	if object.Template.Spec.RestartPolicy == corev1.RestartPolicyAlways {
		object.Template.Spec.RestartPolicy = ""
	}
	// With these changes, the line numbers in messages match the output of `kubectl get -o yaml`.
	object.APIVersion = "v1"
	object.Kind = "PodTemplate"
	object.ManagedFields = nil
	text, err := yaml.Marshal(object)
	if err != nil {
		return podspec.Template{}, err
	}
	name := object.Namespace + "/" + object.Name
	return fromPodText(podTemplateKind+"/"+name, "PodTemplate "+name, text)
}

// fromPodText reads a Pod or a PodTemplate. The source is recorded on pods, and the label begins each message.
func fromPodText(source, label string, text []byte) (podspec.Template, error) {
	layer, warnings, err := templating.ParseTemplate(label, text)
	return podspec.Template{Source: source, Warnings: warnings, Layers: []templating.Layer{layer}}, err
}

// fromData reads the data of a ConfigMap, and reports the faults of all its keys at once.
func fromData(source, label string, data map[string]string) (podspec.Template, error) {
	const keyList = "template, serviceTemplate, overlays, rewrites and maxPods"
	template := podspec.Template{Source: source}
	var errs []error
	for _, key := range keys {
		if text, ok := data[key]; ok {
			errs = append(errs, readKey(&template, label+", key "+key, key, text))
		}
	}
	present := slices.Sorted(maps.Keys(data))
	if len(errs) == 0 {
		return template, fmt.Errorf("%s: it has none of the keys %s, but %q", label, keyList, present)
	}
	for _, key := range present {
		if !slices.Contains(keys, key) {
			warning := fmt.Sprintf("%s: the key %q has no effect; the keys are %s", label, key, keyList)
			template.Warnings = append(template.Warnings, warning)
		}
	}
	return template, errors.Join(errs...)
}

func readKey(template *podspec.Template, label, key, text string) error {
	var warnings []string
	var err error
	switch key {
	case "template":
		var layer templating.Layer
		layer, warnings, err = templating.ParseTemplate(label, []byte(text))
		template.Layers = append(template.Layers, layer)
	case "serviceTemplate":
		template.Service, warnings, err = templating.ParseServiceTemplate(label, []byte(text))
	case "overlays":
		var overlays []templating.Layer
		overlays, warnings, err = templating.ParseOverlays(label, []byte(text))
		template.Layers = append(template.Layers, overlays...)
	case "rewrites":
		if template.OwnRewrites, err = image.ParseRewrites(text); err != nil {
			return fmt.Errorf("%s: %w", label, err)
		}
	case "maxPods":
		text = strings.TrimSpace(text)
		if template.OwnMaxPods, err = strconv.Atoi(text); err != nil || template.OwnMaxPods < 1 {
			return fmt.Errorf("%s: %q must be a whole number, at least 1", label, text)
		}
	}
	template.Warnings = append(template.Warnings, warnings...)
	return err
}
