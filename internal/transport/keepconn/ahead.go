package keepconn

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// maxAhead is how many pods get a tunnel before any command has asked for them.
const maxAhead = 8

// prepareNewestPods opens tunnels to the namespace's newest pods, and caches their functions' pod lists, so that
// each later step of a pipeline costs one round trip.
//
// It ignores errors: a command that needs one of the pods gets the same error, and reports it.
func (u *upstream) prepareNewestPods() {
	ctx, cancel := context.WithTimeout(u.life, kube.RequestLimit)
	defer cancel()
	list, err := u.core.Pods(u.user.Namespace).List(ctx, metav1.ListOptions{LabelSelector: podspec.HashLabel, Limit: 100})
	if err != nil {
		return
	}
	pods := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !podspec.IsOurs(&pod) || podspec.HasNetwork(&pod) || podstate.Diagnose(&pod).Stage != podstate.Ready
	})
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	klog.FromContext(ctx).V(4).Info("Connecting to the newest pods in advance", "pods", min(len(pods), maxAhead))
	hashes := sets.New[string]()
	for _, pod := range pods[:min(len(pods), maxAhead)] {
		go u.openTunnelTo(&pod)
		hashes.Insert(pod.Labels[podspec.HashLabel])
	}
	for hash := range hashes {
		go u.cacheListing(hash)
	}
}

func (u *upstream) openTunnelTo(ready *corev1.Pod) {
	to := dial.Endpoint{Namespace: ready.Namespace, Pod: ready.Name, Port: podspec.Port(ready)}
	t := u.tunnels.tunnelFor(tunnelRequest{To: to, UID: ready.UID})
	t.skipsGreeting.Store(true)
	_ = t.connect(u.life)
}

// cacheListing fills the cache by making the same request with which a command finds a function's pods.
func (u *upstream) cacheListing(hash string) {
	ctx, cancel := context.WithTimeout(u.life, kube.RequestLimit)
	defer cancel()
	_, _ = u.cachedCore.Pods(u.user.Namespace).List(ctx, metav1.ListOptions{LabelSelector: podspec.HashSelector(hash)})
}
