package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// disposableTTL is the idle timeout of a disposable pod. It ends the pod if its creator is killed before deleting it.
const disposableTTL = 2 * time.Minute

// A Plan says how a Target is run under one template.
type Plan struct {
	Spec *podspec.Spec
	// IsChecked is set if a warm pod may be used only after a registry lookup shows that the tag has not moved.
	IsChecked bool
	// IsPinned is set if the pods name the image by digest. Otherwise the image is never looked up, so it is enough that
	// the nodes have it.
	IsPinned bool
	Warnings []string

	target Target
	policy pool.Policy
}

// NeedsNewPod reports whether no warm pod can be trusted, because the tag must be checked and there is no digest to
// compare. That happens when the settings or the template give the argv.
func (p Plan) NeedsNewPod() bool { return p.IsChecked && !p.IsPinned }

// A planKey identifies a Plan. A TemplateSource returns a new pointer for each version of the template.
type planKey struct {
	target   string
	template *podspec.Template
}

// Plan returns how a Target is run under the current template. It starts no pod.
func (e *Engine) Plan(ctx context.Context, target Target) (Plan, error) {
	plan, err := e.currentPlan(ctx, target)
	if err != nil {
		return Plan{}, err
	}
	return *plan, nil
}

func (e *Engine) currentPlan(ctx context.Context, target Target) (*Plan, error) {
	template, err := e.Template(ctx)
	if err != nil {
		return nil, err
	}
	return e.plan(ctx, target, template)
}

// plan caches newPlan, and reports each Plan's warnings once.
func (e *Engine) plan(ctx context.Context, target Target, template *podspec.Template) (*Plan, error) {
	key := planKey{target: target.Key(), template: template}
	return e.plans.get(ctx, key, func(ctx context.Context) (*Plan, error) {
		plan, err := e.newPlan(target, template)
		for _, warning := range plan.Warnings {
			e.config.Warn(warning)
		}
		if err != nil {
			return nil, err
		}
		klog.FromContext(ctx).V(4).Info("Built the pods' spec",
			"image", target.Image.String(), "template", template.Source, "hash", plan.Spec.Hash,
			"checksTag", plan.IsChecked, "pinsDigest", plan.IsPinned, "disposable", plan.policy.Disposable)
		return &plan, nil
	})
}

// newPlan builds a Target's Spec, and chooses how its pods are used. It returns the warnings even with an error.
func (e *Engine) newPlan(target Target, template *podspec.Template) (Plan, error) {
	settings := e.config.Settings
	policy := e.config.Policy
	if e.config.ForImage != nil {
		settings, policy = e.config.ForImage(target.Image)
	}
	plan, err := buildPlan(target, *template, settings, e.config.Scripts)
	if err != nil {
		return plan, err
	}
	if e.config.CheckPod != nil {
		if err := e.config.CheckPod(plan.Spec.Pod(podspec.PodOptions{})); err != nil {
			return plan, err
		}
	}
	if e.config.PinsCheckedTags && plan.IsChecked {
		plan.IsPinned = true
	}
	policy.SkipsAdded = e.config.KeepsPods
	policy.MaxPods = cmp.Or(policy.MaxPods, template.MaxPods())
	if plan.NeedsNewPod() && !e.config.KeepsPods {
		policy = pool.Policy{Disposable: true, SinglePod: true, Pipelining: policy.Pipelining}
	}
	plan.target = target
	plan.policy = policy
	if !policy.Disposable {
		return plan, nil
	}
	settings.Salt = e.salt
	settings.TTL = cmp.Or(settings.TTL, disposableTTL)
	salted, err := buildPlan(target, *template, settings, e.config.Scripts)
	plan.Spec = salted.Spec
	return plan, err
}

// buildPlan builds a Target's Spec. It makes no request.
func buildPlan(target Target, template podspec.Template, settings podspec.Settings, scripts script.Policy) (Plan, error) {
	settings.Mounts = slices.Concat(settings.Mounts, target.Files.Mounts)
	settings.Secrets = slices.Concat(settings.Secrets, target.Files.Secrets)
	if target.IsScript() {
		var err error
		if settings, err = scripts.Shape(target.Script, settings); err != nil {
			return Plan{}, err
		}
	}
	spec, warnings, err := podspec.Build(target.Image, template, settings)
	if err != nil {
		return Plan{Warnings: warnings}, err
	}
	plan := Plan{Spec: spec, IsChecked: isChecked(target, settings.PullPolicy), Warnings: warnings}
	plan.IsPinned = spec.NeedsImage() || (target.IsScript() && plan.IsChecked)
	return plan, nil
}

// isChecked reports whether a Target's tag must be looked up before a warm pod is used. With no pull policy, only a
// floating tag is looked up, much as Kubernetes pulls only "latest" again.
func isChecked(target Target, policy corev1.PullPolicy) bool {
	if policy == "" {
		return target.Image.Floats() && !target.isStockRuntime
	}
	return policy == corev1.PullAlways && target.Image.Digest() == ""
}
