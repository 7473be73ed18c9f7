package runner

import (
	"context"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// An evaluatorKind says where a function runs. The values are labels of the metrics.
type evaluatorKind string

const (
	// noKind is for a call that was refused before an evaluator was chosen.
	noKind     evaluatorKind = "none"
	execKind   evaluatorKind = "exec"
	podKind    evaluatorKind = "pod"
	scriptKind evaluatorKind = "script"
)

// A namedEvaluator is the evaluator that was chosen for a call, and the function's name for messages.
type namedEvaluator struct {
	evaluator.Evaluator
	name string
	kind evaluatorKind
}

// A generation is one version of the config, and all that is derived from it. A call uses one generation throughout.
type generation struct {
	config   *config
	engine   *engine.Engine
	binaries binaryIndex
}

// use makes a config the current one. Every generation's Engine has the same pool and
// digests, so a function whose settings have not changed keeps its pods.
func (s *service) use(c *config) {
	for _, warning := range c.template.Warnings {
		s.warnOnce(warning)
	}
	e := engine.New(engine.Config{
		Naming:    s.opts.naming(),
		Registry:  s.tags,
		Templates: c,
		Digests:   s.digests,
		Pool:      s.pool,
		Settings:  podspec.Settings{Rewrites: s.opts.rewrites},
		ForImage:  func(ref image.Ref) (podspec.Settings, pool.Policy) { return c.settingsFor(ref, s.opts) },
		// Always pin a floating tag to a digest. If the template gives its argv, it would otherwise keep its first image.
		PinsCheckedTags: true,
		Warn:            s.warnOnce,
	})
	s.current.Store(&generation{config: c, engine: e, binaries: s.binaries.index(c.binaryRules())})
}

// open chooses a function's evaluator: a local binary if there is one, and otherwise pods.
// It makes a request only to list the tags for a semver range.
func (s *service) open(ctx context.Context, name engine.Name) (namedEvaluator, error) {
	current := s.current.Load()
	if script.Is(name.Image) {
		inPods, resolved, err := current.engine.Open(ctx, name)
		return namedEvaluator{Evaluator: inPods, name: resolved, kind: scriptKind}, err
	}
	ref, err := s.opts.naming().Parse(name.Image)
	if err != nil {
		return namedEvaluator{}, err
	}
	if err := s.checkAllowed(ctx, current.engine, ref); err != nil {
		return namedEvaluator{}, err
	}
	inPods, resolved, err := current.engine.Open(ctx, name)
	if err != nil {
		// A runner that has the binaries may be unable to reach their registry, so try the range on their tags.
		local, localErr := image.ResolveTag(ctx, ref, name.Tag, current.binaries)
		if binary, ok := current.binaries.find(local.String()); localErr == nil && ok {
			return namedEvaluator{Evaluator: binary, name: local.String(), kind: execKind}, nil
		}
		return namedEvaluator{}, err
	}
	if binary, ok := current.binaries.find(resolved); ok {
		return namedEvaluator{Evaluator: binary, name: resolved, kind: execKind}, nil
	}
	if !s.opts.usePods {
		return namedEvaluator{}, evaluator.Errorf(evaluator.NotFound,
			"there is no binary for the function %q, and no pod evaluator", resolved)
	}
	return namedEvaluator{Evaluator: inPods, name: resolved, kind: podKind}, nil
}

// checkAllowed enforces --allowed-images on the name that runs, after any rewrite rule.
func (s *service) checkAllowed(ctx context.Context, e *engine.Engine, ref image.Ref) error {
	if len(s.registry.allowed) == 0 {
		return nil
	}
	running, err := e.Rewrite(ctx, ref)
	if err != nil {
		return err
	}
	return s.registry.allowed.Check(running)
}
