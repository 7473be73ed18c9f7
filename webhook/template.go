package webhook

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/kube"
	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
)

const (
	templateReadLimit = 2 * time.Second
	// templatePeriod is how often the template is read when no pod asks, so that there is a last good one.
	templatePeriod = 10 * time.Second
)

// A clusterTemplate is read for each pod that needs it, so an edit applies to the next pod.
type clusterTemplate struct {
	core corev1client.ConfigMapsGetter
	log  *slog.Logger

	mu sync.Mutex
	// lastGood outlives a broken edit. broken is the fault of the ConfigMap's current resourceVersion.
	lastGood        *podspec.Template
	resourceVersion string
	broken          error
}

// get never fails: it returns the last good template, which may be empty, with a warning.
func (t *clusterTemplate) get(ctx context.Context) (*podspec.Template, []string) {
	ctx, cancel := context.WithTimeout(ctx, templateReadLimit)
	defer cancel()
	found, err := t.core.ConfigMaps(kube.SystemNamespace).Get(ctx, podspec.DefaultTemplate, metav1.GetOptions{})

	t.mu.Lock()
	defer t.mu.Unlock()
	if apierrors.IsNotFound(err) {
		t.lastGood = nil
		return new(podspec.Template), nil
	}
	if err == nil {
		err = t.update(found)
	}
	template := cmp.Or(t.lastGood, new(podspec.Template))
	if err == nil {
		return template, nil
	}
	outcome := "its last good version was used"
	if t.lastGood == nil {
		outcome = "it was left out"
	}
	return template, []string{fmt.Sprintf("%s cannot be used, so %s; run `kubectl fnrunner doctor`", podspec.ClusterSource, outcome)}
}

func (t *clusterTemplate) update(found *corev1.ConfigMap) error {
	if found.ResourceVersion == t.resourceVersion {
		return t.broken
	}
	template, err := podspec.ParseCluster(found)
	t.resourceVersion = found.ResourceVersion
	t.broken = err
	if err != nil {
		t.log.Error("cannot use the cluster's template", "error", err.Error())
		return err
	}
	t.lastGood = template
	return nil
}

func (t *clusterTemplate) follow(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { t.get(ctx) }, templatePeriod)
}
