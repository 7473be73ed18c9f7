package admission

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// anyArchitectureAnnotation, set to "true", leaves a pod free to run on any node, as where nodes emulate.
const anyArchitectureAnnotation = "fnrunner.dev/any-architecture"

// architectureAffinity returns the operations that keep a pod on nodes that can run both the function's image and
// the wrapper. Either list of architectures is empty if it is not known.
func architectureAffinity(pod *corev1.Pod, function, wrapper []string) ([]templating.Operation, error) {
	isPlaced := pod.Spec.NodeName != "" || pod.Spec.NodeSelector[corev1.LabelArchStable] != ""
	if isPlaced || pod.Annotations[anyArchitectureAnnotation] == "true" {
		return nil, nil
	}
	// Somebody else's pod keeps its own node affinity, and is never refused over its architectures.
	isManaged := podspec.IsManaged(pod)
	hasNodeAffinity := pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil
	if !isManaged && (!isAuthored(pod) || hasNodeAffinity) {
		return nil, nil
	}
	both := wrapper
	if len(function) > 0 {
		wrapperLacks := func(architecture string) bool { return len(wrapper) > 0 && !slices.Contains(wrapper, architecture) }
		both = slices.DeleteFunc(slices.Clone(function), wrapperLacks)
	}
	if len(both) == 0 && len(function) > 0 && isManaged {
		return nil, fmt.Errorf("the function's image is for %s, and fnrunner's wrapper for %s; use a wrapper "+
			"image that has the function's architecture or, if the nodes emulate, annotate the pod with %s=true",
			strings.Join(function, " and "), strings.Join(wrapper, " and "), anyArchitectureAnnotation)
	}
	// With both common architectures no rule is added: other nodes are rare, and GKE acts on a rule that names arm64.
	if len(both) == 0 || (slices.Contains(both, "amd64") && slices.Contains(both, "arm64")) {
		return nil, nil
	}
	return requireArchitectures(pod.Spec.Affinity, both), nil
}

// requireArchitectures adds the requirement to every term of a node affinity, since a node need match only one term.
func requireArchitectures(affinity *corev1.Affinity, architectures []string) []templating.Operation {
	const nodeAffinityPath = "/spec/affinity/nodeAffinity"
	const requiredPath = nodeAffinityPath + "/requiredDuringSchedulingIgnoredDuringExecution"
	requirements := []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: architectures},
	}
	selector := &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: requirements}}}
	nodeAffinity := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: selector}
	switch {
	case affinity == nil:
		return []templating.Operation{add("/spec/affinity", corev1.Affinity{NodeAffinity: nodeAffinity})}
	case affinity.NodeAffinity == nil:
		return []templating.Operation{add(nodeAffinityPath, nodeAffinity)}
	case affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil:
		return []templating.Operation{add(requiredPath, selector)}
	}
	var ops []templating.Operation
	for i, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		path := fmt.Sprintf("%s/nodeSelectorTerms/%d/matchExpressions", requiredPath, i)
		if len(term.MatchExpressions) > 0 {
			ops = append(ops, add(path+"/-", requirements[0]))
		} else if len(term.MatchFields) > 0 { // An empty term matches no node, and must stay so.
			ops = append(ops, add(path, requirements))
		}
	}
	return ops
}
