package pods

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A checkSubject is an object in a file that would lead to an evaluator pod.
type checkSubject struct {
	Name string
	// Pod is the one that would be sent to the API server, unless Err says why there is none.
	Pod      *corev1.Pod
	Err      error
	Warnings []string

	// node is the pod in the file, at path. It is nil for a template.
	node *yaml.Node
	path string
	// misplacedLabel is the evaluator label of a workload whose pod template lacks it.
	misplacedLabel *yaml.Node
}

// podPaths says where each kind of object has its pod.
var podPaths = map[string]string{
	"Pod": "", "CronJob": "spec.jobTemplate.spec.template.",
	"Deployment": "spec.template.", "StatefulSet": "spec.template.", "DaemonSet": "spec.template.",
	"ReplicaSet": "spec.template.", "ReplicationController": "spec.template.", "Job": "spec.template.",
}

// readSubjects returns a file's pods, workloads and templates. If some pods or workloads are
// labelled as evaluators, it leaves out the others as unrelated.
func readSubjects(source string, objects []*yaml.Node) ([]checkSubject, error) {
	var subjects []checkSubject
	for _, object := range objects {
		if subject, ok := readSubject(source, yamlnode.Expand(object)); ok {
			subjects = append(subjects, subject)
		}
	}
	if len(subjects) == 0 {
		return nil, fmt.Errorf("%s: it holds no pod, workload or pod template", source)
	}
	labelled := func(s checkSubject) bool { return s.node != nil && s.Pod != nil && podspec.IsEvaluator(s.Pod) }
	unlabelled := func(s checkSubject) bool {
		return s.node != nil && s.Pod != nil && !podspec.IsEvaluator(s.Pod) && s.misplacedLabel == nil
	}
	if slices.ContainsFunc(subjects, labelled) {
		return slices.DeleteFunc(subjects, unlabelled), nil
	}
	for i, s := range subjects {
		if unlabelled(s) {
			subjects[i].Warnings = append(s.Warnings,
				fmt.Sprintf("%s: %s: the webhook sees only pods with the label %s=true", source, s.Name, templating.EvaluatorLabel))
		}
	}
	return subjects, nil
}

func readSubject(source string, object *yaml.Node) (s checkSubject, ok bool) {
	kind := yamlnode.Text(object, "kind")
	name := yamlnode.Text(object, "metadata", "name") + yamlnode.Text(object, "metadata", "generateName")
	s.Name = strings.TrimSpace(kind + " " + name)
	path, hasPod := podPaths[kind]
	switch {
	case templates.IsTemplateConfigMap(object) || kind == "PodTemplate" || (kind == "Pod" && name == ""):
		s.Err = s.buildTemplate(source, object)
	case hasPod:
		s.node = yamlnode.Get(object, strings.FieldsFunc(path, func(c rune) bool { return c == '.' })...)
		s.path = path
		if s.node == nil {
			s.Err = fmt.Errorf("%s: line %d: there is no %s", source, object.Line, strings.TrimSuffix(path, "."))
		} else {
			s.Pod, s.Warnings, s.Err = templating.DecodePod(source, s.node)
			s.checkLabel(source, object)
		}
	default:
		return s, false
	}
	return s, true
}

// checkLabel warns of a label that is on a workload and not on its pods.
func (s *checkSubject) checkLabel(source string, object *yaml.Node) {
	label := yamlnode.Get(object, "metadata", "labels", templating.EvaluatorLabel)
	if label == nil || label.Value != "true" || s.Pod == nil || podspec.IsLabelled(s.Pod) {
		return
	}
	s.misplacedLabel = label
	s.Warnings = append(s.Warnings, fmt.Sprintf(
		"%s: line %d: %s has the label %s, but its pods do not, so the webhook will not see them; add it to %smetadata.labels",
		source, label.Line, s.Name, templating.EvaluatorLabel, s.path))
}

// buildTemplate tries a template with each of its overlays, and takes the pod for an image that no overlay selects.
func (s *checkSubject) buildTemplate(source string, object *yaml.Node) error {
	template, err := templates.FromNode(source, object)
	s.Warnings = template.Warnings
	if err != nil {
		return err
	}
	specs, warnings, err := templates.Examples(template)
	s.Warnings = append(s.Warnings, warnings...)
	if err != nil {
		return err
	}
	// A pod has a Service only if its caller asks for one, so the pod that is reported on has none.
	spec, _, err := podspec.Build(specs[0].Image, template, podspec.Settings{})
	if err != nil {
		return err
	}
	s.Pod = spec.Pod(podspec.PodOptions{})
	return nil
}

// locate turns the path of a field in the pod into its path in the object, with its line.
func (s checkSubject) locate(field string) string {
	if s.node == nil {
		return field
	}
	node := yamlnode.Nearest(s.node, yamlnode.ParsePath(field))
	return fmt.Sprintf("%s%s (line %d)", s.path, field, node.Line)
}
