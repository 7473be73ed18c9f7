package pool

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// resolvedAnnotation holds "HASH@DIGEST": a Spec's hash, and the digest that the pod's creator resolved its tag to.
const resolvedAnnotation = "fnrunner.dev/resolved"

// An identity is the image and argv that a Group's pods must run. A pod's name and labels do not prove those, since
// anybody can edit a pod and create it again. So every pod passes matches before it gets a call.
type identity struct {
	spec *podspec.Spec
	// digest is "" for an image that is never looked up.
	digest string
	// admitted, if set, is a pod that admission made from the Spec for this process, by a creation or a dry run.
	admitted *corev1.Pod
}

// matches reports whether a pod runs the right image and argv. Usually the Spec alone shows that. If the cluster's
// admission changes either of them, as a webhook for a registry mirror does, the pod must be like the admitted one.
func (i identity) matches(pod *corev1.Pod) bool {
	if i.admitted != nil && haveSameCode(pod, i.admitted) {
		return true
	}
	digest := cmp.Or(i.digest, i.spec.Image.Digest())
	if digest == "" {
		return podspec.Image(pod) == i.spec.RunningImage().String() && i.spec.HasArgv(pod)
	}
	return podspec.Digest(pod) == digest && i.spec.HasArgv(pod)
}

// haveSameCode compares two pods' images and argvs, and the variables that the kubelet would expand in the argvs.
func haveSameCode(a, b *corev1.Pod) bool {
	_, argvA := templating.Argv(a)
	_, argvB := templating.Argv(b)
	if podspec.Image(a) != podspec.Image(b) || !slices.Equal(argvA, argvB) {
		return false
	}
	return slices.Equal(variablesIn(argvA, a), variablesIn(argvB, b))
}

// variablesIn returns the function container's variables that an argv refers to as $(NAME), directly or through another.
func variablesIn(argv []string, pod *corev1.Pod) []string {
	text := strings.Join(argv, " ")
	var variables []string
	for _, env := range slices.Backward(templating.Function(pod).Env) {
		if strings.Contains(text, "$("+env.Name+")") {
			text += " " + env.Value
			variables = append(variables, env.String())
		}
	}
	return variables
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
	return identity{spec: spec, digest: digest}.matches(pod)
}

// matches reports whether a pod runs the Group's image and argv. Attached replicas are checked by whoever finds them.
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
	g.log.V(4).Info("Comparing a pod with a dry run, since its image or argv is not the spec's", "pod", candidates[0].Name)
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
