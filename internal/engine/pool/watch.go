package pool

import (
	"context"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A podUpdate is a pod's new version, or the error that ended the watch.
type podUpdate struct {
	pod *corev1.Pod
	err error
}

// watch sends each new version of a pod, and errGone when the pod has been deleted or replaced.
func (p *Pool) watch(ctx context.Context, pod *corev1.Pod) <-chan podUpdate {
	updates := make(chan podUpdate)
	send := func(update podUpdate) {
		select {
		case updates <- update:
		case <-ctx.Done():
		}
	}
	stillExists := func(store cache.Store) (bool, error) {
		if len(store.List()) == 0 {
			return false, errGone
		}
		return false, nil
	}
	relay := func(event watch.Event) (bool, error) { //nolint:unparam // Only an error ends the watch.
		next, ok := event.Object.(*corev1.Pod)
		if !ok || event.Type == watch.Deleted || next.UID != pod.UID {
			return false, errGone
		}
		send(podUpdate{pod: next})
		return false, nil
	}
	go func() {
		// Silence the informer, which would log the errors that the caller reports.
		watching, fail := context.WithCancelCause(logr.NewContext(ctx, logr.Discard()))
		defer fail(nil)
		_, err := watchtools.UntilWithSync(watching, p.listWatch(pod.Name, fail), &corev1.Pod{}, stillExists, relay)
		if watching.Err() != nil {
			err = context.Cause(watching)
		}
		if ctx.Err() == nil {
			send(podUpdate{err: err})
		}
	}()
	return updates
}

// listWatch lists and watches one pod. It calls fail for the errors that an informer would retry forever, such as a
// missing RBAC permission or a long outage, but not for a request that was cancelled.
func (p *Pool) listWatch(name string, fail func(error)) cache.ListerWatcher {
	pods := p.options.Client.Pods(p.Namespace())
	selector := fields.OneTermEqualSelector("metadata.name", name).String()
	listWatch := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			// Ignore the informer's options, which would accept a cached list from before the pod's creation.
			list, err := kube.RetryThroughOutage(ctx, p.options.Client, func(ctx context.Context) (*corev1.PodList, error) {
				return pods.List(ctx, metav1.ListOptions{FieldSelector: selector})
			})
			if err != nil && ctx.Err() == nil {
				fail(err)
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector
			// Use the outer context, since the watch must outlive the time limit of one request.
			w, err := kube.RetryThroughOutage(ctx, p.options.Client, func(context.Context) (watch.Interface, error) {
				return pods.Watch(ctx, options)
			})
			if err != nil && ctx.Err() == nil && !apierrors.IsResourceExpired(err) && !apierrors.IsGone(err) {
				fail(err)
			}
			return w, err
		},
	}
	return cache.ToListWatcherWithWatchListSemantics(listWatch, listFirst{})
}

// listFirst makes the informer begin with a list, which every API server supports, and not with a streaming watch.
type listFirst struct{}

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }
