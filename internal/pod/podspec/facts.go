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

// IsOurs reports whether a pool created the pod. A pod that has a copy of the labels under another name does not count.
func IsOurs(pod *corev1.Pod) bool {
	hash := pod.Labels[HashLabel]
	return len(hash) > 12 && pod.Labels[podLabel] == pod.Name && strings.Contains(pod.Name, "-"+hash[:12]+"-")
}

// IsManaged reports whether the pod was built from a Spec, for a pool or for a Deployment.
func IsManaged(pod *corev1.Pod) bool { return pod.Labels[managedByLabel] == managedBy }

// HashSelector returns the label selector of the pods that have a Spec's hash.
func HashSelector(hash string) string { return HashLabel + "=" + hash }

// IsLabelled reports whether a pod has a label that makes the webhook treat it as an evaluator.
func IsLabelled(pod *corev1.Pod) bool {
	_, isPorchs := pod.Labels[templating.PorchLabel]
	return isPorchs || pod.Labels[templating.EvaluatorLabel] == "true"
}

// IsEvaluator reports whether a pod is labelled, or is one that a pool filled in without the webhook.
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
	return cmp.Or(pod.Annotations[ImageAnnotation], Image(pod))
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
	n, _ := strconv.Atoi(cmp.Or(Env(pod, evaluator.EnvConcurrency), "1"))
	return max(n, 0)
}

// HasNetwork reports whether a pod's function can reach anything, and so have side effects.
func HasNetwork(pod *corev1.Pod) bool {
	isDenied, _ := strconv.ParseBool(Env(pod, evaluator.EnvNoNetwork))
	return !isDenied
}

// IsAdded reports whether a pool added the pod for a burst of load. The function can do without such a pod.
func IsAdded(pod *corev1.Pod) bool { return IsOurs(pod) && pod.Annotations[addedAnnotation] == "true" }

// TTL returns how long a pool's pod waits for a call before it retires.
func TTL(pod *corev1.Pod) time.Duration {
	ttl, _ := time.ParseDuration(Env(pod, evaluator.EnvIdleTimeout))
	return cmp.Or(ttl, DefaultTTL)
}

// Token returns the secret that a pod's wrapper requires of callers from other addresses, or "".
func Token(pod *corev1.Pod) string { return Env(pod, evaluator.EnvToken) }

// ServiceAccount returns the name of the pod's ServiceAccount.
func ServiceAccount(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, "default")
}

// HasDefaultServiceAccount reports whether the pod has its namespace's default ServiceAccount.
func HasDefaultServiceAccount(pod *corev1.Pod) bool { return ServiceAccount(pod) == "default" }

// InitContainer returns the init container with that name, or the zero value.
func InitContainer(pod *corev1.Pod, name string) corev1.Container {
	if i := initContainerIndex(pod, name); i >= 0 {
		return pod.Spec.InitContainers[i]
	}
	return corev1.Container{}
}

// Env returns the literal value of one of the function's variables, or "". As in Kubernetes, the last entry wins.
func Env(pod *corev1.Pod, name string) string {
	if fn := templating.Function(pod); fn != nil {
		for _, env := range slices.Backward(fn.Env) {
			if env.Name == name {
				return env.Value
			}
		}
	}
	return ""
}

// HasInjectedSidecar reports whether the pod has more sidecars than the Spec asks for, as a service mesh would add.
func (s *Spec) HasInjectedSidecar(pod *corev1.Pod) bool { return sidecars(pod) > sidecars(s.pod) }

// NeedsReady reports whether calls must wait until the pod is Ready: its function may need a sidecar or a readiness gate.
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

func initContainerIndex(pod *corev1.Pod, name string) int {
	return slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
}
