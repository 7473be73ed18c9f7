package templates

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	readTimeout = 2 * time.Second
	// watchLifetime is how long one watch is trusted, since a stalled connection reports no changes either.
	watchLifetime = 10 * time.Second
	// watchPause is the time between two watches.
	watchPause = 100 * time.Millisecond
)

// A ClusterWatcher supplies the cluster's template to a server. It reads the ConfigMap each time that it is asked,
// unless a watch shows that the last reading is still current. It is safe for concurrent use.
type ClusterWatcher struct {
	Client corev1client.ConfigMapsGetter

	// watched is the current template while a watch has reported no change to it, and nil otherwise.
	watched atomic.Pointer[podspec.Template]

	mu sync.Mutex
	// readAt is when the read began that gave the fields below.
	readAt          time.Time
	resourceVersion string
	// broken says why that version cannot be used, if it cannot.
	broken error
	// lastGood is the newest version that could be used. It is nil if there has been none.
	lastGood *podspec.Template
}

// Get returns the cluster's template. If that is broken or cannot be read, Get returns the last good version
// with a warning. If there is none it fails, since a pod without the template would escape its rewrite rules.
func (w *ClusterWatcher) Get(ctx context.Context) (template *podspec.Template, warnings []string, err error) {
	if template := w.watched.Load(); template != nil {
		return template, nil, nil
	}
	template, _, err = w.read(ctx)
	switch {
	case err == nil:
		return template, nil, nil
	case template == nil:
		return nil, nil, fmt.Errorf("%s cannot be used, and no pod is made without it: %w", clusterSource, err)
	}
	return template, []string{clusterSource + " cannot be used, so its last good version was; run `kubectl fnrunner doctor`"}, nil
}

// read gets the ConfigMap. It returns the last good template, and an error if that may not be the current one.
func (w *ClusterWatcher) read(ctx context.Context) (lastGood *podspec.Template, resourceVersion string, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	begun := time.Now()
	found, err := w.Client.ConfigMaps(kube.SystemNamespace).Get(ctx, DefaultName, metav1.GetOptions{})
	w.mu.Lock()
	defer w.mu.Unlock()
	if apierrors.IsNotFound(err) {
		found = new(corev1.ConfigMap)
	} else if err != nil {
		return w.lastGood, "", err
	}
	// A slow answer must not replace that of a read which began later.
	if !begun.Before(w.readAt) {
		w.readAt = begun
		w.update(ctx, found)
	}
	return w.lastGood, w.resourceVersion, w.broken
}

func (w *ClusterWatcher) update(ctx context.Context, found *corev1.ConfigMap) {
	if found.ResourceVersion == w.resourceVersion && w.resourceVersion != "" {
		return
	}
	template, err := ParseCluster(found)
	w.resourceVersion = found.ResourceVersion
	w.broken = err
	if err == nil {
		w.lastGood = template
		return
	}
	klog.FromContext(ctx).Error(err, "Cannot use the cluster's template")
	// If the very first template is broken, the time without one is no version to fall back on.
	if w.lastGood != nil && w.lastGood.Source == "" {
		w.lastGood = nil
	}
}

// Run watches the ConfigMap until ctx ends, so that Get seldom needs a request.
func (w *ClusterWatcher) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, w.watchOnce, watchPause)
}

// watchOnce lets Get answer from memory until the ConfigMap changes, or for the watchLifetime at most.
func (w *ClusterWatcher) watchOnce(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, watchLifetime)
	defer cancel()
	selector := fields.OneTermEqualSelector("metadata.name", DefaultName).String()
	changes, watchErr := w.Client.ConfigMaps(kube.SystemNamespace).Watch(ctx, metav1.ListOptions{FieldSelector: selector})
	if watchErr == nil {
		defer changes.Stop()
	}
	// Read even if the watch failed, so that there is a last good version to fall back on.
	template, version, err := w.read(ctx)
	if watchErr != nil || err != nil {
		<-ctx.Done()
		return
	}
	w.watched.Store(template)
	defer w.watched.Store(nil)
	for change := range changes.ResultChan() {
		// A watch begins by reporting the existing object as added, which is no change.
		found, ok := change.Object.(*corev1.ConfigMap)
		if !ok || change.Type != watch.Added || found.ResourceVersion != version {
			return
		}
	}
}
