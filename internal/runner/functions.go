package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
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
	binaries binaries
}

// use makes a config the current one. Every generation's Engine has the same pool and
// digests, so a function whose settings have not changed keeps its pods.
func (s *service) use(c *config) {
	for _, warning := range c.template.Warnings {
		s.warnOnce(warning)
	}
	e := engine.New(engine.Config{
		Naming:    s.opts.naming(),
		Registry:  s.registry,
		Templates: c,
		Digests:   s.registry,
		Pool:      s.pool,
		Settings:  podspec.Settings{Rewrites: s.opts.rewrites},
		ForImage:  func(ref image.Ref) (podspec.Settings, pool.Policy) { return c.settingsFor(ref, s.opts) },
		// Always pin a floating tag to a digest. If the template gives its argv, it would otherwise keep its first image.
		PinsCheckedTags: true,
		Warn:            s.warnOnce,
	})
	next := &generation{config: c, engine: e, binaries: s.binaries}
	if s.opts.useExec { // The rules of FunctionConfigs come before those of --config.
		next.binaries.rules = slices.Concat(c.binaryRules(), s.binaries.rules)
	}
	s.current.Store(next)
}

// open chooses a function's evaluator: a local binary if there is one, and otherwise pods.
// It makes a request only to list the tags for a semver range.
func (s *service) open(ctx context.Context, req *request) (namedEvaluator, error) {
	current := s.current.Load()
	name := engine.Name{Image: req.GetImage(), Tag: req.GetTag()}
	if req.GetExecPath() != "" {
		binary, err := current.binaries.forExecPath(req.GetExecPath())
		return namedEvaluator{Evaluator: binary, name: name.Image, kind: execKind}, err
	}
	if script.Is(name.Image) {
		if !s.opts.allowScripts || !s.opts.usePods {
			return namedEvaluator{kind: scriptKind}, status.Errorf(codes.PermissionDenied,
				"%s runs a script, which this runner does only with --allow-scripts and its pod evaluator", name.Image)
		}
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
		// A runner that has the binaries may never reach their registry, so try the range on their tags.
		// If it has reached it before, an outage must not change the version that answers.
		local, localErr := image.ResolveTag(ctx, ref, name.Tag, current.binaries)
		isOutage := slices.Contains(problem.Reasons(err), problem.TagUnchecked)
		if binary, ok := current.binaries.find(local.String()); localErr == nil && ok && !isOutage {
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

// warmUpTimeout is how long the warm-up may delay serving. Pods that are still starting then go on starting.
const warmUpTimeout = 30 * time.Second

// warmUp starts a pod for each configured image. It only logs a failure.
func (s *service) warmUp(ctx context.Context) {
	if !s.opts.usePods || !s.opts.warmUp {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, warmUpTimeout)
	defer cancel()
	var all sync.WaitGroup
	for _, name := range s.current.Load().config.warmImages() {
		all.Go(func() {
			if err := s.warm(ctx, name); err != nil {
				s.log.Warn("cannot warm up", "image", name, "error", remedies.Add(err).Error())
			}
		})
	}
	all.Wait()
}

// warm starts a function's pod, unless the function is a local binary or a script.
func (s *service) warm(ctx context.Context, name string) error {
	opened, err := s.open(ctx, &request{Image: name})
	if err != nil || opened.kind != podKind {
		return err
	}
	e := s.current.Load().engine
	target, err := e.Target(ctx, engine.Name{Image: name}, nil)
	if err != nil {
		return err
	}
	_, err = e.Warm(ctx, target, 1)
	return err
}
