package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/templating"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

const (
	pollPeriod = 250 * time.Millisecond
	// replacementLimit is how long a controller is given to create a pod, as in a rollout that first stops the old ones.
	replacementLimit = time.Minute
)

func isLeaving(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || podstate.HasEnded(pod) }

// Replicas returns the pods behind a name that are not on their way out. While a
// controller is about to create one, it waits. With no error there is at least one.
func (c Client) Replicas(ctx context.Context, namespace string, name Name) ([]*corev1.Pod, error) {
	if name.Kind == Pod {
		return c.pod(ctx, namespace, name.Name)
	}
	var pods []*corev1.Pod
	deadline := time.Now().Add(replacementLimit)
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		w, err := c.Get(ctx, namespace, name)
		if err != nil {
			return false, err
		}
		if pods, err = c.PodsOf(ctx, w); err != nil {
			return false, err
		}
		isBeingReplaced := slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		pods = slices.DeleteFunc(pods, isLeaving)
		if len(pods) > 0 {
			return true, nil
		}
		if refusal, ok := c.Refusal(ctx, w); ok {
			return false, refusal
		}
		isComing := w.wanted > 0 || (w.Kind == Service && isBeingReplaced)
		if !isComing || time.Now().After(deadline) {
			return false, fmt.Errorf("%s has no pods; scale it up, or see `kubectl describe %[1]s`", w)
		}
		return false, nil
	})
	return pods, err
}

func (c Client) pod(ctx context.Context, namespace, name string) ([]*corev1.Pod, error) {
	pod, err := c.GetPod(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	stage := podstate.Diagnose(pod).Stage
	// That it is no evaluator at all would say more.
	if (stage == podstate.Finished || stage == podstate.Terminating) && len(templating.Check(pod)) == 0 {
		return nil, fmt.Errorf("pod %s has finished or is being deleted", name)
	}
	return []*corev1.Pod{pod}, nil
}
