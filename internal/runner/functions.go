package runner

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

// fullVersionTTLs makes --tag-ttl's minute a day for a tag such as v1.2.3, which is not meant to move.
const fullVersionTTLs = 24 * 60

// minTagsAge keeps a very short --tag-ttl from listing a repository's tags for each call.
const minTagsAge = 2 * time.Second

// A kind is how a function runs. The values are labels of the metrics.
type kind string

const (
	// noEvaluator is for a call that was refused before one was chosen.
	noEvaluator kind = "none"
	execKind    kind = "exec"
	podKind     kind = "pod"
	scriptKind  kind = "script"
)

// A function is what answers the calls for one name.
type function struct {
	evaluator.Evaluator
	name string
	kind kind
}

// open chooses how a function runs. It asks a registry for a range's tags, and does no more.
func (s *service) open(ctx context.Context, name engine.Name) (function, error) {
	naming := engine.Naming{Prefix: s.opts.prefix, Scripts: s.opts.scripts}
	ref, err := naming.Parse(name.Image)
	if err != nil {
		return function{}, err
	}
	if script.Is(name.Image) {
		target, err := naming.Runtime(name)
		open := func(env script.Environment) script.Harness { return podFunction{pods: s.pods, target: target.In(env)} }
		harness := script.Function{Runtime: target.Script.Runtime, Open: open}
		return function{Evaluator: harness, name: target.Script.Image(), kind: scriptKind}, err
	}
	if err := s.checkAllowed(ref); err != nil {
		return function{}, err
	}
	if ref, err = s.resolveTag(ctx, ref, name.Tag); err != nil {
		return function{}, err
	}
	if s.binaries != nil {
		if binary, ok := s.binaries.Find(ref); ok {
			return function{Evaluator: binary, name: ref.String(), kind: execKind}, nil
		}
	}
	if s.pods == nil {
		return function{}, evaluator.Errorf(evaluator.NotFound, "there is no binary for the function %q, and no pod evaluator", ref)
	}
	inPods := podFunction{pods: s.pods, target: engine.Target{Image: ref.WithLatest()}}
	return function{Evaluator: inPods, name: ref.String(), kind: podKind}, nil
}

// rewrite returns the name that runs.
func (s *service) rewrite(ref image.Ref) (image.Ref, error) {
	if s.pods == nil {
		return s.opts.rewrites.Apply(ref)
	}
	config := s.pods.config.Load()
	if config.err != nil {
		return image.Ref{}, config.err
	}
	return slices.Concat(config.template.Rewrites(), s.opts.rewrites).Apply(ref)
}

func (s *service) checkAllowed(ref image.Ref) error {
	if len(s.opts.registries.Allowed) == 0 {
		return nil
	}
	running, err := s.rewrite(ref)
	if err != nil {
		return err
	}
	return s.opts.registries.Allowed.Check(running)
}

func (s *service) resolveTag(ctx context.Context, ref image.Ref, tag string) (image.Ref, error) {
	tagged, err := image.ResolveTag(ctx, ref, tag, s)
	// A runner that has the binaries may have no way to their registry.
	if err != nil && s.binaries != nil {
		if local, localErr := image.ResolveTag(ctx, ref, tag, s.binaries); localErr == nil {
			return local, nil
		}
	}
	return tagged, err
}

// Tags implements image.TagLister, from memory.
func (s *service) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	ref, err := s.rewrite(ref)
	if err != nil {
		return nil, err
	}
	return s.tags.get(ctx, lookUp[[]string]{
		key:    ref.Repository(),
		maxAge: max(s.opts.tagTTL, minTagsAge),
		load:   func(ctx context.Context) ([]string, error) { return s.registry.Tags(ctx, ref) },
	})
}

// A podFunction runs in the pods of a Target. It finds them anew for each call, so it follows the config and the tag.
type podFunction struct {
	pods   *pods
	target engine.Target
}

// Prepare implements script.Harness. The runner has no time between a call's arrival and its start.
func (podFunction) Prepare(context.Context, *yaml.Node) error { return nil }

func (f podFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	function, err := f.find(ctx)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	return function.Evaluate(ctx, call)
}

// find returns the pods of the digest that the tag had at the last look-up. A call waits only for the first.
func (f podFunction) find(ctx context.Context) (*pool.Function, error) {
	p := f.pods
	plan, err := p.plan(f.target)
	if err != nil {
		return nil, err
	}
	digest := f.target.Image.Digest()
	if digest != "" || !plan.IsPinned {
		return p.pool.Function(plan.Spec, digest, plan.policy), nil
	}
	maxAge := p.opts.tagTTL
	if !plan.IsChecked {
		maxAge *= fullVersionTTLs
	}
	// The pod starts even if the caller has left by then.
	resolve := func(ctx context.Context) (string, error) {
		digest, err := p.pool.Resolve(ctx, plan.Spec, pool.Question{})
		if err == nil {
			p.pool.Function(plan.Spec, digest, plan.policy).Prepare(nil)
		}
		return digest, err
	}
	digest, err = p.digests.get(ctx, lookUp[string]{key: plan.Spec.LookUpKey(), maxAge: maxAge, load: resolve})
	if err != nil {
		return nil, err
	}
	return p.pool.Function(plan.Spec, digest, plan.policy), nil
}

// A plan is how a Target is run under one config.
type plan struct {
	engine.Plan
	policy pool.Policy
	config *config
}

func (p *pods) plan(target engine.Target) (*plan, error) {
	config := p.config.Load()
	if config.err != nil {
		return nil, config.err
	}
	if found, ok := p.plans.Get(target.Key()); ok && found.(*plan).config == config {
		return found.(*plan), nil
	}
	settings, policy := config.settingsFor(target.Image, p.opts)
	built, err := engine.NewPlan(target, config.template, settings, p.opts.scripts)
	for _, warning := range built.Warnings {
		p.warn(warning)
	}
	if err != nil {
		return nil, err
	}
	made := &plan{Plan: built, policy: policy, config: config}
	p.plans.Add(target.Key(), made)
	return made, nil
}
