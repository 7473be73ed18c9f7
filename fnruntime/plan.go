package fnruntime

import (
	"context"
	"sync/atomic"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A planKey is an image, and for a script the environment in it.
type planKey struct {
	ref    image.Ref
	script script.Environment
}

// keyOf has both spellings of "latest" share a pod.
func keyOf(ref image.Ref) planKey { return planKey{ref: ref.WithLatest()} }

// A plan is how an image is run under one template.
type plan struct {
	key      planKey
	template *podspec.Template
	spec     *podspec.Spec
	policy   pool.Policy
	// With host.Config.PinByDigest, lookUp is set unless a template gives the function's command.
	lookUp *podLookUp
	pinned atomic.Pointer[pinnedSpec]
	// Otherwise verify is set if the tag may move.
	verify pool.Verifier
}

func (e *engine) plan(ctx context.Context, key planKey) (*plan, error) {
	template, err := e.Template(ctx)
	if err != nil {
		return nil, err
	}
	if found, ok := e.plans.Get(key); ok && found.(*plan).template == template {
		return found.(*plan), nil
	}
	p := &plan{key: key, template: template}
	settings, policy, err := e.settings(key)
	if err != nil {
		return nil, err
	}
	p.policy = policy
	spec, warnings, err := podspec.Build(key.ref, *template, settings)
	e.warn(warnings)
	if err != nil {
		return nil, err
	}
	p.spec = spec
	if err := e.planRecheck(p); err != nil {
		return nil, err
	}
	e.plans.Add(key, p)
	return p, nil
}

func (e *engine) settings(key planKey) (podspec.Settings, pool.Policy, error) {
	settings, policy := e.config.Settings(key.ref)
	settings.Rewrites = e.config.Rewrites
	if key.script.Name == "" {
		return settings, policy, nil
	}
	settings, err := e.config.Scripts.Shape(key.script, settings)
	return settings, policy, err
}

func (e *engine) planRecheck(p *plan) error {
	if e.config.PinByDigest {
		var err error
		p.lookUp, err = lookUpFor(p.spec)
		return err
	}
	if e.config.Recheck.Covers(p.spec.Image) {
		p.policy.RefreshImage = true
		p.verify = (&tagVerifier{engine: e, spec: p.spec}).verify
	}
	return nil
}
