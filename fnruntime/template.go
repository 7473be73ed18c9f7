package fnruntime

import (
	"context"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
)

// templateTTL is how long a template from the cluster is used. It outlasts most commands,
// so that their steps all get the same.
const templateTTL = time.Minute

// A templateLoader holds the template that was read from the cluster.
type templateLoader struct {
	mu       sync.Mutex
	template *podspec.Template
	loadedAt time.Time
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
	pods, err := e.config.Pool()
	if err != nil {
		return nil, err
	}
	template, err := podspec.Load(ctx, pods.Client(), pods.Namespace(), e.config.TemplateName)
	e.warn(template.Warnings)
	if err != nil {
		return nil, err
	}
	l.template = &template
	l.loadedAt = time.Now()
	return l.template, nil
}

// expectsNoTemplate holds until the default template has been looked for, which most namespaces lack.
func (e *engine) expectsNoTemplate() bool {
	if e.config.Template != nil || e.config.TemplateName != "" {
		return false
	}
	e.templates.mu.Lock()
	defer e.templates.mu.Unlock()
	return e.templates.template == nil
}

func (e *engine) warn(warnings []string) {
	for _, warning := range warnings {
		e.config.Warn(warning)
	}
}
