package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	pollPeriod = 250 * time.Millisecond
	// replacementLimit is how long Replicas waits for a controller to create a pod, as in a rollout that stops the old
	// pods first.
	replacementLimit = time.Minute
)

func isLeaving(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || podstate.HasEnded(pod) }

// Replicas returns the pods behind a name, without those that have ended or are terminating. If there are none and a
// controller is about to create one, it waits. It returns at least one pod, or an error.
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
	// Return a finished pod that breaks the contract, so that the caller reports that more basic problem.
	if (stage == podstate.Finished || stage == podstate.Terminating) && len(templating.Check(pod)) == 0 {
		return nil, fmt.Errorf("pod %s has finished or is being deleted", name)
	}
	return []*corev1.Pod{pod}, nil
}
