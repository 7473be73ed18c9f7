package keepconn

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/podstate"
)

const (
	// prepareAhead opens tunnels to the namespace's newest pods after a login, and caches their functions'
	// listings, so that each later step of a pipeline costs one round trip. BenchmarkShortcuts weighs it.
	prepareAhead = true
	// maxAhead is how many pods are prepared before any command has asked for them.
	maxAhead = 8
)

// prepareNewestPods reports no error, since a command that wants one of the pods meets it too.
func (u *upstream) prepareNewestPods() {
	if !prepareAhead {
		return
	}
	ctx, cancel := context.WithTimeout(u.life, kube.RequestLimit)
	defer cancel()
	list, err := u.core.Pods(u.login.Namespace).List(ctx, metav1.ListOptions{LabelSelector: podspec.HashLabel, Limit: 100})
	if err != nil {
		return
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !podspec.IsOurs(&pod) || podspec.HasNetwork(&pod) || podstate.Diagnose(&pod).Stage != podstate.Ready
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, pod := range pods[:min(len(pods), maxAhead)] {
		go u.openTunnelTo(&pod)
		go u.cacheListingOf(&pod)
	}
}

func (u *upstream) openTunnelTo(pod *corev1.Pod) {
	to := dial.Endpoint{Namespace: pod.Namespace, Pod: pod.Name, Port: podspec.Port(pod)}
	_ = u.tunnels.open(u.life, tunnelRequest{To: to, UID: pod.UID, isReady: true})
}

// cacheListingOf makes the request by which a command finds the pods of this one's function.
func (u *upstream) cacheListingOf(pod *corev1.Pod) {
	ctx, cancel := context.WithTimeout(u.life, kube.RequestLimit)
	defer cancel()
	selector := podspec.HashLabel + "=" + pod.Labels[podspec.HashLabel]
	_, _ = u.cachedCore.Pods(pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
}
