package podspec

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// This file adjusts a pod to the cluster that it runs in. None of this is in the Spec's hash,
// so two callers share a pod even if they would have adjusted it differently.

var (
	meshOptOutLabels = map[string]string{
		"sidecar.istio.io/inject":   "false",
		"istio.io/dataplane-mode":   "none",
		"kuma.io/sidecar-injection": "disabled",
	}
	meshOptOutAnnotations = map[string]string{
		"linkerd.io/inject":                   "disabled",
		"consul.hashicorp.com/connect-inject": "false",
	}
)

// keepOutOfMeshes opts a pod that needs no network out of sidecar injection, since a sidecar may keep it from retiring.
// It leaves alone a key that a layer has set.
func keepOutOfMeshes(pod *corev1.Pod) {
	if HasNetwork(pod) || Env(pod, evaluator.EnvLoopbackOnly) != "true" {
		return
	}
	isUnset := func(key string) bool { return pod.Labels[key] == "" && pod.Annotations[key] == "" }
	for key, value := range meshOptOutLabels {
		if isUnset(key) {
			pod.Labels[key] = value
		}
	}
	for key, value := range meshOptOutAnnotations {
		if isUnset(key) {
			pod.Annotations[key] = value
		}
	}
}

// spread makes the pods that share a label prefer different nodes, unless a layer has set spread constraints.
func spread(pod *corev1.Pod, label string, matchLabelKeys ...string) {
	if len(pod.Spec.TopologySpreadConstraints) > 0 {
		return
	}
	pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew:           1,
		TopologyKey:       corev1.LabelHostname,
		WhenUnsatisfiable: corev1.ScheduleAnyway,
		LabelSelector:     &metav1.LabelSelector{MatchLabels: map[string]string{label: pod.Labels[label]}},
		MatchLabelKeys:    matchLabelKeys,
	}}
}

// AvoidNode makes a pool's pod prefer any other node. It drops the soft spread constraints, which could outweigh that.
func AvoidNode(pod *corev1.Pod, node string) {
	pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(pod.Spec.TopologySpreadConstraints,
		func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.ScheduleAnyway })
	other := corev1.NodeSelectorRequirement{
		Key:      metav1.ObjectNameField,
		Operator: corev1.NodeSelectorOpNotIn,
		Values:   []string{node},
	}
	preferred := &nodeAffinity(pod).PreferredDuringSchedulingIgnoredDuringExecution
	*preferred = append(*preferred, corev1.PreferredSchedulingTerm{
		Weight:     100,
		Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{other}},
	})
}

// nodeAffinity returns a pod's node affinity, which it creates if there is none.
func nodeAffinity(pod *corev1.Pod) *corev1.NodeAffinity {
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, new(corev1.Affinity))
	pod.Spec.Affinity.NodeAffinity = cmp.Or(pod.Spec.Affinity.NodeAffinity, new(corev1.NodeAffinity))
	return pod.Spec.Affinity.NodeAffinity
}

// RequireArchitectures adds the requirement to every term of a pod's node affinity, since a node need match only one term.
func RequireArchitectures(pod *corev1.Pod, architectures []string) {
	rule := []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelArchStable, Operator: corev1.NodeSelectorOpIn, Values: slices.Clone(architectures)},
	}
	required := &nodeAffinity(pod).RequiredDuringSchedulingIgnoredDuringExecution
	if *required == nil {
		*required = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: rule}}}
		return
	}
	terms := (*required).NodeSelectorTerms
	for i, term := range terms {
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 { // An empty term matches no node, and must stay so.
			terms[i].MatchExpressions = append(term.MatchExpressions, rule...)
		}
	}
}

// WithoutDefaultUser returns a copy of the pod that leaves its uid and gid to the cluster, as OpenShift requires.
// The copy still may not run as root. It reports false if the pod does not have the default uid.
func WithoutDefaultUser(pod *corev1.Pod) (*corev1.Pod, bool) {
	hasDefault := false
	unset := func(id **int64) bool {
		isDefault := ptr.Deref(*id, 0) == Nobody
		if isDefault {
			*id = nil
		}
		return isDefault
	}
	pod = pod.DeepCopy()
	if settings := pod.Spec.SecurityContext; settings != nil && unset(&settings.RunAsUser) {
		hasDefault = true
		unset(&settings.RunAsGroup)
	}
	// AwaitUpload gives the copy container a uid of its own, if the pod has none.
	if settings := InitContainer(pod, templating.CopyContainer).SecurityContext; settings != nil && TakesUpload(pod) {
		hasDefault = unset(&settings.RunAsUser) || hasDefault
	}
	return pod, hasDefault
}

// AffinityHint returns a sentence for the error about a pod that the scheduler cannot place, if fnrunner's own
// node affinity for architectures may be the cause. Otherwise it returns "".
func AffinityHint(pod *corev1.Pod) string {
	isRejected := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && strings.Contains(c.Message, "node affinity/selector")
	})
	nodes := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{})
	if !isRejected || nodes.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return ""
	}
	for _, term := range nodes.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		for _, rule := range slices.Backward(term.MatchExpressions) {
			if rule.Key == corev1.LabelArchStable && rule.Operator == corev1.NodeSelectorOpIn {
				return "the pod needs a node for " + strings.Join(rule.Values, " or ") + ", since only that is in both the function's " +
					"image and fnrunner's wrapper"
			}
		}
	}
	return ""
}
