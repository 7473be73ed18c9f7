package engine

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// A preparation is the background work that gets a Target's pods ready for its first calls.
//
// Confirming the template and the digest takes a round trip. In that time, a call without side effects runs
// speculatively in the pods that are already running. Its outcome is used only if they turn out to be the right pods.
type preparation struct {
	// speculative is nil if no pod is running, or if the function has the network.
	speculative *future[*pool.Group]
	confirmed   *future[*pool.Group]
	// speculation ends when the speculative pods turn out to be the wrong ones.
	speculation context.Context
}

// callSpeculatively waits until the pods are confirmed, and runs the call meanwhile if it can. If isValid is false,
// the caller must send the call itself.
func (p *preparation) callSpeculatively(
	ctx context.Context, call evaluator.Call,
) (out evaluator.Outcome, isValid bool, err error) {
	// The caller meets the errors of both futures again when it looks for the pods itself.
	group, _ := p.speculative.wait(ctx)
	if group == nil || p.confirmed.isDone() {
		_, _ = p.confirmed.wait(ctx)
		return evaluator.Outcome{}, false, nil
	}
	callCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.speculation, cancel)()
	out, err = group.Evaluate(callCtx, call)
	confirmed, _ := p.confirmed.wait(ctx)
	return out, confirmed == group, err
}

// ConnectEarly starts to connect to the pod that a function is likely to have, and creates none. This saves three round
// trips, which would otherwise follow the reading of the package and the templates.
func (e *Engine) ConnectEarly(ctx context.Context, name Name) {
	if name.Tag != "" || script.Is(name.Image) {
		return
	}
	if target, err := e.Target(ctx, name, nil); err == nil {
		e.connectEarly(ctx, target)
	}
}

// connectEarly starts a Target's first requests, once. It returns the key under which the pool remembers the Target's
// pod from one command to the next, or "". It ignores errors, since the call meets them again.
func (e *Engine) connectEarly(ctx context.Context, target Target) *future[string] {
	return e.earlyKeys.start(ctx, target.Key(), func(ctx context.Context) (string, error) {
		templates, isCommand := e.config.Templates.(*commandTemplates)
		if !isCommand {
			return "", nil
		}
		templates.startCurrent(ctx)
		if e.config.Evaluators != "" {
			e.evaluators.start(ctx, "", e.listEvaluators)
			return "", nil
		}
		plan, err := e.newPlan(target, &podspec.Template{Source: podspec.BuiltIn})
		if err != nil || plan.policy.Disposable {
			return "", err
		}
		key := fmt.Sprintln(plan.Spec.Hash, templates.choice.Name, templates.choice.File != nil)
		e.config.Pool.ConnectEarly(plan.Spec, key)
		return key, nil
	})
}

// prepare returns as soon as the Target's Spec is known to be valid. The rest of its work goes on in the background.
func (e *Engine) prepare(ctx context.Context, target Target) (*preparation, error) {
	return e.preparations.get(ctx, target.Key(), func(ctx context.Context) (*preparation, error) {
		earlyKey, _ := e.connectEarly(ctx, target).wait(ctx)
		template, err := e.likelyTemplate(ctx)
		if err != nil {
			return nil, err
		}
		plan, err := e.plan(ctx, target, template)
		if err != nil {
			return nil, err
		}
		running := begin(ctx, func(ctx context.Context) ([]*corev1.Pod, error) { return e.runningPods(ctx, plan, earlyKey) })
		return e.startPreparation(ctx, plan, running), nil
	})
}

// likelyTemplate returns a template that may come from a kept connection's cache, and so may be out of date.
func (e *Engine) likelyTemplate(ctx context.Context) (*podspec.Template, error) {
	if templates, isCommand := e.config.Templates.(*commandTemplates); isCommand {
		if template, err := templates.firstRead(ctx); err == nil {
			return template, nil
		}
	}
	return e.Template(ctx)
}

func (e *Engine) startPreparation(ctx context.Context, plan *Plan, running *future[[]*corev1.Pod]) *preparation {
	speculation, stopSpeculating := context.WithCancel(context.Background())
	speculative := begin(ctx, func(ctx context.Context) (*pool.Group, error) {
		pods, err := running.wait(ctx)
		if err != nil || len(pods) == 0 {
			return nil, err
		}
		return e.speculate(ctx, speculation, plan, pods[0])
	})
	confirmed := begin(ctx, func(ctx context.Context) (*pool.Group, error) {
		// Resolve the tag while the template is read again. currentGroup reports an error if it still matters.
		resolved, _ := e.resolve(ctx, plan, running.wait)
		speculated, _ := speculative.wait(ctx)
		group, err := e.currentGroup(ctx, plan.target)
		if err != nil || group != speculated {
			stopSpeculating()
		}
		// Retire old pods only now: while the speculation lasts, it would replace them.
		for _, pod := range resolved.Outdated {
			klog.FromContext(ctx).V(4).Info("Retiring a pod, since its tag has moved", "pod", pod.Name)
			_ = podclient.Retire(ctx, e.config.Pool.Pods.Kube, pod) // If this fails, the pod retires when it is idle.
		}
		if err != nil {
			return nil, err
		}
		group.StartAhead(ctx)
		return group, nil
	})
	return &preparation{speculative: speculative, confirmed: confirmed, speculation: speculation}
}

// speculate starts to connect to the group of a running pod, until the speculation ends. It returns nil if a call whose
// outcome is discarded could do harm.
func (e *Engine) speculate(ctx, speculation context.Context, plan *Plan, running *corev1.Pod) (*pool.Group, error) {
	digest := plan.Spec.Image.Digest()
	if plan.IsPinned {
		digest = podspec.Digest(running)
	}
	if plan.IsPinned && digest == "" {
		return nil, nil
	}
	group, err := e.group(ctx, plan, digest)
	if err != nil {
		return nil, err
	}
	group.StartAhead(speculation)
	if plan.Spec.HasNetwork() {
		return nil, nil
	}
	return group, nil
}
