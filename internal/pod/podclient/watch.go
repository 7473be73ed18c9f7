package podclient

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// Refresh reads a pod again. It returns ErrGone if the pod has been deleted or replaced.
func (c *Client) Refresh(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	current, err := c.Get(ctx, pod.Name)
	if apierrors.IsNotFound(err) || (err == nil && current.UID != pod.UID) {
		return nil, ErrGone
	}
	return current, err
}

// Watch sends each new version of a pod until ctx ends. It returns ErrGone once the pod has been deleted or replaced.
func (c *Client) Watch(ctx context.Context, pod *corev1.Pod, versions chan<- *corev1.Pod) error {
	// An API server ends a watch at any time, so begin again after a pause.
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return false, c.watchOnce(ctx, pod, versions)
	})
}

func (c *Client) watchOnce(ctx context.Context, pod *corev1.Pod, versions chan<- *corev1.Pod) error {
	pods := c.Kube.Pods(c.Namespace)
	options := metav1.ListOptions{FieldSelector: "metadata.name=" + pod.Name}
	send := func(version *corev1.Pod) {
		select {
		case versions <- version:
		case <-ctx.Done():
		}
	}
	list, err := kube.RetryThroughOutage(ctx, c.Kube, func(ctx context.Context) (*corev1.PodList, error) {
		return pods.List(ctx, options)
	})
	if err != nil {
		return err
	}
	if len(list.Items) == 0 || list.Items[0].UID != pod.UID {
		return ErrGone
	}
	send(&list.Items[0])
	options.ResourceVersion = list.ResourceVersion
	// Use the outer context, since the watch must outlive the time limit of one request.
	watcher, err := kube.RetryThroughOutage(ctx, c.Kube, func(context.Context) (watch.Interface, error) {
		return pods.Watch(ctx, options)
	})
	if err != nil {
		return err
	}
	defer watcher.Stop()
	defer context.AfterFunc(ctx, watcher.Stop)()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Deleted {
			return ErrGone
		}
		if version, isPod := event.Object.(*corev1.Pod); isPod { // Otherwise it is an error, which ends the watch.
			send(version)
		}
	}
	return nil
}

// RanOutOfMemory reports whether a pod was lost because its function ran out of memory. Under cgroup v2 the kernel kills
// the wrapper too, so only the pod's status shows that.
func (c *Client) RanOutOfMemory(ctx context.Context, before *corev1.Pod) bool {
	var isOutOfMemory bool
	hasExited := func(ctx context.Context) (bool, error) {
		pod, err := c.Refresh(ctx, before)
		if err != nil || pod.DeletionTimestamp != nil {
			return true, err
		}
		exit := podstate.ExitSince(before, pod)
		isOutOfMemory = exit != nil && podstate.IsOutOfMemory(pod, templating.FunctionContainer, exit)
		return exit != nil, nil
	}
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Second, true, hasExited) // Unknown counts as no.
	return isOutOfMemory
}
