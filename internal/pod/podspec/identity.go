package podspec

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// NeedsImage reports whether the function's argv comes from its image, which must then be looked up.
func (s *Spec) NeedsImage() bool { return templating.NeedsImage(s.pod) }

// LookUpKey is equal for all Specs whose images can share one registry lookup.
func (s *Spec) LookUpKey() string {
	return Image(s.pod) + " " + s.pod.Spec.NodeSelector[corev1.LabelArchStable]
}

// CommandHash returns the value of a filled pod's ImageCommandAnnotation. It covers the pod's digest and argv,
// and any args that the original pod gave in place of the image's CMD.
func CommandHash(original, filled *corev1.Pod) string {
	_, argv := templating.Argv(filled)
	text := fmt.Appendf(nil, "%s %q", Digest(filled), argv)
	if fn := templating.Function(original); len(fn.Command) == 0 && len(fn.Args) > 0 {
		text = fmt.Appendf(text, " %q", fn.Args)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// HasArgv reports whether a pod of the Spec's image runs the argv that the Spec's own pods would.
func (s *Spec) HasArgv(pod *corev1.Pod) bool {
	_, argv := templating.Argv(pod)
	if len(argv) == 0 || (slices.ContainsFunc(argv, expansion.HasReference) && !s.hasEnvironment(pod, argv)) {
		return false
	}
	if s.NeedsImage() {
		return pod.Annotations[ImageCommandAnnotation] == CommandHash(s.pod, pod)
	}
	_, wanted := templating.Argv(s.pod)
	if own := templating.Function(s.pod); len(wanted) == 0 {
		wanted = slices.Concat(own.Command, own.Args)
	}
	return slices.Equal(argv, wanted)
}

// hasEnvironment reports whether the kubelet expands the argv's $(NAME) references in a pod as it would in the Spec's own.
// A variable's value may refer to earlier variables, so those count too.
func (s *Spec) hasEnvironment(pod *corev1.Pod, argv []string) bool {
	referenced := func(fn *corev1.Container) []corev1.EnvVar {
		var found []corev1.EnvVar
		text := strings.Join(argv, " ")
		for _, env := range slices.Backward(fn.Env) {
			if strings.Contains(text, "$("+env.Name+")") {
				found = append(found, withDefaultAPIVersion(env))
				text += " " + env.Value
			}
		}
		return found
	}
	own := templating.Function(s.pod)
	other := templating.Function(pod)
	return equality.Semantic.DeepEqual(referenced(own), referenced(other)) && equality.Semantic.DeepEqual(own.EnvFrom, other.EnvFrom)
}

// withDefaultAPIVersion returns a variable as the API server would store it.
func withDefaultAPIVersion(env corev1.EnvVar) corev1.EnvVar {
	env = *env.DeepCopy()
	if env.ValueFrom != nil && env.ValueFrom.FieldRef != nil {
		env.ValueFrom.FieldRef.APIVersion = "v1"
	}
	return env
}

// pin appends a digest to the function's image, in every container that runs that image.
func pin(pod *corev1.Pod, digest string) {
	fn := templating.Function(pod)
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.Image == fn.Image {
			c.Image += "@" + digest
		}
	}
	fn.Image += "@" + digest
}
