package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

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
			return false, fmt.Errorf("%s has no pods; scale it up, or see `kubectl describe %[1]s -n %s`", w, namespace)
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

// refusalPatience is how long a Deployment's pods may be refused before AwaitRollout gives up.
const refusalPatience = 3 * time.Second

// ErrNotRolledOut means that the context's deadline passed during AwaitRollout.
var ErrNotRolledOut = errors.New("did not roll out in time")

// AwaitRollout waits until all of a Deployment's replicas are updated and available, and its old pods are gone. It fails
// early if the new pods are refused or broken.
func (c Client) AwaitRollout(ctx context.Context, namespace, name string) error {
	obstacle := errors.New("its pods are not ready")
	lastAdmitted := time.Now()
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		w, err := c.Get(ctx, namespace, Name{Kind: Deployment, Name: name})
		if err != nil {
			return false, err
		}
		refusal, isRefused := c.Refusal(ctx, w)
		if !isRefused {
			lastAdmitted = time.Now()
		} else if time.Since(lastAdmitted) > refusalPatience {
			return false, refusal
		}
		pods, err := c.PodsOf(ctx, w)
		pods = slices.DeleteFunc(pods, podstate.HasEnded)
		for _, pod := range pods {
			state := podstate.Investigate(ctx, c, pod)
			if state.Cause == "" {
				continue
			}
			obstacle = fmt.Errorf("pod %s/%s cannot start: %w", namespace, pod.Name, state.Err())
			if state.Stage == podstate.Broken && isOfTemplate(pod, &w.Template) {
				return false, obstacle
			}
		}
		return w.isRolledOut && len(pods) == int(w.wanted), err
	})
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("deployment/%s %w: %w", name, ErrNotRolledOut, obstacle)
	}
	return err
}

// isOfTemplate reports whether a pod comes from a Deployment's current template, and not from an earlier, failed
// rollout.
func isOfTemplate(pod, template *corev1.Pod) bool {
	has := pod.Spec.Containers[0]
	wants := template.Spec.Containers[0]
	return has.Image == wants.Image && slices.Equal(has.Args, wants.Args) &&
		len(pod.Spec.ImagePullSecrets) >= len(template.Spec.ImagePullSecrets)
}

func isRolledOut(d *appsv1.Deployment) bool {
	wanted := ptr.Deref(d.Spec.Replicas, 1)
	return d.Status.ObservedGeneration >= d.Generation &&
		d.Status.UpdatedReplicas == wanted &&
		d.Status.AvailableReplicas == wanted
}
