package podclient

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// resolvedAnnotation holds "HASH@DIGEST": a Spec's hash, and the digest that the pod's creator resolved its tag to.
const resolvedAnnotation = "fnrunner.dev/resolved"

var errWebhookTooOld = problem.New(problem.WebhookTooOld, "fnrunner's webhook in this cluster is of an earlier release")

// An Identity is the code that a function's pods must run. A pod's name and labels do not prove that, since anybody can
// edit a pod and create it again. So every pod passes Matches before it gets a call.
type Identity struct {
	Spec *podspec.Spec
	// Digest is "" for an image that is never looked up.
	Digest string
	// Admitted, if set, is a pod that admission made from the Spec for this process, by a creation or a dry run.
	Admitted *corev1.Pod
}

// Matches reports whether a pod runs the right image and argv, and has no setting that could make them behave differently.
// Usually the Spec alone shows that. If other webhooks change pods, as one for a registry mirror does, the pod must be
// like the admitted one.
func (i Identity) Matches(pod *corev1.Pod) bool {
	base := i.Spec.BasePod()
	if i.Admitted != nil && haveSameImageAndArgv(pod, i.Admitted) && hasSettingsOf(pod, i.Admitted, base) {
		return true
	}
	return i.hasImageAndArgv(pod) && hasSettingsOf(pod, base, base)
}

func (i Identity) hasImageAndArgv(pod *corev1.Pod) bool {
	digest := cmp.Or(i.Digest, i.Spec.Image.Digest())
	if digest == "" {
		return podspec.Image(pod) == i.Spec.RunningImage().String() && i.Spec.HasArgv(pod)
	}
	return podspec.Digest(pod) == digest && i.Spec.HasArgv(pod)
}

func haveSameImageAndArgv(a, b *corev1.Pod) bool {
	_, argvA := templating.Argv(a)
	_, argvB := templating.Argv(b)
	return podspec.Image(a) == podspec.Image(b) && slices.Equal(argvA, argvB)
}

// HasEnvironment reports whether a pod's function has the variables and the working directory of the Spec's.
func (i Identity) HasEnvironment(pod *corev1.Pod) bool {
	base := i.Spec.BasePod()
	return hasEnvironmentOf(pod, base, base)
}

// hasSettingsOf reports whether a pod's function has the environment, working directory and volumes of a model's, and no
// looser isolation. It compares the content only of the variables and volumes that the base pod has, because those that
// other webhooks inject may differ from pod to pod.
func hasSettingsOf(pod, model, base *corev1.Pod) bool {
	if !hasEnvironmentOf(pod, model, base) {
		return false
	}
	for _, volume := range base.Spec.Volumes {
		// DeepDerivative ignores the fields that the model leaves to the API server's defaults.
		if !equality.Semantic.DeepDerivative(volumeSource(model, volume.Name), volumeSource(pod, volume.Name)) {
			return false
		}
	}
	return sets.New(admission.Grants(model)...).HasAll(admission.Grants(pod)...)
}

func hasEnvironmentOf(pod, model, base *corev1.Pod) bool {
	has := templating.Function(pod)
	wants := templating.Function(model)
	if has.WorkingDir != wants.WorkingDir || !equality.Semantic.DeepEqual(has.EnvFrom, wants.EnvFrom) {
		return false
	}
	return (has.Lifecycle == nil) == (wants.Lifecycle == nil) && maps.Equal(environment(pod, base), environment(model, base))
}

// environment returns the function's variables, with the values of those that the base pod sets to a constant.
// It leaves out the wrapper's settings, which the function does not get.
func environment(pod, base *corev1.Pod) map[string]string {
	variables := map[string]string{}
	for _, env := range templating.Function(pod).Env {
		if strings.HasPrefix(env.Name, evaluator.EnvPrefix) {
			continue
		}
		variables[env.Name] = ""
		if slices.ContainsFunc(templating.Function(base).Env, func(other corev1.EnvVar) bool { return other.Name == env.Name }) {
			variables[env.Name] = env.Value
		}
	}
	return variables
}

func volumeSource(pod *corev1.Pod, name string) corev1.VolumeSource {
	for _, volume := range pod.Spec.Volumes {
		if volume.Name == name {
			return volume.VolumeSource
		}
	}
	return corev1.VolumeSource{}
}

// NewPod returns a pod of the Identity, with the contract still to be filled in.
func (i Identity) NewPod(options podspec.PodOptions) *corev1.Pod {
	options.Digest = i.Digest
	pod := i.Spec.Pod(options)
	if i.Digest != "" {
		pod.Annotations[resolvedAnnotation] = i.Spec.Hash + "@" + i.Digest
	}
	return pod
}

// IsUnedited reports whether a pod still runs the image and argv that its creator resolved for a Spec. Only such a pod
// may tell a caller which digest the tag stands for.
func IsUnedited(pod *corev1.Pod, spec *podspec.Spec) bool {
	digest, ok := strings.CutPrefix(pod.Annotations[resolvedAnnotation], spec.Hash+"@")
	if !ok {
		digest = ""
	}
	return Identity{Spec: spec, Digest: digest}.hasImageAndArgv(pod)
}

// HasDigest reports whether a pod's image is pinned to the Digest. Any pod passes if the Digest is "".
func (i Identity) HasDigest(pod *corev1.Pod) bool {
	return i.Digest == "" || podspec.Digest(pod) == i.Digest
}

// CheckAdmitted returns an error if admission has left a pod unfit for calls.
func (i Identity) CheckAdmitted(pod *corev1.Pod) error {
	found := templating.Check(pod)
	switch {
	case len(found) > 0:
		return fmt.Errorf("another admission webhook changed the pod: %w", found)
	case !admission.IsCurrentRevision(pod):
		return errWebhookTooOld
	case !i.HasDigest(pod):
		return fmt.Errorf("another admission webhook changed the pod's image to %s, where %s was wanted", podspec.Image(pod), i.Digest)
	}
	return nil
}

// IsLive reports whether a pod was created by fnrunner, came out of admission fit for calls, and is ready or on its way
// to be.
func IsLive(pod *corev1.Pod) bool {
	isFit := Identity{}.CheckAdmitted(pod) == nil && len(podspec.UnlistedMounts(pod)) == 0
	return isFit && podspec.IsOurs(pod) && podstate.Diagnose(pod).Stage <= podstate.Ready
}

// GivesOnlyInput reports whether a pod's function can read nothing but its image and its call. Only then may an error
// quote its output. A pod that fnrunner did not create never qualifies, since its argv may hold anything.
func GivesOnlyInput(pod *corev1.Pod) bool {
	return podspec.IsOurs(pod) && len(templating.Function(pod).EnvFrom) == 0 &&
		len(admission.Grants(pod)) == 0 && len(environment(pod, pod)) == 0
}
