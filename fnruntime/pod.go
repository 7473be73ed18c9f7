package fnruntime

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/script"
)

// A podFunction runs in pods of its own. It finds them anew for each call, so it follows the template and the tag.
type podFunction struct {
	engine *engine
	key    planKey
}

func (f podFunction) Prepare(ctx context.Context, _ *yaml.Node) error {
	f.engine.connectEarly(f.key)
	pods, err := f.engine.pods(ctx, f.key)
	if err != nil {
		return err
	}
	if !pods.plan.policy.Disposable {
		pods.pool.ConnectEarly(pods.spec)
	}
	pods.function().Prepare()
	return nil
}

func (f podFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	pods, err := f.engine.pods(ctx, f.key)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	return pods.function().Evaluate(ctx, call, pods.plan.verify)
}

// A podSet is the pods of a plan, as its template and its tag are now.
type podSet struct {
	pool *pool.Pool
	plan *plan
	spec *podspec.Spec
}

func (s podSet) function() *pool.Function { return s.pool.Function(s.spec, s.plan.policy) }

func (s podSet) Spec() *podspec.Spec { return s.spec }

func (s podSet) Warm(ctx context.Context, replicas int) ([]*corev1.Pod, error) {
	return s.function().Warm(ctx, replicas, s.plan.verify)
}

func (e *engine) pods(ctx context.Context, key planKey) (podSet, error) {
	p, err := e.plan(ctx, key)
	if err != nil {
		return podSet{}, err
	}
	pods, err := e.config.Pool()
	if err != nil {
		return podSet{}, err
	}
	set := podSet{pool: pods, plan: p, spec: p.spec}
	if p.lookUp != nil {
		return e.pin(ctx, set)
	}
	return set, nil
}

func (e *engine) Pods(ctx context.Context, written string) (host.Pods, error) {
	ref, err := e.parse(written)
	if err != nil {
		return nil, err
	}
	if !script.Is(ref.String()) {
		return e.pods(ctx, keyOf(ref))
	}
	runtime, err := script.ParseImage(ref.String(), "")
	if err != nil {
		return nil, err
	}
	key, err := e.scriptKey(script.Environment{Runtime: runtime})
	if err != nil {
		return nil, err
	}
	return e.pods(ctx, key)
}

func (e *engine) ConnectEarly(name host.Name) {
	ref, err := e.parse(name.Image)
	if err == nil && name.Tag == "" && e.config.Runner == nil && !script.Is(name.Image) {
		e.connectEarly(keyOf(ref))
	}
}

// connectEarly supposes that there is no template, while that is being asked. Its errors are left to the call.
func (e *engine) connectEarly(key planKey) {
	if e.config.PinByDigest || key.script.Name != "" {
		return
	}
	pods, err := e.config.Pool()
	settings, policy := e.config.Settings(key.ref)
	if err != nil || policy.Disposable || !e.expectsNoTemplate() {
		return
	}
	if spec, _, err := podspec.Build(key.ref, podspec.Template{Source: podspec.BuiltIn}, settings); err == nil {
		pods.ConnectEarly(spec)
	}
}

// An attachedFunction runs in one pod that somebody else made.
type attachedFunction struct{ function *pool.Function }

func (e *engine) openPod(ctx context.Context, name host.Name) (host.Function, error) {
	pods, err := e.config.Pool()
	if err != nil {
		return host.Function{}, err
	}
	function, err := pods.Attach(ctx, name.Pod)
	if err != nil {
		return host.Function{}, err
	}
	return host.Function{Callable: attachedFunction{function: function}, Name: e.Describe(name), Kind: host.Pod}, nil
}

func (f attachedFunction) Prepare(context.Context, *yaml.Node) error {
	f.function.Prepare()
	return nil
}

func (f attachedFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	return f.function.Evaluate(ctx, call, nil)
}
