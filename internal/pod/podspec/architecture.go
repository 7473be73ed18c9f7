package podspec

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// anyArchitectureAnnotation, set to "true", leaves a pod free to run on any node, as under emulation.
const anyArchitectureAnnotation = "fnrunner.dev/any-architecture"

// architectureRule keeps a pod to what both of its images have. Either list is empty if it is not known.
func architectureRule(pod *corev1.Pod, function, wrapper []string) ([]templating.Operation, error) {
	isOurs := pod.Labels[managedByLabel] == managedBy
	hasNodeAffinity := pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil
	isPlaced := pod.Spec.NodeName != "" || pod.Spec.NodeSelector[corev1.LabelArchStable] != ""
	if isPlaced || pod.Annotations[anyArchitectureAnnotation] == "true" || (!isOurs && (!GetsDefaults(pod) || hasNodeAffinity)) {
		return nil, nil
	}
	both := wrapper
	if len(function) > 0 {
		wrapperLacks := func(architecture string) bool { return len(wrapper) > 0 && !slices.Contains(wrapper, architecture) }
		both = slices.DeleteFunc(slices.Clone(function), wrapperLacks)
	}
	if len(both) == 0 && len(function) > 0 && isOurs {
		return nil, fmt.Errorf("the function's image is for %s, and fnrunner's wrapper for %s; install fnrunner from a "+
			"release archive or `make install ARCHS=...`, or, if the nodes emulate, annotate the pod with %s=true",
			strings.Join(function, " and "), strings.Join(wrapper, " and "), anyArchitectureAnnotation)
	}
	// Nodes of other kinds are rare, and a rule with two values has effects of its own on GKE.
	if len(both) == 0 || (slices.Contains(both, "amd64") && slices.Contains(both, "arm64")) {
		return nil, nil
	}
	return keepToArchitectures(pod.Spec.Affinity, both), nil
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
