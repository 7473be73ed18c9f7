package templating

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

// An Operation is one step of a JSON Patch (RFC 6902). It has the fields Op, Path and Value.
type Operation = merge.Operation

// Patch returns the operations that [Fill] would carry out, and leaves the pod as it is.
// They can be applied to JSON with fields that this package's types do not know.
func Patch(pod *corev1.Pod, wrapperImage string, image Image) (ops []Operation, warnings []string, err error) {
	filled := pod.DeepCopy()
	if warnings, err = Fill(filled, wrapperImage, image); err != nil {
		return nil, nil, err
	}
	return merge.Diff(pod, filled), warnings, nil
}

// Apply returns a copy of the pod with the operations applied.
func Apply(pod *corev1.Pod, ops []Operation) (*corev1.Pod, error) {
	doc, podErr := json.Marshal(pod)
	text, opsErr := json.Marshal(ops)
	patch, err := jsonpatch.DecodePatch(text)
	if err := errors.Join(podErr, opsErr, err); err != nil {
		return nil, err
	}
	if doc, err = patch.Apply(doc); err != nil {
		return nil, err
	}
	filled := new(corev1.Pod)
	return filled, json.Unmarshal(doc, filled)
}

// Fill makes a pod meet the contract, and returns warnings for its author. The image is used only if [NeedsImage]
// is true. For a pod that cannot be filled in, the error is [Findings].
func Fill(pod *corev1.Pod, wrapperImage string, image Image) (warnings []string, err error) {
	if violations := Check(pod).Violations(); len(violations) > 0 {
		return nil, violations
	}
	fn := Function(pod)
	if fn.Name != FunctionContainer {
		warnings = append(warnings, Rename(pod, fn))
	}
	if !wrap(fn, image) {
		return nil, Findings{{
			Point:   4,
			Field:   fmt.Sprintf("spec.containers[%d].command", functionIndex(&pod.Spec)),
			Problem: fmt.Sprintf("the image %s has neither ENTRYPOINT nor CMD", fn.Image),
			Remedy:  "set command to the function's program",
		}}
	}
	if toolsVolumeIndex(&pod.Spec) < 0 {
		emptyDir := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: ToolsVolume, VolumeSource: emptyDir})
	}
	if toolsMountIndex(fn) < 0 {
		fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: ToolsVolume, MountPath: toolsDir, ReadOnly: true})
	}
	return warnings, addCopyContainer(pod, wrapperImage)
}

// Rename names one of a pod's containers "function", and returns a warning for the pod's author. It also updates the
// annotations and the fields that refer to the container by name. [Fill] does this for a pod's only container,
// so Rename is for a caller that can tell which of several containers is the function's.
func Rename(pod *corev1.Pod, container *corev1.Container) (warning string) {
	old := container.Name
	container.Name = FunctionContainer
	for _, key := range []string{"kubectl.kubernetes.io/default-container", "kubectl.kubernetes.io/default-logs-container"} {
		if name, ok := pod.Annotations[key]; ok && name == old {
			pod.Annotations[key] = FunctionContainer
		}
	}
	for _, prefix := range []string{corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix, seccompAnnotationPrefix} {
		if profile, ok := pod.Annotations[prefix+old]; ok {
			delete(pod.Annotations, prefix+old)
			pod.Annotations[prefix+FunctionContainer] = profile
		}
	}
	for _, ref := range resourceFieldRefs(pod) {
		if ref != nil && ref.ContainerName == old && old != "" {
			ref.ContainerName = FunctionContainer
		}
	}
	return fmt.Sprintf(`the container %q was renamed "function", as the function contract requires`, old)
}

const seccompAnnotationPrefix = "container.seccomp.security.alpha.kubernetes.io/"

// resourceFieldRefs returns the resourceFieldRef of each variable and each downward API file. Some may be nil.
func resourceFieldRefs(pod *corev1.Pod) []*corev1.ResourceFieldSelector {
	var refs []*corev1.ResourceFieldSelector
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		for _, env := range container.Env {
			refs = append(refs, ptr.Deref(env.ValueFrom, corev1.EnvVarSource{}).ResourceFieldRef)
		}
	}
	for _, volume := range pod.Spec.Volumes {
		files := ptr.Deref(volume.DownwardAPI, corev1.DownwardAPIVolumeSource{}).Items
		for _, source := range ptr.Deref(volume.Projected, corev1.ProjectedVolumeSource{}).Sources {
			files = slices.Concat(files, ptr.Deref(source.DownwardAPI, corev1.DownwardAPIProjection{}).Items)
		}
		for _, file := range files {
			refs = append(refs, file.ResourceFieldRef)
		}
	}
	return refs
}
