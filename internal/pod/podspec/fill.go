package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Wrapper is the wrapper's image. Its Architectures are empty if they are not known.
type Wrapper struct {
	Image         string
	Architectures []string
}

// Patch is the contract's patch, from what was looked up. It also names the registry that
// was asked, and cannot be used with the nodes that an image has no platform for.
func Patch(pod *corev1.Pod, wrapper Wrapper, config image.Config) ([]templating.Operation, []string, error) {
	looked := templating.Image{Digest: config.Digest, Entrypoint: config.Entrypoint, Cmd: config.Cmd}
	ops, warnings, err := templating.Patch(pod, wrapper.Image, looked)
	if err != nil || len(ops) == 0 {
		return nil, warnings, err
	}
	if config.Warning != "" {
		warnings = append(warnings, config.Warning)
	}
	if ref, err := image.Parse(Image(pod)); err == nil && config.Digest != "" && ref.Qualified() != ref.String() {
		name, _, _ := strings.Cut(ref.Qualified(), "@")
		ops = append(ops, add(imagePointer(pod), name+"@"+config.Digest))
	}
	rule, err := architectureRule(pod, config.Architectures, wrapper.Architectures)
	if err != nil {
		return nil, nil, err
	}
	ops = append(ops, rule...)
	filled, err := templating.Apply(pod, ops)
	if err != nil {
		return nil, nil, err
	}
	return slices.Concat(ops, WorkspaceOperations(pod, filled, config), stamp(pod, filled)), warnings, nil
}

func annotation(pod *corev1.Pod, key, value string) []templating.Operation {
	if len(pod.Annotations) == 0 {
		return []templating.Operation{add("/metadata/annotations", map[string]string{key: value})}
	}
	return []templating.Operation{add(merge.Pointer("/metadata/annotations", key), value)}
}

func imagePointer(pod *corev1.Pod) string { return functionPointer(pod) + "/image" }

func functionPointer(pod *corev1.Pod) string {
	name := templating.Function(pod).Name
	index := slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == name })
	return fmt.Sprintf("/spec/containers/%d", index)
}

// Fill returns a copy of the pod with its Patch applied.
func Fill(pod *corev1.Pod, wrapper Wrapper, config image.Config) (*corev1.Pod, error) {
	ops, _, err := Patch(pod, wrapper, config)
	if err != nil {
		return nil, err
	}
	return templating.Apply(pod, ops)
}

// WithArgv returns a copy of the pod that the webhook can finish with no look-up.
func WithArgv(pod *corev1.Pod, config image.Config) (*corev1.Pod, error) {
	filled, err := Fill(pod, Wrapper{Image: "left to the webhook"}, config)
	if err != nil {
		return nil, err
	}
	pod = pod.DeepCopy()
	fn := templating.Function(pod)
	from := templating.Function(filled)
	fn.Image = from.Image
	fn.Command = from.Command
	fn.Args = from.Args
	pod.Spec.Affinity = filled.Spec.Affinity
	pod.Annotations[imageCommandAnnotation] = filled.Annotations[imageCommandAnnotation]
	return pod, nil
}
