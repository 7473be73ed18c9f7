package pool

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	quotaRetry = 250 * time.Millisecond
	// quotaLag is how long a quota may go on counting a pod that another caller has deleted.
	quotaLag = time.Second
	// quotaWait is how long a quota is given to release the pods that are known to be terminating.
	quotaWait = 15 * time.Second
)

// awaitQuota retries a creation that a quota has refused, for as long as room may be coming. First it deletes our
// finished pods, which a quota on object counts still includes, and the pods that were added for load.
func (p *Pool) awaitQuota(
	ctx context.Context, spec *podspec.Spec, wanted *corev1.Pod, refusal error,
) (pod *corev1.Pod, created bool, err error) {
	leaving, staying := p.makeRoom(ctx)
	p.log.V(4).Info("Waiting for room in the quota", "pod", wanted.Name, "podsLeaving", leaving, "podsStaying", staying)
	patience := quotaLag
	if leaving > 0 {
		patience = quotaWait
	}
	deadline := time.Now().Add(patience)
	err = wait.PollUntilContextCancel(ctx, quotaRetry, false, func(ctx context.Context) (bool, error) {
		// Look for the pod first: the API server checks the quota before it checks whether the name is taken.
		pod, err = p.get(ctx, wanted.Name)
		if !apierrors.IsNotFound(err) {
			return true, err
		}
		pod, err = p.submit(ctx, spec, wanted, false)
		created = err == nil
		if kube.IsQuotaExceeded(err) {
			refusal = err
			if time.Now().After(deadline) && p.retireAdded(ctx) > 0 { // They are new, or still finishing calls.
				deadline = time.Now().Add(quotaWait)
			}
			return time.Now().After(deadline), nil
		}
		if apierrors.IsAlreadyExists(err) {
			return true, errGone
		}
		return true, err
	})
	if err != nil || created || (pod != nil && pod.UID != "") {
		return pod, created, err
	}
	if problem.ReasonOf(refusal) == problem.PodCountQuota {
		return nil, false, fmt.Errorf("the namespace's quota allows no more pods, and %d of those that it has are fnrunner's: %w",
			staying, refusal)
	}
	return nil, false, refusal
}

// retireAdded retires the pods that were added for load, to make room for a function's first pod. It returns how many of
// them still exist.
func (p *Pool) retireAdded(ctx context.Context) int {
	pods, _ := p.list(ctx, podspec.HashLabel) // Ignore the list error: the caller reports the lack of room.
	added := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podspec.IsAdded(pod) })
	for _, pod := range added {
		if pod.DeletionTimestamp == nil {
			p.discard(pod)
		}
	}
	return len(added)
}

// makeRoom deletes our finished and added pods. It returns how many of our pods are leaving, and how many are staying.
func (p *Pool) makeRoom(ctx context.Context) (leaving, staying int) {
	pods, _ := p.list(ctx, podspec.HashLabel) // Ignore the list error: the caller reports the quota error.
	for _, pod := range pods {
		switch {
		case !podspec.IsOurs(pod):
		case pod.DeletionTimestamp != nil:
			leaving++
		case podstate.HasEnded(pod) || podspec.IsAdded(pod):
			p.discard(pod)
			leaving++
		default:
			staying++
		}
	}
	return leaving, staying
}
