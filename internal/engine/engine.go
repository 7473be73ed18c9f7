package engine

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// Config is all that an Engine is told.
type Config struct {
	Naming
	// Registry lists the tags for a range.
	Registry image.TagLister
	// Connect returns the same pool each time. It is first called when a pod is needed, so that other work needs no cluster.
	Connect  func() (*pool.Pool, error)
	Template TemplateSource
	Settings podspec.Settings
	Policy   pool.Policy
	// KeepsPods is set by a command whose pods are its result, and so are never disposable.
	KeepsPods bool
	// Evaluators, if set, is a label selector. An image's calls go to the ready evaluators that match it, while there are any.
	Evaluators string
	// HintDir, if set, remembers from one command to the next which pod a function has.
	HintDir string
	// DigestDir, if set, is where the processes that make up one command share their digests.
	DigestDir string
	// Warn, if set, hears of what fails no call.
	Warn func(warning string)
}

// An Engine runs the functions of one command. It is safe for concurrent use.
type Engine struct {
	config Config
	// salt keeps this command's disposable pods apart from all others.
	salt string

	templates  memo[*podspec.Template]
	tags       memo[[]string]
	evaluators memo[[]*corev1.Pod]
	digests    memo[resolution]
	bindings   memo[*binding]
	// guesses holds the pool.Guess that was made for each Target's key.
	guesses sync.Map
}

// New returns an Engine. It makes no request yet.
func New(config Config) *Engine { return &Engine{config: config, salt: rand.Text()} }

// A Function can be called.
type Function interface {
	evaluator.Evaluator
	// Prepare checks the pod's settings and begins to start it. It does not wait, and need not
	// be called. The function's config matters to a script, and may be nil.
	Prepare(ctx context.Context, config *yaml.Node) error
}

// Open returns a function, and its image with its prefix and tag. It asks a registry for a range's tags, and does no more.
func (e *Engine) Open(ctx context.Context, name Name) (Function, string, error) {
	target, err := e.Target(ctx, name, nil)
	if err != nil {
		return nil, "", err
	}
	if target.IsScript() {
		open := func(env script.Environment) script.Harness { return podFunction{engine: e, target: target.In(env)} }
		return script.Function{Runtime: target.Script.Runtime, Open: open}, target.Script.Image(), nil
	}
	function := podFunction{engine: e, target: target}
	if name.Tag == "" {
		return function, e.config.Describe(name), nil
	}
	return function, target.Image.String(), nil
}

// Target returns what a name stands for. The function's config matters to a script, and may be nil.
func (e *Engine) Target(ctx context.Context, name Name, config *yaml.Node) (Target, error) {
	ref, err := e.config.Parse(name.Image)
	if err != nil {
		return Target{}, err
	}
	if script.Is(name.Image) {
		target, err := e.config.Runtime(name)
		return target.In(script.EnvironmentOf(target.Script.Runtime, config)), err
	}
	ref, err = image.ResolveTag(ctx, ref, name.Tag, e)
	if err != nil {
		return Target{}, err
	}
	// Both spellings of "latest" share a pod.
	return Target{Image: ref.WithLatest(), Files: name.Files}, nil
}

// Tags implements image.TagLister. It asks once for each repository, under the name that runs.
func (e *Engine) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	template, err := e.Template(ctx)
	if err != nil {
		return nil, err
	}
	ref, err = slices.Concat(template.Rewrites(), e.config.Settings.Rewrites).Apply(ref)
	if err != nil {
		return nil, err
	}
	return e.tags.get(ctx, ref.Repository(), func(ctx context.Context) ([]string, error) { return e.config.Registry.Tags(ctx, ref) })
}

// Plan returns how a Target is run. It starts nothing.
func (e *Engine) Plan(ctx context.Context, target Target) (Plan, error) {
	template, err := e.Template(ctx)
	if err != nil {
		return Plan{}, err
	}
	plan, err := e.plan(target, template)
	return plan.Plan, err
}

// Warm returns when so many of a Target's pods answer.
func (e *Engine) Warm(ctx context.Context, target Target, replicas int) ([]*corev1.Pod, error) {
	b, err := e.bind(ctx, target)
	if err != nil {
		return nil, err
	}
	pods, err := b.confirmed.wait(ctx)
	if err != nil {
		return nil, err
	}
	return pods.own.Warm(ctx, replicas)
}

func (e *Engine) warn(warnings ...string) {
	if e.config.Warn == nil {
		return
	}
	for _, warning := range warnings {
		e.config.Warn(warning)
	}
}

// A podFunction runs in the pods of a Target.
type podFunction struct {
	engine *Engine
	target Target
}

func (f podFunction) Prepare(ctx context.Context, _ *yaml.Node) error {
	_, err := f.engine.bind(ctx, f.target)
	return err
}

func (f podFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	b, err := f.engine.bind(ctx, f.target)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	return b.evaluate(ctx, call)
}
