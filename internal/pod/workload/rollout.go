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
)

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
