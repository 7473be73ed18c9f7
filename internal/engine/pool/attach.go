package pool

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// maxAttached bounds the replicas that one caller connects to.
const maxAttached = 32

// Replicas are interchangeable pods that somebody else manages.
type Replicas struct {
	// Name names them in messages. Together with Key, it tells them from others.
	Name string
	Key  string
	// Single is set if there can never be a second.
	Single bool
	// Find returns one or more that are not on their way out, or else an error.
	Find func(ctx context.Context) ([]*corev1.Pod, error)
}

// Attach returns a Function that spreads its calls over the replicas, and never creates or deletes one.
func (p *Pool) Attach(replicas Replicas) *Function {
	policy := Policy{MaxPods: maxAttached, EagerPods: maxAttached}
	if replicas.Single {
		policy.MaxPods = 1
	}
	return p.function("attached "+replicas.Name+replicas.Key, policy, func(f *Function) {
		f.replicas = &replicas
		f.image = replicas.Name
		f.ledger.attached = true
	})
}

// findReplicas returns the ready ones or, if there are none, the others. Each caller has an order of its own.
func (f *Function) findReplicas(ctx context.Context) ([]*corev1.Pod, error) {
	found, err := f.replicas.Find(ctx)
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(slices.Clone(found), func(pod *corev1.Pod) bool { return len(templating.Check(pod)) > 0 })
	if len(pods) == 0 && podspec.MissedWebhook(found[0]) {
		return nil, fmt.Errorf("pod %s has no wrapper: %s; %s", found[0].Name, podspec.MissedWebhookCause, podspec.MissedWebhookRemedy)
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("pod %s is not an evaluator; recreate it with the label %s=true: %w",
			found[0].Name, templating.EvaluatorLabel, templating.Check(found[0]))
	}
	isNotReady := func(pod *corev1.Pod) bool { return podstate.Diagnose(pod).Stage != podstate.Ready }
	if ready := slices.DeleteFunc(slices.Clone(pods), isNotReady); len(ready) > 0 {
		pods = ready
	}
	rand.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	return pods, nil
}

// imageIn names the function for a pod's wrapper.
func (f *Function) imageIn(pod *corev1.Pod) string {
	if f.replicas != nil {
		return podspec.Image(pod)
	}
	return f.image
}
