package fnruntime

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// templateTTL is how long a template from the cluster is used. It outlasts most commands,
// so that their steps all get the same.
const templateTTL = time.Minute

// A templateLoader holds the template that was read from the cluster.
type templateLoader struct {
	mu       sync.Mutex
	template *podspec.Template
	loadedAt time.Time
	// isLoaded can be read while a load is under way.
	isLoaded atomic.Bool
}

func (e *engine) Template(ctx context.Context) (*podspec.Template, error) {
	if e.config.Template != nil {
		return e.config.Template(ctx)
	}
	l := &e.templates
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.template != nil && time.Since(l.loadedAt) < templateTTL {
		return l.template, nil
	}
	template, err := e.loadTemplate(ctx)
	if err != nil {
		return nil, err
	}
	l.template = &template
	l.loadedAt = time.Now()
	l.isLoaded.Store(true)
	return l.template, nil
}

// loadTemplate reads both layers side by side, so that the cluster's costs no round trip of its own.
func (e *engine) loadTemplate(ctx context.Context) (podspec.Template, error) {
	pods, err := e.config.Pool()
	if err != nil {
		return podspec.Template{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cluster := make(chan *podspec.Template, 1)
	var clusterErr error
	go func() {
		template, err := podspec.LoadCluster(ctx, pods.Client())
		clusterErr = err
		cluster <- template
	}()
	own, err := e.loadOwnTemplate(ctx, pods)
	e.warn(own.Warnings)
	if err != nil {
		return podspec.Template{}, err
	}
	template := own.Over(<-cluster)
	switch {
	case clusterErr == nil:
		e.warn(template.Cluster().Warnings)
	case apierrors.IsForbidden(clusterErr): // the webhook adds it
	case errors.Is(clusterErr, podspec.ErrBrokenClusterTemplate) && e.usesWebhook():
		// The webhook adds the last good version, or refuses the pod.
		e.config.Warn(clusterErr.Error())
	default:
		return podspec.Template{}, clusterErr
	}
	return template, nil
}

func (e *engine) usesWebhook() bool {
	settings, _ := e.config.Settings(image.Ref{})
	return settings.WrapperImage == ""
}

func (e *engine) loadOwnTemplate(ctx context.Context, pods *pool.Pool) (podspec.Template, error) {
	if e.config.TemplateFile != nil {
		return e.config.TemplateFile()
	}
	return podspec.Load(ctx, pods.Client(), pods.Namespace(), e.config.TemplateName)
}

// rewrite returns the name that runs.
func (e *engine) rewrite(ctx context.Context, ref image.Ref) (image.Ref, error) {
	if e.config.Pool == nil && e.config.Template == nil {
		return e.config.Rewrites.Apply(ref)
	}
	template, err := e.Template(ctx)
	if err != nil {
		return image.Ref{}, err
	}
	return slices.Concat(template.Rewrites(), e.config.Rewrites).Apply(ref)
}

func (e *engine) warn(warnings []string) {
	for _, warning := range warnings {
		e.config.Warn(warning)
	}
}
