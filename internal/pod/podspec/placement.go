package podspec

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// What this file does to a pod is no part of its identity, so callers share it whatever each would have done.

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

// keepOutOfMeshes spares a pod with no use for the network a sidecar, which may keep it from retiring.
// A layer that has any of these keys has the last word.
func keepOutOfMeshes(pod *corev1.Pod) {
	if HasNetwork(pod) || setting(pod, evaluator.EnvLoopbackOnly) != "true" {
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

// spread has the pods that share a label prefer different nodes, unless a layer spreads them.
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

// AvoidNode has a pod of ours prefer any other node, above being spread.
func AvoidNode(pod *corev1.Pod, node string) {
	pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(pod.Spec.TopologySpreadConstraints,
		func(c corev1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == corev1.ScheduleAnyway })
	pod.Spec.Affinity = cmp.Or(pod.Spec.Affinity, new(corev1.Affinity))
	pod.Spec.Affinity.NodeAffinity = cmp.Or(pod.Spec.Affinity.NodeAffinity, new(corev1.NodeAffinity))
	other := corev1.NodeSelectorRequirement{
		Key:      metav1.ObjectNameField,
		Operator: corev1.NodeSelectorOpNotIn,
		Values:   []string{node},
	}
	preferred := &pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	*preferred = append(*preferred, corev1.PreferredSchedulingTerm{
		Weight:     100,
		Preference: corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{other}},
	})
}

// WithoutDefaultUser returns a copy of the pod that leaves its uid and gid to the cluster. It still may not run
// as root. It reports false if the pod does not have our default.
func WithoutDefaultUser(pod *corev1.Pod) (*corev1.Pod, bool) {
	settings := pod.Spec.SecurityContext
	if settings == nil || ptr.Deref(settings.RunAsUser, 0) != nobody {
		return pod, false
	}
	pod = pod.DeepCopy()
	pod.Spec.SecurityContext.RunAsUser = nil
	if ptr.Deref(settings.RunAsGroup, 0) == nobody {
		pod.Spec.SecurityContext.RunAsGroup = nil
	}
	return pod, true
}
