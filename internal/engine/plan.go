package engine

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// disposableTTL ends a disposable pod whose caller was killed.
const disposableTTL = 2 * time.Minute

// A Plan is how a Target is run under one template.
type Plan struct {
	Spec *podspec.Spec
	// IsChecked is set if a warm pod counts only once its tag is known not to have moved.
	IsChecked bool
	// IsPinned is set if the pods name the image by its digest. Otherwise it is not looked up, and only the nodes need have it.
	IsPinned bool
	Warnings []string
}

// NewPlan builds a Target's Spec. It makes no request.
func NewPlan(target Target, template podspec.Template, settings podspec.Settings, scripts script.Policy) (Plan, error) {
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

// isChecked is like Kubernetes' rule for pulling: with no policy, only a floating tag may have moved.
func isChecked(target Target, policy corev1.PullPolicy) bool {
	if policy == "" {
		return target.Image.Floats() && !target.isStockRuntime
	}
	return policy == corev1.PullAlways && target.Image.Digest() == ""
}

// NeedsNewPod holds for a tag that should be checked, where a given command leaves no digest to compare.
func (p Plan) NeedsNewPod() bool { return p.IsChecked && !p.IsPinned }

// A commandPlan is a Plan, and how one command uses its pods.
type commandPlan struct {
	Plan
	policy pool.Policy
}

func (e *Engine) plan(target Target, template *podspec.Template) (commandPlan, error) {
	settings := e.config.Settings
	policy := e.config.Policy
	policy.SkipsAdded = e.config.KeepsPods
	policy.MaxPods = cmp.Or(policy.MaxPods, template.MaxPods())
	plan, err := NewPlan(target, *template, settings, e.config.Scripts)
	e.warn(plan.Warnings...)
	if err != nil {
		return commandPlan{}, err
	}
	if plan.NeedsNewPod() && !e.config.KeepsPods {
		policy = pool.Policy{Disposable: true, SinglePod: true, SendAhead: policy.SendAhead}
	}
	if policy.Disposable {
		settings.Salt = e.salt
		settings.TTL = cmp.Or(settings.TTL, disposableTTL)
		plan, err = NewPlan(target, *template, settings, e.config.Scripts)
	}
	return commandPlan{Plan: plan, policy: policy}, err
}
