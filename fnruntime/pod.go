package fnruntime

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A podFunction runs in pods of its own. It finds them anew for each call, so it follows the template and the tag.
type podFunction struct {
	engine *engine
	key    planKey
}

func (f podFunction) Prepare(ctx context.Context, _ *yaml.Node) error {
	f.engine.connectEarly(f.key)
	evaluators, err := f.engine.evaluatorsOf(ctx, f.key)
	if err != nil {
		return err
	}
	if evaluators != nil {
		evaluators.Prepare()
		return nil
	}
	pods, err := f.engine.pods(ctx, f.key)
	if err != nil {
		return err
	}
	isGuessable := !pods.plan.policy.Disposable
	if isGuessable {
		pods.pool.ConnectEarly(pool.GuessOf(pods.spec))
	}
	pods.function().Prepare()
	if isGuessable {
		f.engine.rememberPod(f.key, pods.spec)
	}
	return nil
}

func (f podFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	evaluators, err := f.engine.evaluatorsOf(ctx, f.key)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	if evaluators != nil {
		out, err := evaluators.Evaluate(ctx, call, nil)
		if !errors.Is(err, errNoEvaluators) {
			return out, err
		}
	}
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

func (s podSet) ScriptEnvironment() string { return s.plan.key.script.ID() }

func (s podSet) Warm(ctx context.Context, replicas int) ([]*corev1.Pod, error) {
	return s.function().Warm(ctx, replicas, s.plan.verify)
}

func (e *engine) pods(ctx context.Context, key planKey) (podSet, error) {
	p, err := e.plan(ctx, key)
	if err != nil {
		return podSet{}, err
	}
	if e.config.Pool == nil { // the caller wants only the Spec
		return podSet{plan: p, spec: p.spec}, nil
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

func (e *engine) Pods(ctx context.Context, name host.Name, config *yaml.Node) (host.Pods, error) {
	key, err := e.keyFor(ctx, name, config)
	if err != nil {
		return nil, err
	}
	return e.pods(ctx, key)
}

func (e *engine) Image(ctx context.Context, name host.Name) (image.Ref, error) {
	key, err := e.keyFor(ctx, name, nil)
	return key.ref, err
}

func (e *engine) keyFor(ctx context.Context, name host.Name, config *yaml.Node) (planKey, error) {
	ref, err := e.parse(name.Image)
	if err != nil {
		return planKey{}, err
	}
	if script.Is(ref.String()) {
		runtime, err := script.ParseImage(ref.String(), name.Tag)
		if err != nil {
			return planKey{}, err
		}
		return e.scriptKey(script.EnvironmentOf(runtime, config))
	}
	ref, err = e.resolveTag(ctx, ref, name.Tag)
	if err != nil {
		return planKey{}, err
	}
	return keyOf(ref), nil
}
