package engine

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// An UnresolvedError means that a call was never sent, because its template, its spec or its digest could not be
// determined. An Engine from ForCommand returns the same error for each later call.
type UnresolvedError struct{ error }

func (e UnresolvedError) Unwrap() error { return e.error }

// A targetEvaluator runs calls in the pods of a Target.
type targetEvaluator struct {
	engine *Engine
	target Target
}

func (t targetEvaluator) Prepare(ctx context.Context, _ *yaml.Node) error {
	_, err := t.engine.prepare(ctx, t.target)
	return err
}

func (t targetEvaluator) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	if p, ok := t.engine.preparations.peek(ctx, t.target.Key()); ok {
		if out, isValid, err := p.callSpeculatively(ctx, call); isValid {
			return out, err
		}
	}
	group, err := t.engine.currentGroup(ctx, t.target)
	if err != nil && ctx.Err() != nil {
		// Start the pod anyway, so that a caller with a short deadline succeeds when it tries again.
		go t.startAhead(context.WithoutCancel(ctx))
		return evaluator.Outcome{}, err
	}
	if err != nil {
		return evaluator.Outcome{}, UnresolvedError{error: err}
	}
	return group.Evaluate(ctx, call)
}

func (t targetEvaluator) startAhead(ctx context.Context) {
	group, err := t.engine.currentGroup(ctx, t.target)
	if err != nil {
		return // The next call meets the same error.
	}
	group.StartAhead(ctx)
}

// Warm starts pods for a Target until the given number of them answer, and returns them.
func (e *Engine) Warm(ctx context.Context, target Target, replicas int) ([]*corev1.Pod, error) {
	// If the preparation fails, currentGroup returns the error again, unless its cause has passed.
	if p, err := e.prepare(ctx, target); err == nil {
		_, _ = p.confirmed.wait(ctx)
	}
	group, err := e.currentGroup(ctx, target)
	if err != nil {
		return nil, err
	}
	return group.Warm(ctx, replicas)
}

// currentGroup returns the pods that run a Target under the current template and digest.
func (e *Engine) currentGroup(ctx context.Context, target Target) (*pool.Group, error) {
	plan, err := e.currentPlan(ctx, target)
	if err != nil {
		return nil, err
	}
	resolved, err := e.resolve(ctx, plan, func(ctx context.Context) ([]*corev1.Pod, error) {
		return e.runningPods(ctx, plan, "")
	})
	if err != nil {
		return nil, err
	}
	return e.group(ctx, plan, resolved.Digest)
}

// resolve returns the digest that a Plan's pods must run.
func (e *Engine) resolve(
	ctx context.Context, plan *Plan, running func(context.Context) ([]*corev1.Pod, error),
) (Resolution, error) {
	if digest := plan.Spec.Image.Digest(); digest != "" || !plan.IsPinned {
		return Resolution{Digest: digest}, nil
	}
	return e.config.Digests.Digest(ctx, DigestRequest{Spec: plan.Spec, IsChecked: plan.IsChecked, Running: running})
}

// group returns the evaluators that suit a Plan and run the digest or, if there are none, the Plan's own pods.
func (e *Engine) group(ctx context.Context, plan *Plan, digest string) (*pool.Group, error) {
	own := e.config.Pool.Group(plan.Spec, digest, plan.policy)
	evaluators, err := e.knownEvaluators(ctx, plan)
	if err != nil {
		return nil, err
	}
	if evaluators = withDigest(evaluators, digest); len(evaluators) > 0 {
		return e.attachEvaluators(plan, digest, evaluators, own), nil
	}
	return own, nil
}

// runningPods returns the pods that could take a Plan's calls, best first: the evaluators that suit it, or else its own.
// The earlyKey is that of connectEarly, or "".
func (e *Engine) runningPods(ctx context.Context, plan *Plan, earlyKey string) ([]*corev1.Pod, error) {
	evaluators, err := e.knownEvaluators(ctx, plan)
	if err != nil || len(evaluators) > 0 || plan.policy.Disposable {
		return evaluators, err
	}
	return e.config.Pool.WarmPods(ctx, plan.Spec, earlyKey)
}
