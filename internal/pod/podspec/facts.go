package podspec

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// HashLabel marks a pod or a Service as ours, and holds its Spec's hash.
	HashLabel = "fnrunner.dev/hash"
	// TemplateAnnotation holds the Source of a pod's template.
	TemplateAnnotation = "fnrunner.dev/template"
	// TemplateVersionAnnotation holds that template's Version.
	TemplateVersionAnnotation = "fnrunner.dev/template-version"

	managedByLabel, managedBy = "app.kubernetes.io/managed-by", "fnrunner"

	podLabel        = "fnrunner.dev/pod"
	imageAnnotation = "fnrunner.dev/image"
	// TrialAnnotation is on a dry run that tests admission. The webhook makes the wrapper its function.
	TrialAnnotation = "fnrunner.dev/trial"
)

// IsOurs reports whether a pool created the pod. A copy of its labels on a pod
// of another name does not count.
func IsOurs(pod *corev1.Pod) bool {
	hash := pod.Labels[HashLabel]
	return len(hash) > 12 && pod.Labels[podLabel] == pod.Name && strings.Contains(pod.Name, "-"+hash[:12]+"-")
}

// HashSelector is the label selector of the pods that have a Spec's hash.
func HashSelector(hash string) string { return HashLabel + "=" + hash }

// IsLabelled reports whether a pod has a label that makes the webhook treat it as an evaluator.
func IsLabelled(pod *corev1.Pod) bool {
	_, porchs := pod.Labels[templating.PorchLabel]
	return porchs || pod.Labels[templating.EvaluatorLabel] == "true"
}

// IsEvaluator also holds for our own pods that were filled in without the webhook.
func IsEvaluator(pod *corev1.Pod) bool { return IsLabelled(pod) || IsOurs(pod) }

// Image returns the function's image as the spec has it.
func Image(pod *corev1.Pod) string {
	if fn := templating.Function(pod); fn != nil {
		return fn.Image
	}
	return ""
}

// WrittenImage returns the function's image as it was named before any rewrite rule.
func WrittenImage(pod *corev1.Pod) string {
	return cmp.Or(pod.Annotations[imageAnnotation], Image(pod))
}

// Digest returns the digest that the function's image is pinned to, if any.
func Digest(pod *corev1.Pod) string {
	_, _, digest := image.Split(Image(pod))
	return digest
}

// Port returns the port on which a pod's wrapper serves calls.
func Port(pod *corev1.Pod) int {
	flags, _ := templating.Argv(pod)
	port := 0
	for i, flag := range flags {
		if name, value, inline := strings.Cut(flag, "="); name == "--port" || name == "-port" {
			if !inline && i+1 < len(flags) {
				value = flags[i+1]
			}
			port, _ = strconv.Atoi(value)
		}
	}
	return cmp.Or(port, evaluator.Port)
}

// Concurrency returns the number of calls that a pod runs at once; 0 is any number.
func Concurrency(pod *corev1.Pod) int {
	n, _ := strconv.Atoi(cmp.Or(setting(pod, evaluator.EnvConcurrency), "1"))
	return max(n, 0)
}

// HasNetwork reports whether a pod's function can reach anything, and so have side effects.
func HasNetwork(pod *corev1.Pod) bool {
	cut, _ := strconv.ParseBool(setting(pod, evaluator.EnvNoNetwork))
	return !cut
}

// IsAdded reports whether a pod of ours was added for load, so that no call depends on it.
func IsAdded(pod *corev1.Pod) bool { return IsOurs(pod) && pod.Annotations[addedAnnotation] == "true" }

// TTL returns how long a pod of ours waits for a call before it retires.
func TTL(pod *corev1.Pod) time.Duration {
	ttl, _ := time.ParseDuration(setting(pod, evaluator.EnvIdleTimeout))
	return cmp.Or(ttl, DefaultTTL)
}

// Token returns what a pod's callers must know, if anything.
func Token(pod *corev1.Pod) string { return setting(pod, evaluator.EnvToken) }

func setting(pod *corev1.Pod, name string) string {
	if fn := templating.Function(pod); fn != nil {
		for _, env := range slices.Backward(fn.Env) {
			if env.Name == name {
				return env.Value
			}
		}
	}
	return ""
}

// HasInjectedSidecar reports whether something, such as a mesh, has put a
// container beside those that the Spec asks for.
func (s *Spec) HasInjectedSidecar(pod *corev1.Pod) bool { return sidecars(pod) > sidecars(s.pod) }

// NeedsReady holds for a pod whose function may depend on something beside it.
func NeedsReady(pod *corev1.Pod) bool { return len(pod.Spec.ReadinessGates) > 0 || sidecars(pod) > 0 }

func sidecars(pod *corev1.Pod) int {
	n := len(pod.Spec.Containers) - 1
	for _, c := range pod.Spec.InitContainers {
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			n++
		}
	}
	return n
}

// MissedWebhook reports whether a pod has the label, and was created without being filled in.
func MissedWebhook(pod *corev1.Pod) bool {
	return pod.Labels[templating.EvaluatorLabel] == "true" && len(templating.Check(pod)) > 0
}

// MissedWebhookCause and MissedWebhookRemedy describe such a pod.
const (
	MissedWebhookCause  = "it has the label, but the fnrunner webhook did not see it when it was created"
	MissedWebhookRemedy = "recreate it once the webhook is installed, outside kube-system and fnrunner-system"
)
