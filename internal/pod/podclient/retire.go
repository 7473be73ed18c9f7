package podclient

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// DefaultReadyTimeout is how long a pod may take to start by default. It is long enough for an autoscaler to add a node.
const DefaultReadyTimeout = 5 * time.Minute

// cleanUpLimit bounds a deletion that goes on after its caller has been interrupted.
const cleanUpLimit = 10 * time.Second

// Retire deletes a pod, with a grace period in which it can finish its calls.
func Retire(ctx context.Context, client corev1client.PodsGetter, pod *corev1.Pod) error {
	return deletePod(ctx, client, pod, gracePeriod(pod))
}

// gracePeriod returns the seconds that a deleted pod gets to finish its calls. It is zero, which forces the deletion,
// only for a pod that cannot be serving a call.
func gracePeriod(pod *corev1.Pod) int64 {
	isOurs := podspec.IsOurs(pod)
	hasNoWrapper := isOurs && len(templating.Check(pod)) > 0
	if podstate.HasEnded(pod) || pod.Spec.NodeName == "" || hasNoWrapper {
		return 0
	}
	own := int64(corev1.DefaultTerminationGracePeriodSeconds)
	if pod.Spec.TerminationGracePeriodSeconds != nil {
		own = *pod.Spec.TerminationGracePeriodSeconds
	}
	if !isOurs {
		return own
	}
	// Our pods have a short grace period, because some sidecars ignore SIGTERM. Extend it if a call may be running.
	if podstate.Diagnose(pod).Stage == podstate.Broken && !podstate.IsRunning(pod) {
		return max(own, 1)
	}
	return max(own, int64(evaluator.DefaultTimeout.Seconds()))
}

// Discard retires a pod, even if ctx has ended. It reports whether the pod's name is now free.
func (c *Client) Discard(ctx context.Context, pod *corev1.Pod) bool {
	klog.FromContext(ctx).V(4).Info("Deleting a pod",
		"pod", pod.Name, "stage", podstate.Diagnose(pod).Stage.String(), "added", podspec.IsAdded(pod))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	return Retire(ctx, c.Kube, pod) == nil && gracePeriod(pod) == 0 && len(pod.Finalizers) == 0
}

// ForceDelete deletes a pod that serves no call, with no grace period, even if ctx has ended.
// It ignores errors, since the pod also ends by itself.
func (c *Client) ForceDelete(ctx context.Context, pod *corev1.Pod) {
	klog.FromContext(ctx).V(4).Info("Deleting a pod at once", "pod", pod.Name)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	_ = deletePod(ctx, c.Kube, pod, 0)
}

// ForceDeleteAll calls ForceDelete for each pod of a Spec, which must be private to this process.
func (c *Client) ForceDeleteAll(ctx context.Context, spec *podspec.Spec) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpLimit)
	defer cancel()
	pods, _ := c.List(ctx, podspec.HashSelector(spec.Hash))
	for _, pod := range pods {
		c.ForceDelete(ctx, pod)
	}
}

func deletePod(ctx context.Context, client corev1client.PodsGetter, pod *corev1.Pod, grace int64) error {
	// Delete by UID, since another process may have created a new pod with the same name.
	options := metav1.DeleteOptions{GracePeriodSeconds: &grace, Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	_, err := kube.Request(ctx, func(ctx context.Context) (struct{}, error) {
		err := client.Pods(pod.Namespace).Delete(ctx, pod.Name, options)
		if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
			return struct{}{}, nil
		}
		return struct{}{}, err
	})
	return err
}

// IsAbandoned reports whether a pod of ours never started, and is so old that nobody should be waiting for it. Such a
// pod has no wrapper to retire it. If it is deleted, a process that is still waiting creates another.
func IsAbandoned(pod *corev1.Pod, readyTimeout time.Duration, now time.Time) bool {
	limit := podspec.TTL(pod)
	if pod.Spec.NodeName == "" {
		limit = min(limit, 2*max(readyTimeout, DefaultReadyTimeout))
	}
	return podstate.NeverStarted(pod) && now.Sub(pod.CreationTimestamp.Time) > limit
}
