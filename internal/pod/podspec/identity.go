package podspec

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// These annotations serve to tell exactly which code a pod runs.
const (
	// refreshAnnotation, set to "true", has the image looked up past any cache.
	refreshAnnotation = "fnrunner.dev/refresh-image"
	// questionAnnotation makes a pod a question about its tag. Its value is the digest that the asker knows, or "none".
	questionAnnotation = "fnrunner.dev/ask-digest"
	// imageCommandAnnotation is on a labelled pod that runs its image's own command. It holds a
	// hash of both, so that it is void in a copy of the pod that has been edited.
	imageCommandAnnotation = "fnrunner.dev/image-command"
	// revisionAnnotation is on a pool's pod, and says which generation of fnrunner filled it in.
	revisionAnnotation = "fnrunner.dev/revision"
	revision           = 2
)

// AskForDigest makes a pod a question. The webhook answers by refusing it, so that neither
// a quota nor a policy has a say. While the tag names the known digest, its look-up is only a HEAD.
func AskForDigest(pod *corev1.Pod, known string) {
	pod.Annotations[questionAnnotation] = cmp.Or(known, "none")
}

// AsksForDigest reports whether a pod is such a question.
func AsksForDigest(pod *corev1.Pod) bool { return pod.Annotations[questionAnnotation] != "" }

// ImageRequest returns the look-up of a pod's image, less its credentials.
func ImageRequest(pod *corev1.Pod) (image.Request, error) {
	ref, err := image.Parse(Image(pod))
	request := image.Request{
		Image:        ref,
		Architecture: pod.Spec.NodeSelector[corev1.LabelArchStable],
		Fresh:        pod.Annotations[refreshAnnotation] == "true",
	}
	if known := pod.Annotations[questionAnnotation]; known != "none" {
		request.KnownDigest = known
	}
	return request, err
}

// pin names the function's image by a digest, in every container that has that image.
func pin(pod *corev1.Pod, digest string) {
	fn := templating.Function(pod)
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.Image == fn.Image {
			c.Image += "@" + digest
		}
	}
	fn.Image += "@" + digest
}

// IsCurrentRevision reports whether a pool's pod was filled in by a webhook that is as new as this program needs.
func IsCurrentRevision(pod *corev1.Pod) bool {
	recorded, err := strconv.Atoi(pod.Annotations[revisionAnnotation])
	return err == nil && recorded >= revision
}

// stamp returns the operations that record how a pod was filled in.
func stamp(original, filled *corev1.Pod) []templating.Operation {
	records := new(corev1.Pod)
	if original.Labels[HashLabel] != "" {
		metav1.SetMetaDataAnnotation(&records.ObjectMeta, revisionAnnotation, strconv.Itoa(revision))
	}
	if templating.NeedsImage(original) {
		metav1.SetMetaDataAnnotation(&records.ObjectMeta, imageCommandAnnotation, commandHash(original, filled))
	}
	if len(filled.Annotations) == 0 {
		return underlay(filled, records)
	}
	var ops []templating.Operation
	for _, key := range slices.Sorted(maps.Keys(records.Annotations)) {
		ops = append(ops, annotation(filled, key, records.Annotations[key])...)
	}
	return ops
}

// commandHash covers a filled pod's digest and argv, and the args that the original gave in place of the image's CMD.
func commandHash(original, filled *corev1.Pod) string {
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
		return pod.Annotations[imageCommandAnnotation] == commandHash(s.pod, pod)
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

// NeedsImage reports whether the function's argv comes from its image, which must then be looked up.
func (s *Spec) NeedsImage() bool { return templating.NeedsImage(s.pod) }

// LookUpKey is the same for all Specs whose images are one question to a registry.
func (s *Spec) LookUpKey() string {
	return Image(s.pod) + " " + s.pod.Spec.NodeSelector[corev1.LabelArchStable]
}
