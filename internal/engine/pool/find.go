package pool

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

// findPods lists the Group's pods, deletes those that will never serve, and returns the rest in the order of preference.
func (g *Group) findPods(ctx context.Context) ([]*corev1.Pod, error) {
	if g.replicas != nil {
		return g.findReplicas(ctx)
	}
	pods, err := g.pool.listByHash(ctx, g.spec.Hash)
	if err != nil {
		return nil, err
	}
	// Delete concurrently, since a burst of load leaves many finished pods.
	var clearing sync.WaitGroup
	for i, pod := range pods {
		clearing.Go(func() {
			if g.pool.deleteIfUnfit(ctx, pod) {
				pods[i] = nil
			}
		})
	}
	clearing.Wait()
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return pod == nil })
	sortByPreference(pods)
	g.learnAdmitted(ctx, pods)
	return pods, nil
}

// deleteIfUnfit deletes a pod of ours that will never serve, and reports whether its name is now free. A broken pod's
// cause may have been fixed, and a new pod starts sooner than the kubelet's back-off would allow.
func (p *Pool) deleteIfUnfit(ctx context.Context, pod *corev1.Pod) bool {
	if !podspec.IsOurs(pod) || pod.DeletionTimestamp != nil || podclient.IsLive(pod) {
		return false
	}
	isFree := p.Pods.Discard(ctx, pod)
	pod.DeletionTimestamp = new(metav1.Now()) // Make sure that the Group sends this pod no calls.
	return isFree
}

// sortByPreference puts the pods that are closest to ready first. All processes choose the same first pod, so that the
// others can go idle and retire. The rest are shuffled, so that busy processes spread over them.
func sortByPreference(pods []*corev1.Pod) {
	rank := func(pod *corev1.Pod) podstate.Stage {
		if !podclient.IsLive(pod) {
			return -1
		}
		return podstate.Diagnose(pod).Stage
	}
	byStage := func(a, b *corev1.Pod) int { return cmp.Compare(rank(b), rank(a)) }
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(byStage(a, b), cmp.Compare(podspec.TTL(b), podspec.TTL(a)), strings.Compare(a.Name, b.Name))
	})
	rest := pods[min(1, len(pods)):]
	newRandom().Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
	slices.SortStableFunc(rest, byStage)
}

func (g *Group) identity() podclient.Identity {
	return read(g, func(l *ledger) podclient.Identity { return l.identity })
}

// learnAdmitted finds out by a dry run what admission makes of the Spec, if that could show a listed pod to be right
// and no other pod is. If the dry run fails, such pods stay unused.
func (g *Group) learnAdmitted(ctx context.Context, pods []*corev1.Pod) {
	id := g.identity()
	candidates := slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return !podclient.IsLive(pod) || !id.HasDigest(pod)
	})
	if id.Admitted != nil || len(candidates) == 0 || slices.ContainsFunc(candidates, id.Matches) {
		return
	}
	g.log.V(4).Info("Comparing a pod with a dry run, since it differs from the spec", "pod", candidates[0].Name)
	pod, err := g.pool.Pods.DryRun(ctx, id, id.NewPod(podspec.PodOptions{Namespace: g.pool.Pods.Namespace}))
	if err != nil {
		g.log.V(4).Info("The dry run failed", "err", err)
		return
	}
	g.update(func(l *ledger) { l.identity.Admitted = pod })
}
