package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// webhookSource is the origin that is recorded for admission's own defaults.
const webhookSource = "webhook"

// A draft is a pod on its way through Admit. Each step changes it only by applying patch operations.
type draft struct {
	Result
	// original is the pod before the steps. Its function's container can be found, but may not be renamed yet.
	original *corev1.Pod
	// authorsName is the name that the function's container arrived with.
	authorsName string
	in          Inputs
	// config is what the registry said about the function's image. It is empty if no lookup was needed.
	config image.Config
	// stages holds the pod after each step whose origin is recorded.
	stages []podspec.Stage
}

// apply adds operations to the patch, unless they would break the contract.
func (d *draft) apply(ops ...templating.Operation) error {
	if len(ops) == 0 {
		return nil
	}
	pod, err := templating.Apply(d.Pod, ops)
	if err != nil {
		return err
	}
	if violations := templating.Check(pod).Violations(); len(violations) > 0 {
		return violations
	}
	d.Pod = pod
	d.Patch = append(d.Patch, ops...)
	return nil
}

// applyFrom is apply, and notes which source asked for the operations.
func (d *draft) applyFrom(source string, ops ...templating.Operation) error {
	if err := d.apply(ops...); err != nil || len(ops) == 0 {
		return err
	}
	d.stages = append(d.stages, podspec.Stage{Source: source, Pod: d.Pod})
	return nil
}

// recordOrigins annotates the pod with which source set which field, unless its creator has done so.
func (d *draft) recordOrigins(context.Context) error {
	if len(d.stages) == 0 || d.original.Annotations[podspec.OriginsAnnotation] != "" {
		return nil
	}
	origins := podspec.TraceOrigins(d.original, d.stages)
	if origins == "" {
		return nil
	}
	return d.apply(annotate(d.Pod, map[string]string{podspec.OriginsAnnotation: origins})...)
}

// add returns the operation that sets a member of an object, or appends to a list if the path ends in "-".
func add[T any](path string, value T) templating.Operation {
	text, _ := json.Marshal(value) // The API's types always encode.
	return templating.Operation{Op: "add", Path: path, Value: text}
}

func remove(path string) templating.Operation { return templating.Operation{Op: "remove", Path: path} }

// underlay returns the operations that give a pod the defaults that it lacks.
func underlay(pod, defaults *corev1.Pod) []templating.Operation {
	var ops []templating.Operation
	for _, addition := range merge.Under(pod, defaults) {
		ops = append(ops, add(addition.Pointer, addition.Value))
	}
	return ops
}

// annotate returns the operations that set annotations, whether or not the pod has them already.
func annotate(pod *corev1.Pod, annotations map[string]string) []templating.Operation {
	const path = "/metadata/annotations"
	if len(pod.Annotations) == 0 && len(annotations) > 0 {
		return []templating.Operation{add(path, annotations)}
	}
	var ops []templating.Operation
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		ops = append(ops, add(merge.Pointer(path, key), annotations[key]))
	}
	return ops
}

// functionPointer returns the JSON Pointer of the function's container.
func functionPointer(pod *corev1.Pod) string {
	name := templating.Function(pod).Name
	index := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name })
	return fmt.Sprintf("/spec/containers/%d", index)
}

func setImage(pod *corev1.Pod, name string) templating.Operation {
	return add(functionPointer(pod)+"/image", name)
}
