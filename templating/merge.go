package templating

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

// Merge lays layers over a pod, in order, and checks the result against the
// contract. The function's image stays the base's, and a copy-wrapper-server
// container loses its image and command, which Fill supplies.
func Merge(base *corev1.Pod, layers []Layer) (*corev1.Pod, []string, error) {
	pod := base.DeepCopy()
	d := new(decoder)
	// A violation counts only if it remains after the last layer. It is blamed on the first layer that had it.
	faults := map[Finding]error{}
	var violations Findings
	for _, layer := range layers {
		d.source = layer.source
		merged, err := merge.PodOver(pod, layer.patch)
		if err != nil {
			return nil, d.warnings, layer.explain(err)
		}
		pod = new(corev1.Pod)
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(merged, pod); err != nil {
			return nil, d.warnings, layer.explain(err)
		}
		if i := containerIndex(pod.Spec.Containers, FunctionContainer); i >= 0 && Function(base) != nil {
			pod.Spec.Containers[i].Image = Function(base).Image
		}
		d.reserveCopyContainer(pod, layer, merged)
		d.requireImages(pod, layer, merged)
		violations = Check(pod).Violations()
		for _, v := range violations {
			if faults[v] == nil {
				faults[v] = errors.New(d.describe(locate(layer.node, merged, v.Field), "", v.String()))
			}
		}
	}
	for _, v := range violations {
		d.errs = append(d.errs, faults[v])
	}
	return pod, d.warnings, d.err()
}

// MergeService lays a layer from ParseServiceTemplate over a Service.
func MergeService(base *corev1.Service, layer Layer) (*corev1.Service, error) {
	merged, err := merge.ServiceOver(base, layer.patch)
	if err != nil {
		return nil, layer.explain(err)
	}
	service := new(corev1.Service)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(merged, service); err != nil {
		return nil, layer.explain(err)
	}
	return service, nil
}

// explain adds the layer's source to an error from merging it, and the line if that is known.
func (l Layer) explain(err error) error {
	if missing, ok := errors.AsType[*merge.MissingKeyError](err); ok {
		d := &decoder{source: l.source}
		return errors.New(d.describe(locate(l.node, nil, missing.Path), missing.Path, missing.Error()))
	}
	return fmt.Errorf("%s: %w", l.source, err)
}

// reserveCopyContainer removes any image or command that a layer gave the copy container, with a warning.
func (d *decoder) reserveCopyContainer(pod *corev1.Pod, layer Layer, merged merge.Object) {
	i := containerIndex(pod.Spec.InitContainers, CopyContainer)
	if i < 0 {
		return
	}
	copier := &pod.Spec.InitContainers[i]
	if copier.Image != "" || len(copier.Command)+len(copier.Args) > 0 {
		field := fmt.Sprintf("spec.initContainers[%d].image", i)
		problem := CopyContainer + " runs fnrunner's own image and command"
		if copier.Image != "" {
			problem += ", not " + copier.Image
		}
		d.warn(locate(layer.node, merged, field), field, problem)
	}
	copier.Image = ""
	copier.Command = nil
	copier.Args = nil
}

// requireImages refuses a new container with no image. Its author most likely meant the function's container.
func (d *decoder) requireImages(pod *corev1.Pod, layer Layer, merged merge.Object) {
	check := func(list string, containers []corev1.Container) {
		for i, c := range containers {
			if c.Image == "" && c.Name != CopyContainer && c.Name != FunctionContainer && len(d.errs) == 0 {
				field := fmt.Sprintf("spec.%s[%d]", list, i)
				d.fail(locate(layer.node, merged, field), "", Finding{
					Point:   1,
					Field:   field,
					Problem: fmt.Sprintf("the container %q has no image", c.Name),
					Remedy:  `name it "function" to change the function's container`,
				}.String())
			}
		}
	}
	check("containers", pod.Spec.Containers)
	check("initContainers", pod.Spec.InitContainers)
}

// locate returns the node of a layer that is nearest to a field, for its line number. If merged is set,
// the path's indexes refer to that object, and the layer's list items are found by name.
func locate(node *yaml.Node, merged any, path string) *yaml.Node {
	for _, step := range yamlnode.ParsePath(path) {
		next := step.Child(node)
		if items := merge.Objects(merged); step.Key == "" && step.Index < len(items) {
			merged = items[step.Index]
			next = sameItem(node, items[step.Index])
		} else {
			fields, _ := merged.(merge.Object)
			merged = fields[step.Key]
		}
		if next == nil {
			break
		}
		node = next
	}
	return node
}

func sameItem(list *yaml.Node, item merge.Object) *yaml.Node {
	key := "name"
	if _, ok := item["mountPath"]; ok {
		key = "mountPath"
	}
	for _, n := range list.Content {
		if yamlnode.Text(n, key) == item[key] {
			return n
		}
	}
	return nil
}
