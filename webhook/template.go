package webhook

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sync/atomic"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	templateReadLimit = 2 * time.Second
	// templatePeriod is how long one watch is trusted, since it may have stalled. templateRetry is the pause between two.
	templatePeriod = 10 * time.Second
	templateRetry  = 100 * time.Millisecond
)

// A clusterTemplate is read for each pod that needs it, unless a watch shows that it has not changed.
type clusterTemplate struct {
	core corev1client.ConfigMapsGetter
	log  *slog.Logger

	mu sync.Mutex
	// lastGood outlives a broken edit, and is nil until there is one. broken is the fault of the current resourceVersion.
	lastGood        *podspec.Template
	resourceVersion string
	broken          error
	// readAt is when the read began that all this is from.
	readAt time.Time
	// watched is set while a watch has reported no change to it.
	watched atomic.Pointer[podspec.Template]
}

// get falls back on the last good template, with a warning. With none it fails, since a pod would escape the rewrite rules.
func (t *clusterTemplate) get(ctx context.Context) (*podspec.Template, []string, error) {
	if template := t.watched.Load(); template != nil {
		return template, nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, templateReadLimit)
	defer cancel()
	begun := time.Now()
	found, err := t.core.ConfigMaps(kube.SystemNamespace).Get(ctx, podspec.DefaultTemplate, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		found, err = new(corev1.ConfigMap), nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		// An answer that has been overtaken must not replace a newer one.
		if begun.After(t.readAt) {
			t.readAt = begun
			t.update(found)
		}
		err = t.broken
	}
	switch {
	case err == nil:
		return t.lastGood, nil, nil
	case t.lastGood == nil:
		return nil, nil, fmt.Errorf("%s cannot be used, and no pod is made without it: %w", podspec.ClusterSource, err)
	}
	warning := podspec.ClusterSource + " cannot be used, so its last good version was; run `kubectl fnrunner doctor`"
	return t.lastGood, []string{warning}, nil
}

func (t *clusterTemplate) update(found *corev1.ConfigMap) {
	if found.ResourceVersion == t.resourceVersion && t.resourceVersion != "" {
		return
	}
	template, err := podspec.ParseCluster(found)
	t.resourceVersion = found.ResourceVersion
	t.broken = err
	if err == nil {
		t.lastGood = template
		return
	}
	t.log.Error("cannot use the cluster's template", "error", err.Error())
	// To have had no template is no good version of one.
	if t.lastGood != nil && t.lastGood.Source == "" {
		t.lastGood = nil
	}
}

func (t *clusterTemplate) follow(ctx context.Context) {
	wait.UntilWithContext(ctx, t.watch, templateRetry)
}

// watch returns at the first change, or after the templatePeriod.
func (t *clusterTemplate) watch(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, templatePeriod)
	defer cancel()
	selector := fields.OneTermEqualSelector("metadata.name", podspec.DefaultTemplate).String()
	changes, watchErr := t.core.ConfigMaps(kube.SystemNamespace).Watch(ctx, metav1.ListOptions{FieldSelector: selector})
	if watchErr == nil {
		defer changes.Stop()
	}
	// This read also keeps a last good template. update logs a fault.
	template, warnings, err := t.get(ctx)
	if watchErr != nil || err != nil || len(warnings) > 0 {
		<-ctx.Done()
		return
	}
	t.mu.Lock()
	version := t.resourceVersion
	isCurrent := template == t.lastGood && t.broken == nil
	t.mu.Unlock()
	if !isCurrent {
		return
	}
	t.watched.Store(template)
	defer t.watched.Store(nil)
	for change := range changes.ResultChan() {
		// A watch begins by reporting what exists.
		if found, ok := change.Object.(*corev1.ConfigMap); !ok || change.Type != watch.Added || found.ResourceVersion != version {
			return
		}
	}
}

// validateTemplate refuses an edit that would break the cluster's template.
func validateTemplate(_ context.Context, req admission.Request) admission.Response {
	edited := new(corev1.ConfigMap)
	if err := kjson.Unmarshal(req.Object.Raw, edited); err != nil {
		return admission.Errored(http.StatusBadRequest, fmt.Errorf("the object is not a ConfigMap: %w", err))
	}
	if req.Namespace != kube.SystemNamespace || edited.Name != podspec.DefaultTemplate {
		return admission.Allowed("")
	}
	template, err := podspec.ParseCluster(edited)
	if err != nil {
		return admission.Denied(err.Error())
	}
	return admission.Allowed("").WithWarnings(template.Warnings...)
}
