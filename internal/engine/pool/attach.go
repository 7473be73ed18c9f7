package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// maxAttached limits the replicas that one process connects to.
const maxAttached = 32

var errNoReplicas = errors.New("no replica is left")

// Replicas are interchangeable pods that somebody else manages.
type Replicas struct {
	// Name describes the replicas in messages. Name and Key together identify their Group.
	Name string
	Key  string
	// Single is set if there can never be a second replica.
	Single bool
	// Find returns the pods that are not terminating. Without a Fallback, it returns an error if there are none.
	Find func(ctx context.Context) ([]*corev1.Pod, error)
	// Fallback, if set, takes the calls once Find returns no pods.
	Fallback *Group
}

// Attach returns a Group that spreads its calls over the replicas, and never creates or deletes one.
func (p *Pool) Attach(replicas Replicas) *Group {
	policy := Policy{MaxPods: maxAttached, EagerPods: maxAttached}
	if replicas.Single {
		policy.MaxPods = 1
	}
	return p.group("attached "+replicas.Name+replicas.Key, policy, func(g *Group) {
		g.replicas = &replicas
		g.image = replicas.Name
		g.ledger.attached = true
	})
}

// findReplicas returns the ready replicas or, if there are none, the others. It shuffles them, so that processes spread
// over them.
func (g *Group) findReplicas(ctx context.Context) ([]*corev1.Pod, error) {
	found, err := g.replicas.Find(ctx)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, errNoReplicas
	}
	pods := slices.DeleteFunc(slices.Clone(found), func(pod *corev1.Pod) bool { return len(templating.Check(pod)) > 0 })
	if len(pods) == 0 && admission.MissedWebhook(found[0]) {
		return nil, fmt.Errorf("pod %s has no wrapper: %s; %s",
			found[0].Name, admission.MissedWebhookCause, admission.MissedWebhookRemedy)
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("pod %s is not an evaluator; recreate it with the label %s=true: %w",
			found[0].Name, templating.EvaluatorLabel, templating.Check(found[0]))
	}
	isNotReady := func(pod *corev1.Pod) bool { return podstate.Diagnose(pod).Stage != podstate.Ready }
	if ready := slices.DeleteFunc(slices.Clone(pods), isNotReady); len(ready) > 0 {
		pods = ready
	}
	newRandom().Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
	return pods, nil
}

// imageIn returns the image name that calls to a pod carry.
func (g *Group) imageIn(pod *corev1.Pod) string {
	if g.replicas != nil {
		return podspec.Image(pod)
	}
	return g.image
}
