package pool

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	quotaRetry = 250 * time.Millisecond
	// quotaLag is how long a quota may go on counting a pod that another caller has deleted.
	quotaLag = time.Second
	// quotaWait is how long it is given to notice the pods that are seen to go.
	quotaWait = 15 * time.Second
)

// awaitQuota follows a quota's refusal. It clears away our finished pods, which a
// quota on the number of objects still counts, and those that were added for load. It tries again while room may be coming.
func (p *Pool) awaitQuota(
	ctx context.Context, spec *podspec.Spec, wanted *corev1.Pod, refusal error,
) (pod *corev1.Pod, created bool, err error) {
	leaving, staying := p.makeRoom(ctx)
	patience := quotaLag
	if leaving > 0 {
		patience = quotaWait
	}
	deadline := time.Now().Add(patience)
	err = wait.PollUntilContextCancel(ctx, quotaRetry, false, func(ctx context.Context) (bool, error) {
		// A quota is charged, and so refuses, before the name is found to be in use.
		pod, err = p.get(ctx, wanted.Name)
		if !apierrors.IsNotFound(err) {
			return true, err
		}
		pod, err = p.submit(ctx, spec, wanted, false)
		created = err == nil
		if kube.IsQuotaExceeded(err) {
			refusal = err
			if time.Now().After(deadline) && p.retireAdded(ctx) > 0 { // they are finishing their calls, or are new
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

// retireAdded is for a function that has no room for its first pod. It counts the added pods that are still there.
func (p *Pool) retireAdded(ctx context.Context) int {
	pods, _ := p.list(ctx, podspec.HashLabel) // the lack of room says more
	added := slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !podspec.IsAdded(pod) })
	for _, pod := range added {
		if pod.DeletionTimestamp == nil {
			p.discard(pod)
		}
	}
	return len(added)
}

// makeRoom counts our pods that are on their way out, and those that are not.
func (p *Pool) makeRoom(ctx context.Context) (leaving, staying int) {
	pods, _ := p.list(ctx, podspec.HashLabel) // the quota's refusal says more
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
