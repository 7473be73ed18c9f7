package podspec

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// ImageRequest returns the look-up that filling in a pod needs, less its credentials.
func ImageRequest(pod *corev1.Pod) (image.Request, error) {
	ref, err := image.Parse(Image(pod))
	return image.Request{
		Image:        ref,
		Architecture: pod.Spec.NodeSelector[corev1.LabelArchStable],
		Fresh:        pod.Annotations[refreshAnnotation] == "true",
	}, err
}

// Patch is the contract's patch, from what was looked up. For a pod of ours it
// also rules out the nodes that the image has no platform for.
func Patch(pod *corev1.Pod, wrapperImage string, config image.Config) ([]templating.Operation, []string, error) {
	ops, warnings, err := templating.Patch(pod, wrapperImage,
		templating.Image{Digest: config.Digest, Entrypoint: config.Entrypoint, Cmd: config.Cmd})
	if err == nil && len(config.Architectures) > 0 && pod.Labels[managedByLabel] == managedBy {
		ops = append(ops, keepToArchitectures(pod.Spec.Affinity, config.Architectures)...)
	}
	return ops, warnings, err
}

// Fill returns a copy of the pod with its Patch applied.
func Fill(pod *corev1.Pod, wrapperImage string, config image.Config) (*corev1.Pod, error) {
	ops, _, err := Patch(pod, wrapperImage, config)
	if err != nil {
		return nil, err
	}
	return templating.Apply(pod, ops)
}

// WithArgv returns a copy of the pod that the webhook can finish with no look-up.
func WithArgv(pod *corev1.Pod, config image.Config) (*corev1.Pod, error) {
	filled, err := Fill(pod, "left to the webhook", config)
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
	return pod, nil
}

// keepToArchitectures narrows each term, since a node need match only one.
func keepToArchitectures(affinity *corev1.Affinity, architectures []string) (ops []templating.Operation) {
	const nodes, required = "/spec/affinity/nodeAffinity", "/requiredDuringSchedulingIgnoredDuringExecution"
	rule := []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: slices.Clone(architectures)},
	}
	selector := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: rule}}}
	only := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}
	switch {
	case affinity == nil:
		return append(ops, add("/spec/affinity", corev1.Affinity{NodeAffinity: only}))
	case affinity.NodeAffinity == nil:
		return append(ops, add(nodes, only))
	case affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil:
		return append(ops, add(nodes+required, selector))
	}
	for i, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		if at := fmt.Sprintf("%s%s/nodeSelectorTerms/%d/matchExpressions", nodes, required, i); len(term.MatchExpressions) > 0 {
			ops = append(ops, add(at+"/-", rule[0]))
		} else if len(term.MatchFields) > 0 { // an empty term matches no node, and stays so
			ops = append(ops, add(at, rule))
		}
	}
	return ops
}
