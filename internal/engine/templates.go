package engine

import (
	"context"
	"errors"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
)

// A TemplateSource gives an Engine its pod template.
type TemplateSource interface {
	// Template is called for each call, so it should answer from memory. It must return the same pointer for as long as
	// the template is unchanged, because Plans are cached by that pointer.
	Template(ctx context.Context) (*podspec.Template, error)
}

// A TemplateChoice says which pod template a command uses. The zero value chooses the namespace's default template,
// layered over the cluster's.
type TemplateChoice struct {
	// Name is the [NAMESPACE/]NAME of a ConfigMap or a PodTemplate. File, if set, is used instead.
	Name string
	File *podspec.Template
	// OnlyNamed skips the default template and the cluster's, so that the result is the same with and without a cluster.
	OnlyNamed bool
}

// NeedsCluster reports whether any part of the template is read from the API server.
func (c TemplateChoice) NeedsCluster() bool { return !c.OnlyNamed || (c.File == nil && c.Name != "") }

// commandTemplates is the TemplateSource of one command. It keeps its first up-to-date answer.
type commandTemplates struct {
	choice TemplateChoice
	pool   *pool.Pool
	// usesWebhook is set if the command leaves its pods for the webhook to fill in.
	usesWebhook bool
	warn        func(string)
	reads       *memo[string, *podspec.Template]
}

func (c *commandTemplates) Template(ctx context.Context) (*podspec.Template, error) {
	return c.startCurrent(ctx).wait(ctx)
}

// firstRead may be answered from a kept connection's cache, so no call's outcome may rest on it alone.
func (c *commandTemplates) firstRead(ctx context.Context) (*podspec.Template, error) {
	return c.reads.get(ctx, "first", c.load)
}

// startCurrent reads the template a second time if the first read may have come from a cache. If nothing has changed,
// the result is the first read's pointer.
func (c *commandTemplates) startCurrent(ctx context.Context) *future[*podspec.Template] {
	return c.reads.start(ctx, "current", func(ctx context.Context) (*podspec.Template, error) {
		first, err := c.firstRead(ctx)
		if c.choice.OnlyNamed || !c.pool.Pods.Kube.CachesFirstReads {
			return first, err
		}
		current, err := c.load(ctx)
		if err != nil {
			return nil, err
		}
		if reflect.DeepEqual(current, first) {
			return first, nil
		}
		klog.FromContext(ctx).V(4).Info("The cached pod template was out of date", "template", current.Source)
		return current, nil
	})
}

// load reads the command's template and the cluster's concurrently, so that together they cost one round trip.
func (c *commandTemplates) load(ctx context.Context) (*podspec.Template, error) {
	if c.choice.OnlyNamed {
		return c.loadChosen(ctx)
	}
	loading := begin(ctx, func(ctx context.Context) (*podspec.Template, error) {
		return templates.LoadCluster(ctx, c.pool.Pods.Kube)
	})
	chosen, err := c.loadChosen(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := loading.wait(ctx)
	template := chosen.Over(cluster)
	switch {
	case err == nil:
		c.warnOf(cluster)
	case apierrors.IsForbidden(err):
		klog.FromContext(ctx).V(4).Info("Leaving the cluster's template to the webhook, since reading it is forbidden")
	case errors.Is(err, templates.ErrBrokenCluster) && c.usesWebhook:
		// The webhook adds the last good version, or refuses the pod.
		c.warn(err.Error())
		template.BrokenCluster = err
	default:
		return nil, err
	}
	return &template, nil
}

// loadChosen returns the template layer that the command names, or else the namespace's default.
func (c *commandTemplates) loadChosen(ctx context.Context) (*podspec.Template, error) {
	if c.choice.File != nil {
		c.warnOf(c.choice.File)
		return c.choice.File, nil
	}
	if !c.choice.NeedsCluster() {
		return &podspec.Template{Source: podspec.BuiltIn}, nil
	}
	template, err := templates.Load(ctx, c.pool.Pods.Kube, c.pool.Pods.Namespace, c.choice.Name)
	c.warnOf(&template)
	return &template, err
}

func (c *commandTemplates) warnOf(template *podspec.Template) {
	for _, warning := range template.Warnings {
		c.warn(warning)
	}
}
