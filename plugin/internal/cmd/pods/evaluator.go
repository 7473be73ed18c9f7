package pods

import (
	"context"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	unknown = "<unknown>"
	none    = "<none>"
	// refused is the state of a workload whose pods are not admitted.
	refused = "Refused"
	// notReady is the state of a pod whose wrapper answers, but whose Ready condition is false.
	notReady = "NotReady"
)

// An evaluator is a pod, and what list adds to its status.
type evaluator struct {
	pod *corev1.Pod
	// wrapper is the wrapper's status, or nil if it did not answer.
	wrapper *wrapperpb.StatusResponse

	State          string `json:"state"`
	Calls          *int64 `json:"calls,omitempty"`
	Owner          string `json:"owner,omitempty"`
	Isolation      string `json:"isolation"`
	WrapperVersion string `json:"wrapperVersion,omitempty"`
}

// describe returns each pod's state and owner. It asks the wrappers for their status, several at a time.
func (s scope) describe(ctx context.Context, pods []*corev1.Pod) []evaluator {
	all := make([]evaluator, len(pods))
	var probes errgroup.Group
	probes.SetLimit(16)
	for i, pod := range pods {
		probes.Go(func() error {
			status, _ := s.Inventory().Probe(ctx, pod) // list shows <unknown> for an error, and inspect prints it.
			state := stateOf(pod, podstate.Investigate(ctx, s.Client, pod), status)
			all[i] = evaluator{
				pod:            pod,
				wrapper:        status,
				State:          state,
				Owner:          ownerOf(pod),
				Isolation:      admission.Judge(pod).Isolation(),
				WrapperVersion: status.GetVersion(),
			}
			if status != nil {
				all[i].Calls = new(status.GetCallsServed())
			}
			return nil
		})
	}
	_ = probes.Wait()
	return all
}

// ownerOf returns who manages a pod: its workload, fnrunner or Porch. It returns "" for a pod that a user created.
func ownerOf(pod *corev1.Pod) string {
	if controller := metav1.GetControllerOf(pod); controller != nil {
		name, isDeployments := strings.CutSuffix(controller.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
		if controller.Kind == "ReplicaSet" && isDeployments {
			return "deployment/" + name
		}
		return strings.ToLower(controller.Kind) + "/" + controller.Name
	}
	if podspec.IsOurs(pod) {
		return "fnrunner"
	}
	if _, isPorchs := pod.Labels[templating.PorchLabel]; isPorchs {
		return "porch"
	}
	return ""
}

// stateOf returns the word in the STATE column. A pod is Ready only if Kubernetes says so, even if its wrapper answers.
func stateOf(pod *corev1.Pod, state podstate.State, status *wrapperpb.StatusResponse) string {
	switch {
	case len(templating.Check(pod)) > 0:
		return "Nonconforming"
	case state.Stage == podstate.Broken:
		return state.Stage.String()
	case status.GetCallsActive() > 0:
		return "Busy"
	case status != nil && state.Stage < podstate.Ready:
		return notReady
	}
	return state.Stage.String()
}

func retiresIn(status *wrapperpb.StatusResponse) string {
	if status == nil {
		return unknown
	}
	if status.RetiresInMs == nil {
		return "never"
	}
	return duration.HumanDuration(time.Duration(status.GetRetiresInMs()) * time.Millisecond)
}
