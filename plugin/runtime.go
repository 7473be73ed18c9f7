package plugin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/fnruntime"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// freshTTL ends a disposable pod whose caller was killed.
const freshTTL = 2 * time.Minute

// runtimeFlags are all the flags that say how functions run.
type runtimeFlags struct {
	pods  podFlags
	calls callFlags

	// The commands set the rest. spellLatest has a missing tag written out, as kpt's render does.
	spellLatest bool
	// repeats is set for a command that runs again and again, and keepsPods for one whose pods are its result.
	repeats   bool
	keepsPods bool
	// template is set by a command that wants only Specs, and so needs no cluster.
	template func(context.Context) (*podspec.Template, error)
}

// A functionRuntime is fnruntime, set up by the flags. It implements pipeline.Runtime.
type functionRuntime struct {
	engine  host.Runtime
	config  host.Config
	console *console
	// settings shape every pod, and call is what every call carries beside its input.
	settings podspec.Settings
	call     evaluator.Call
	// pod is the one that --pod names.
	pod string
}

// newRuntime reports every bad flag, and touches nothing but local files. The session closes the runtime.
func (s *session) newRuntime(f *runtimeFlags) (*functionRuntime, error) {
	settings, warnings, settingsErr := f.pods.settings()
	s.console.warn(warnings...)
	call, callErr := f.calls.apply(&settings)
	registries, registryErr := f.pods.registry.options()
	prefix, prefixErr := f.pods.imagePrefix()
	runner, runnerErr := f.calls.runner.runner()
	rewrites, rewritesErr := f.pods.imageRewrites()
	evaluators, evaluatorsErr := f.calls.evaluators()
	if err := errors.Join(settingsErr, callErr, registryErr, prefixErr, runnerErr, rewritesErr, evaluatorsErr); err != nil {
		return nil, err
	}
	if len(registries.Mirrors) > 0 && (settings.WrapperImage == "" || runner != nil) {
		s.console.warn("--registry-mirror does not change where the cluster looks up or pulls an image, " +
			"only where this plugin reads one itself; to run images from another registry, use --image-rewrite")
	}
	registries.Keychain = authn.DefaultKeychain
	images := image.NewResolver(registries)

	policy := pool.Policy{MaxPods: f.pods.maxPods, Disposable: f.calls.fresh, SendAhead: true}
	if pullsOnlyAtStart(settings) && f.calls.pod == "" && !f.keepsPods {
		policy.Disposable = true
	}
	if policy.Disposable {
		settings.Salt = rand.Text()
		settings.TTL = cmp.Or(settings.TTL, freshTTL)
	}
	// One command's steps share a failure, but the next run of one that repeats may find it cured.
	poolOptions := pool.Options{Images: images, ReadyTimeout: f.pods.readyTimeout, Backoff: time.Hour}
	if f.repeats {
		poolOptions.Backoff = 0
	}
	tagChecks := s.sharedTagChecks()
	config := host.Config{
		Prefix:          prefix,
		SpellLatest:     f.spellLatest,
		Rewrites:        rewrites,
		Registry:        images,
		Recheck:         recheckPolicy(settings.PullPolicy, tagChecks != nil),
		Pool:            func() (*pool.Pool, error) { return s.openPool(poolOptions) },
		TemplateFile:    f.pods.templateFromFile(),
		TemplateName:    f.pods.template,
		Settings:        func(image.Ref) (podspec.Settings, pool.Policy) { return settings, policy },
		Scripts:         f.pods.scripts,
		UseEvaluators:   evaluators,
		Hints:           hints{session: s, dir: s.cacheDir()},
		TagChecks:       tagChecks,
		Runner:          runner,
		ExecEnv:         os.Environ(),
		Warn:            func(warning string) { s.console.warn(warning) },
		OnRecheckFailed: s.console.warnOfOldVersion,
	}
	if f.template != nil {
		config.Pool = nil
		config.Template = f.template
	}
	r := &functionRuntime{
		engine:   fnruntime.NewHosted(config),
		config:   config,
		console:  s.console,
		settings: settings,
		call:     call,
		pod:      f.calls.pod,
	}
	s.runtimes = append(s.runtimes, r.engine)
	return r, nil
}

// pullsOnlyAtStart reports whether Always needs a new pod: with a given command there is no digest to compare.
func pullsOnlyAtStart(settings podspec.Settings) bool {
	return settings.PullPolicy == corev1.PullAlways && len(settings.Entrypoint) > 0
}

// recheckPolicy checks each image once in a command. The steps of `shim` are processes of their own, and share a recent check.
func recheckPolicy(pull corev1.PullPolicy, isShimStep bool) image.RecheckPolicy {
	policy := image.RecheckPolicy{Scope: image.FloatingTags, Since: time.Now()}
	switch {
	case pull == corev1.PullAlways:
		policy.Scope = image.AllTags
		policy.Required = true
	case pull == corev1.PullNever:
		policy.Scope = image.NoTags
	case isShimStep:
		policy.MaxAge = image.DefaultRecheck.MaxAge
	}
	return policy
}

// Open implements pipeline.Runtime.
func (r *functionRuntime) Open(ctx context.Context, fn pipeline.Function) (evaluator.Evaluator, string, error) {
	opened, err := r.open(ctx, fn)
	if err != nil {
		return nil, "", err
	}
	return opened, opened.function.Name, nil
}

func (r *functionRuntime) open(ctx context.Context, fn pipeline.Function) (flaggedFunction, error) {
	name := host.Name{Image: fn.Image, Tag: fn.Tag, Pod: r.pod}
	if fn.Exec != "" {
		argv, err := pipeline.SplitExec(fn.Exec)
		if err != nil {
			return flaggedFunction{}, err
		}
		name = host.Name{Exec: argv}
	}
	function, err := r.engine.Open(ctx, name)
	// kpt's eval ignores --tag, so scripts that work with it must not begin to fail.
	if errors.Is(err, image.ErrNoVersions) && !r.config.SpellLatest {
		name.Tag = ""
		r.console.warn(fmt.Sprintf("%v; running %s", err, withLatest(r.engine.Describe(name))))
		function, err = r.engine.Open(ctx, name)
	}
	return flaggedFunction{function: function, call: r.call}, err
}

func withLatest(name string) string {
	ref, err := image.Parse(name)
	if err != nil {
		return name
	}
	return ref.WithLatest().String()
}

// ConnectEarly begins to connect to the pod that a function is likely to have.
func (r *functionRuntime) ConnectEarly(fn pipeline.Function) {
	if fn.Image != "" {
		r.engine.ConnectEarly(host.Name{Image: fn.Image, Tag: fn.Tag})
	}
}

// Image implements pipeline.Runtime.
func (r *functionRuntime) Image(fn pipeline.Function) string {
	if fn.Exec != "" {
		return ""
	}
	return r.engine.Describe(host.Name{Image: fn.Image, Tag: fn.Tag, Pod: r.pod})
}

// CompleteConfig implements pipeline.Runtime.
func (*functionRuntime) CompleteConfig(fn pipeline.Function, config *yaml.Node, dir string) (*yaml.Node, error) {
	return completeConfig(fn, config, dir)
}

func completeConfig(fn pipeline.Function, config *yaml.Node, dir string) (*yaml.Node, error) {
	if !script.Is(fn.Image) {
		return config, nil
	}
	return script.Embed(config, dir)
}

// Explain implements pipeline.Runtime.
func (*functionRuntime) Explain(err error) error { return explain(err) }

// A flaggedFunction gives each call the environment, files and time limit of the flags.
type flaggedFunction struct {
	function host.Function
	call     evaluator.Call
}

func (f flaggedFunction) Prepare(ctx context.Context, config *yaml.Node) error {
	return f.function.Prepare(ctx, config)
}

func (f flaggedFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	call.Env = f.call.Env
	call.Files = f.call.Files
	call.Timeout = f.call.Timeout
	return f.function.Evaluate(ctx, call)
}

// renderer returns a Renderer that prints to the console.
func (r *functionRuntime) renderer(ctx context.Context) pipeline.Renderer {
	return pipeline.Renderer{
		Runtime:  r,
		Progress: r.console,
		Pure:     !r.settings.Network && r.config.Runner == nil && !r.engine.UsesNetworkedEvaluators(ctx),
	}
}
