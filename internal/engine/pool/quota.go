package pool

import (
	"context"
	"fmt"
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
	// quotaWait is how long it is given to notice the pods that are seen to go.
	quotaWait = 15 * time.Second
)

// awaitQuota follows a quota's refusal. It clears away our finished pods, which a
// quota on the number of objects still counts, and tries again while room may be coming.
func (p *Pool) awaitQuota(
	ctx context.Context, spec *podspec.Spec, wanted *corev1.Pod, refusal error,
) (pod *corev1.Pod, created bool, err error) {
	leaving, staying := p.clearFinished(ctx)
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

// clearFinished counts our pods that are on their way out, and those that are not.
func (p *Pool) clearFinished(ctx context.Context) (leaving, staying int) {
	pods, _ := p.list(ctx, podspec.HashLabel) // the quota's refusal says more
	for _, pod := range pods {
		switch {
		case !podspec.IsOurs(pod):
		case pod.DeletionTimestamp != nil:
			leaving++
		case podstate.HasEnded(pod):
			p.discard(pod)
			leaving++
		default:
			staying++
		}
	}
	return leaving, staying
}
