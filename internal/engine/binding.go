package engine

import (
	"cmp"
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A binding ties a Target to its pods, for the rest of the command.
//
// Confirming the template and the digest takes a round trip. So a call that can have no side
// effects runs meanwhile in the pods that are there, and its outcome counts only if they prove right.
type binding struct {
	// likely is the zero value if there are no such pods.
	likely    *future[podSet]
	confirmed *future[podSet]
	// guessing ends when the likely pods prove wrong.
	guessing context.Context
}

// An UnresolvedError is why a function has no pods to be bound to. Its Engine does not try again.
type UnresolvedError struct{ error }

func (e UnresolvedError) Unwrap() error { return e.error }

// A podSet is the pods of one Spec and digest. Equal sets are the same pods.
type podSet struct {
	own *pool.Function
	// evaluators is nil unless pods that somebody else made come first.
	evaluators *pool.Function
}

// first returns the pods that a call tries first.
func (s podSet) first() *pool.Function { return cmp.Or(s.evaluators, s.own) }

func (s podSet) evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	if s.evaluators != nil {
		out, err := s.evaluators.Evaluate(ctx, call)
		if !errors.Is(err, errNoEvaluators) {
			return out, err
		}
	}
	return s.own.Evaluate(ctx, call)
}

func (b *binding) evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	var out evaluator.Outcome
	var callErr error
	// The confirmation meets any error again.
	likely, _ := b.likely.wait(ctx)
	if likely.own != nil && b.guessing.Err() == nil {
		guess, cancel := context.WithCancel(ctx)
		stop := context.AfterFunc(b.guessing, cancel)
		out, callErr = likely.evaluate(guess, call)
		stop()
		cancel()
	}
	confirmed, err := b.confirmed.wait(ctx)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	if confirmed == likely {
		return out, callErr
	}
	return confirmed.evaluate(ctx, call)
}

// bind returns once the Target's Spec is known to be valid. The rest goes on in the background.
func (e *Engine) bind(ctx context.Context, target Target) (*binding, error) {
	return e.bindings.get(ctx, target.Key(), func(ctx context.Context) (*binding, error) {
		pods, err := e.config.Connect()
		if err != nil {
			return nil, err
		}
		e.connectEarly(ctx, target)
		template, err := e.likelyTemplate(ctx)
		if err != nil {
			if template, err = e.Template(ctx); err != nil {
				return nil, err
			}
		}
		plan, err := e.plan(target, template)
		if err != nil {
			return nil, err
		}
		b := binder{engine: e, pool: pods, target: target, template: template, plan: plan, turn: pods.TakeTurn()}
		return b.start(ctx), nil
	})
}

// A binder makes one binding. Its plan is from the likely template.
type binder struct {
	engine   *Engine
	pool     *pool.Pool
	target   Target
	template *podspec.Template
	plan     commandPlan
	turn     *pool.Turn
}

func (b binder) start(ctx context.Context) *binding {
	running := begin(ctx, b.findRunning)
	guessing, stopGuessing := context.WithCancel(context.Background())
	likely := begin(ctx, func(ctx context.Context) (podSet, error) {
		pods, err := running.wait(ctx)
		if err != nil || len(pods) == 0 {
			return podSet{}, err
		}
		return b.guess(guessing, pods), nil
	})
	confirmed := begin(ctx, func(ctx context.Context) (podSet, error) {
		guessed, _ := likely.wait(ctx) // its error is that of running
		set, outdated, err := b.confirm(ctx, running)
		if err != nil || set != guessed {
			stopGuessing()
		}
		for _, pod := range outdated {
			_ = pool.Retire(ctx, b.pool.Client(), pod) // otherwise it retires when it is idle
		}
		if err != nil {
			b.turn.End()
			return podSet{}, UnresolvedError{error: err}
		}
		set.first().Prepare(b.turn)
		return set, nil
	})
	return &binding{likely: likely, confirmed: confirmed, guessing: guessing}
}

// findRunning returns the pods that might take the calls, best first: the evaluators that suit, or else our own.
func (b binder) findRunning(ctx context.Context) ([]*corev1.Pod, error) {
	evaluators, err := b.firstEvaluators(ctx)
	if err != nil || len(evaluators) > 0 || b.plan.policy.Disposable {
		return evaluators, err
	}
	b.pool.ConnectEarly(pool.GuessOf(b.plan.Spec))
	pods, err := b.pool.LivePods(ctx, b.plan.Spec)
	b.engine.rememberPod(b.target, b.plan.Spec, pods)
	return pods, err
}

// guess begins to connect to the running pods. It returns them unless a call in vain could do harm.
func (b binder) guess(ctx context.Context, running []*corev1.Pod) podSet {
	b.turn.End() // no pod is likely to be created
	digest := b.plan.Spec.Image.Digest()
	if b.plan.IsPinned {
		digest = digestOfFirst(running)
	}
	set := b.podsOf(ctx, digest)
	set.first().Connect(ctx)
	if b.plan.Spec.HasNetwork() || (b.plan.IsPinned && digest == "") {
		return podSet{}
	}
	return set
}

// confirm resolves the image while the template is read again, and begins anew if that has changed.
func (b binder) confirm(ctx context.Context, running *future[[]*corev1.Pod]) (podSet, []*corev1.Pod, error) {
	var found resolution
	pods, resolveErr := running.wait(ctx)
	if resolveErr == nil {
		found, resolveErr = b.engine.resolve(ctx, b.pool, b.plan.Plan, pods)
	}
	current, err := b.engine.Template(ctx)
	if err != nil {
		return podSet{}, nil, err
	}
	if current != b.template {
		b.template = current
		if b.plan, err = b.engine.plan(b.target, current); err != nil {
			return podSet{}, nil, err
		}
		return b.confirm(ctx, begin(ctx, b.findRunning))
	}
	if resolveErr != nil {
		return podSet{}, nil, resolveErr
	}
	return b.podsOf(ctx, found.digest), found.outdated, nil
}

func (b binder) podsOf(ctx context.Context, digest string) podSet {
	return podSet{own: b.pool.Function(b.plan.Spec, digest, b.plan.policy), evaluators: b.evaluatorsOf(ctx, digest)}
}
