package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/templating"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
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
		if pods, err = c.Pods(ctx, w); err != nil {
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
	pod, err := kube.Persist(ctx, c.Core, func(ctx context.Context) (*corev1.Pod, error) {
		return c.Core.Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	})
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

// AwaitReady returns when all the pods that a Deployment wants are of its current template, and are ready.
func (c Client) AwaitReady(ctx context.Context, namespace, name string) error {
	obstacle := errors.New("its pods are not ready")
	err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		w, err := c.Get(ctx, namespace, Name{Kind: Deployment, Name: name})
		if err != nil || w.isRolledOut {
			return true, err
		}
		if refusal, ok := c.Refusal(ctx, w); ok {
			return false, refusal
		}
		pods, err := c.Pods(ctx, w)
		for _, pod := range pods {
			if state := podstate.Diagnose(pod); state.Cause != "" {
				obstacle = fmt.Errorf("pod %s: %w", pod.Name, state.Err())
			}
		}
		return false, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("deployment/%s was not ready within --pod-ready-timeout: %w", name, obstacle)
	}
	return err
}

func isRolledOut(d *appsv1.Deployment) bool {
	wanted := ptr.Deref(d.Spec.Replicas, 1)
	return d.Status.ObservedGeneration >= d.Generation &&
		d.Status.Replicas == wanted &&
		d.Status.UpdatedReplicas == wanted &&
		d.Status.AvailableReplicas == wanted
}

// Apply creates or updates a Deployment or a Service, by server-side apply.
func (c Client) Apply(ctx context.Context, namespace string, name Name, object runtime.Object, dryRun bool) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	options := &metav1.PatchOptions{FieldManager: "fnrunner", Force: new(true)}
	if dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	_, err = kube.Persist(ctx, c.Core, func(ctx context.Context) (runtime.Object, error) {
		return c.request(http.MethodPatch, name.Kind, namespace).
			Name(name.Name).
			SetHeader("Content-Type", string(types.ApplyYAMLPatchType)).
			VersionedParams(options, scheme.ParameterCodec).
			Body(body).
			Do(ctx).
			Get()
	})
	return err
}
