package engine

import (
	"context"
	"errors"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A TemplateSource says which template shapes the pods. The zero value is the namespace's default, over the cluster's.
type TemplateSource struct {
	// Name is [NAMESPACE/]NAME of a ConfigMap or a PodTemplate. File, if set, takes its place.
	Name string
	File *podspec.Template
	// OnlyNamed reads neither the default nor the cluster's template, so that the result is the same with and without a cluster.
	OnlyNamed bool
}

// Template returns the template as it is at some moment of this command.
func (e *Engine) Template(ctx context.Context) (*podspec.Template, error) {
	return e.currentTemplate(ctx).wait(ctx)
}

// likelyTemplate may come from a kept connection's memory. It is good for getting ready, and for no answer.
func (e *Engine) likelyTemplate(ctx context.Context) (*podspec.Template, error) {
	return e.templates.get(ctx, "first", e.loadTemplate)
}

// currentTemplate is the same pointer as the likely one, if that proves right.
func (e *Engine) currentTemplate(ctx context.Context) *future[*podspec.Template] {
	return e.templates.start(ctx, "current", func(ctx context.Context) (*podspec.Template, error) {
		likely, likelyErr := e.likelyTemplate(ctx)
		if e.config.Template.OnlyNamed {
			return likely, likelyErr
		}
		pods, err := e.config.Connect()
		if err != nil || !pods.Client().CachesFirstReads {
			return likely, likelyErr
		}
		current, err := e.loadTemplate(ctx)
		if err == nil && reflect.DeepEqual(current, likely) {
			return likely, nil
		}
		return current, err
	})
}

// loadTemplate reads both layers side by side, so that the cluster's costs no round trip of its own.
func (e *Engine) loadTemplate(ctx context.Context) (*podspec.Template, error) {
	if e.config.Template.OnlyNamed {
		return e.loadOwnTemplate(ctx)
	}
	pods, err := e.config.Connect()
	if err != nil {
		return nil, err
	}
	loading := begin(ctx, func(ctx context.Context) (*podspec.Template, error) { return podspec.LoadCluster(ctx, pods.Client()) })
	own, err := e.loadOwnTemplate(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := loading.wait(ctx)
	template := own.Over(cluster)
	switch {
	case err == nil:
		e.warn(cluster.Warnings...)
	case apierrors.IsForbidden(err): // the webhook adds it
	case errors.Is(err, podspec.ErrBrokenClusterTemplate) && e.config.Settings.WrapperImage == "":
		// The webhook adds the last good version, or refuses the pod.
		e.warn(err.Error())
		template.BrokenCluster = err
	default:
		return nil, err
	}
	return &template, nil
}

func (e *Engine) loadOwnTemplate(ctx context.Context) (*podspec.Template, error) {
	source := e.config.Template
	if source.File != nil {
		e.warn(source.File.Warnings...)
		return source.File, nil
	}
	if source.OnlyNamed && source.Name == "" {
		return &podspec.Template{Source: podspec.BuiltIn}, nil
	}
	pods, err := e.config.Connect()
	if err != nil {
		return nil, err
	}
	template, err := podspec.Load(ctx, pods.Client(), pods.Namespace(), source.Name)
	e.warn(template.Warnings...)
	return &template, err
}
