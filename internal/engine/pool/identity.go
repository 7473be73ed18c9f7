package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// resolvedAnnotation holds "HASH@DIGEST": a Spec's hash, and the digest that the pod's creator resolved its tag to.
const resolvedAnnotation = "fnrunner.dev/resolved"

// An identity is the code that a Group's pods must run. A pod's name and labels do not prove that, since anybody can
// edit a pod and create it again. So every pod passes matches before it gets a call.
type identity struct {
	spec *podspec.Spec
	// digest is "" for an image that is never looked up.
	digest string
	// admitted, if set, is a pod that admission made from the Spec for this process, by a creation or a dry run.
	admitted *corev1.Pod
}

// matches reports whether a pod runs the right image and argv, and has no setting that could make them behave differently.
// Usually the Spec alone shows that. If other webhooks change pods, as one for a registry mirror does, the pod must be
// like the admitted one.
func (i identity) matches(pod *corev1.Pod) bool {
	base := i.spec.BasePod()
	if i.admitted != nil && haveSameImageAndArgv(pod, i.admitted) && hasSettingsOf(pod, i.admitted, base) {
		return true
	}
	return i.hasImageAndArgv(pod) && hasSettingsOf(pod, base, base)
}

func (i identity) hasImageAndArgv(pod *corev1.Pod) bool {
	digest := cmp.Or(i.digest, i.spec.Image.Digest())
	if digest == "" {
		return podspec.Image(pod) == i.spec.RunningImage().String() && i.spec.HasArgv(pod)
	}
	return podspec.Digest(pod) == digest && i.spec.HasArgv(pod)
}

func haveSameImageAndArgv(a, b *corev1.Pod) bool {
	_, argvA := templating.Argv(a)
	_, argvB := templating.Argv(b)
	return podspec.Image(a) == podspec.Image(b) && slices.Equal(argvA, argvB)
}

// hasSettingsOf reports whether a pod's function has the environment, working directory and volumes of a model's, and no
// looser isolation. It compares the content only of the variables and volumes that the base pod has, because those that
// other webhooks inject may differ from pod to pod.
func hasSettingsOf(pod, model, base *corev1.Pod) bool {
	has := templating.Function(pod)
	wants := templating.Function(model)
	if has.WorkingDir != wants.WorkingDir || !equality.Semantic.DeepEqual(has.EnvFrom, wants.EnvFrom) {
		return false
	}
	if (has.Lifecycle == nil) != (wants.Lifecycle == nil) {
		return false
	}
	if !maps.Equal(environment(pod, base), environment(model, base)) {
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

// newPod returns a pod of the identity, with the contract still to be filled in.
func (i identity) newPod(options podspec.PodOptions) *corev1.Pod {
	options.Digest = i.digest
	pod := i.spec.Pod(options)
	if i.digest != "" {
		pod.Annotations[resolvedAnnotation] = i.spec.Hash + "@" + i.digest
	}
	return pod
}

// isUnedited reports whether a pod still runs the image and argv that its creator resolved for a Spec. Only such a pod
// may tell a caller which digest the tag stands for.
func isUnedited(pod *corev1.Pod, spec *podspec.Spec) bool {
	digest, ok := strings.CutPrefix(pod.Annotations[resolvedAnnotation], spec.Hash+"@")
	if !ok {
		digest = ""
	}
	return identity{spec: spec, digest: digest}.hasImageAndArgv(pod)
}

// matches reports whether a pod matches the Group's identity. Attached replicas are checked by whoever finds them.
func (g *Group) matches(pod *corev1.Pod) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ledger.attached || g.ledger.identity.matches(pod)
}

func (g *Group) identity() identity {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.ledger.identity
}

func (g *Group) noteAdmitted(pod *corev1.Pod) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ledger.identity.admitted = pod
}

// learnAdmitted finds out by a dry run what admission makes of the Spec, if that could show a listed pod to be right
// and no other pod is. If the dry run fails, such pods stay unused.
func (g *Group) learnAdmitted(ctx context.Context, pods []*corev1.Pod) {
	id := g.identity()
	candidates := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !isLive(pod) || !runsDigest(pod, id.digest)
	})
	if id.admitted != nil || len(candidates) == 0 || slices.ContainsFunc(candidates, id.matches) {
		return
	}
	g.log.V(4).Info("Comparing a pod with a dry run, since it differs from the spec", "pod", candidates[0].Name)
	pod, err := g.pool.fillIn(ctx, g.spec, id.newPod(podspec.PodOptions{Namespace: g.pool.Namespace()}))
	if err == nil {
		pod, err = g.pool.submit(ctx, g.spec, withAnyName(pod), true)
	}
	if err == nil {
		err = checkAdmitted(pod, id.digest)
	}
	if err != nil {
		g.log.V(4).Info("The dry run failed", "err", err)
		return
	}
	g.noteAdmitted(pod)
}

// runsDigest reports whether a pod's image is pinned to a digest. Any pod passes if the digest is "".
func runsDigest(pod *corev1.Pod, digest string) bool {
	return digest == "" || podspec.Digest(pod) == digest
}
