package workload

import (
	"context"
	"errors"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// failedCreate is the reason of the event or condition by which a controller reports that it cannot create a pod.
const failedCreate = "FailedCreate"

// A Refusal is a workload whose controller cannot create pods, with the API server's message.
type Refusal struct {
	Workload
	Reason string
}

func (r Refusal) Error() string {
	return "the pods of " + r.String() + " are refused: " + r.Reason
}

// Refusal reports whether a workload's new pods are refused, and why. It reports false if the caller may not read the
// events.
func (c Client) Refusal(ctx context.Context, w Workload) (Refusal, bool) {
	reason := w.failure
	// Only a Deployment has the failure in its status. Events outlive their cause, so read them only while pods are
	// missing.
	if w.Kind != Deployment && w.created < w.wanted {
		event, _ := podstate.LastEvent(ctx, c, &w, fields.Set{"reason": failedCreate})
		reason = event.Message
	}
	return Refusal{Workload: w, Reason: kube.Explain(errors.New(reason)).Error()}, reason != ""
}

// OfEvaluators returns the workloads whose pods are labelled as evaluators. It skips the kinds that the caller may not
// list. The namespace "" means all namespaces.
func (c Client) OfEvaluators(ctx context.Context, namespace string) ([]Workload, error) {
	kinds := []Kind{Deployment, StatefulSet, DaemonSet, Job, cronJob}
	workloads := make([][]Workload, len(kinds))
	errs := make([]error, len(kinds))
	var lists sync.WaitGroup
	for i, kind := range kinds {
		lists.Go(func() { workloads[i], errs[i] = c.list(ctx, namespace, kind) })
	}
	lists.Wait()
	labelled := slices.DeleteFunc(slices.Concat(workloads...), func(w Workload) bool { return !podspec.IsLabelled(&w.Template) })
	return labelled, errors.Join(slices.DeleteFunc(errs, apierrors.IsForbidden)...)
}

// Refusals returns a Refusal for each workload of evaluators whose pods are refused.
func (c Client) Refusals(ctx context.Context, namespace string) ([]Refusal, error) {
	workloads, err := c.OfEvaluators(ctx, namespace)
	var refusals []Refusal
	for _, w := range workloads {
		if refusal, ok := c.Refusal(ctx, w); ok {
			refusals = append(refusals, refusal)
		}
	}
	return refusals, err
}
