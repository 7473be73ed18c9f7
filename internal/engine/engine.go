package engine

import (
	"context"
	"crypto/rand"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// maxCachedTargets bounds what an Engine remembers, since the runner's callers can name any number of images.
const maxCachedTargets = 1024

// Config configures an Engine.
type Config struct {
	Naming
	// Registry lists a repository's tags, to resolve a semver range.
	Registry  image.TagLister
	Templates TemplateSource
	Digests   DigestSource
	// Pool runs the calls. It may be nil if the Engine is used only for Rewrite, Target, Template and Plan.
	Pool *pool.Pool

	Settings podspec.Settings
	Policy   pool.Policy
	// ForImage, if set, replaces Settings and Policy in the Plan of each image.
	ForImage func(image.Ref) (podspec.Settings, pool.Policy)
	// PinsCheckedTags resolves a tag that may move to a digest even if the settings or the template give the argv.
	// Otherwise such a function gets one disposable pod, which suits only a short-lived Engine.
	PinsCheckedTags bool
	// KeepsPods is set by a command whose purpose is to create pods. They are then never disposable.
	KeepsPods bool
	// Evaluators, if set, is a label selector. An image's calls go to the ready evaluators that match it, while there are any.
	Evaluators string
	// CheckPod, if set, is given the pod of each Plan. Its error fails the function before any pod is created or adopted.
	CheckPod func(*corev1.Pod) error
	// Warn, if set, is called for each problem that does not fail a call.
	Warn func(warning string)
}

// An Engine runs functions in pods. It is safe for concurrent use.
type Engine struct {
	config Config
	// salt goes into the spec of this Engine's disposable pods, so that no other caller adopts them.
	salt string

	plans *memo[planKey, *Plan]
	// preparations and earlyKeys are keyed by Target.Key.
	preparations *memo[string, *preparation]
	earlyKeys    *memo[string, string]
	// evaluators holds the evaluators that suit each Spec's hash, and all evaluators under "".
	evaluators *memo[string, []*corev1.Pod]
}

// New returns an Engine. It makes no request.
func New(config Config) *Engine {
	if config.Warn == nil {
		config.Warn = func(string) {}
	}
	return &Engine{
		config:       config,
		salt:         rand.Text(),
		plans:        newMemo[planKey, *Plan](maxCachedTargets),
		preparations: newMemo[string, *preparation](maxCachedTargets),
		earlyKeys:    newMemo[string, string](maxCachedTargets),
		evaluators:   newMemo[string, []*corev1.Pod](maxCachedTargets),
	}
}

// A PodEvaluator runs one function in pods.
type PodEvaluator interface {
	evaluator.Evaluator
	// Prepare validates the pod's spec, and starts a pod in the background unless one is running. Calling it is
	// optional. Only a script needs its function config here; it may be nil.
	Prepare(ctx context.Context, config *yaml.Node) error
}

// Open returns the evaluator of a function, and the image name to show for it. It makes a request only to resolve
// a semver range.
func (e *Engine) Open(ctx context.Context, name Name) (PodEvaluator, string, error) {
	target, err := e.Target(ctx, name, nil)
	if err != nil {
		return nil, "", err
	}
	shown := target.Image.String()
	if target.IsScript() {
		shown = target.Script.Image()
	} else if name.Tag == "" {
		shown = e.config.Describe(name)
	}
	return e.Evaluator(target), shown, nil
}

// Evaluator returns the evaluator of a Target. For a script, it picks the pods by the dependencies that each call lists.
func (e *Engine) Evaluator(target Target) PodEvaluator {
	if !target.IsScript() {
		return targetEvaluator{engine: e, target: target}
	}
	open := func(env script.Environment) script.Launcher {
		return targetEvaluator{engine: e, target: target.In(env)}
	}
	return script.Evaluator{Runtime: target.Script.Runtime, Open: open}
}

// Target resolves a name to an image and a tag. Only a script needs its function config here; it may be nil.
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
	if name.Tag != "" {
		klog.FromContext(ctx).V(4).Info("Chose the image's tag", "asked", name.Tag, "image", ref.String())
	}
	// Spell out "latest", so that "f" and "f:latest" share their pods.
	return Target{Image: ref.WithLatest(), Files: name.Files}, nil
}

// Rewrite applies the rewrite rules of the template and the settings, and so returns the image that pods run.
func (e *Engine) Rewrite(ctx context.Context, ref image.Ref) (image.Ref, error) {
	template, err := e.Template(ctx)
	if err != nil {
		return image.Ref{}, err
	}
	return slices.Concat(template.Rewrites(), e.config.Settings.Rewrites).Apply(ref)
}

// Tags implements image.TagLister. It lists the tags of the repository that the rewrite rules lead to.
func (e *Engine) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	ref, err := e.Rewrite(ctx, ref)
	if err != nil {
		return nil, err
	}
	return e.config.Registry.Tags(ctx, ref)
}

// Template returns the current pod template.
func (e *Engine) Template(ctx context.Context) (*podspec.Template, error) {
	return e.config.Templates.Template(ctx)
}
