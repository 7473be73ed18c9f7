// Package podstate interprets an evaluator pod's status and events.
//
// [Diagnose] reduces the status to one [Stage], with the cause that holds the pod there and a remedy. The pool uses that
// to decide whether to wait for a pod, and the plugin's commands print it. A status lags behind the pod, so only
// [HasEnded] shows that a pod is serving no call.
package podstate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A Stage is where a pod is in its life.
type Stage int

// The stages, in the order of a pod's life. Pulling lasts from scheduling until the function's container runs.
const (
	Scheduling Stage = iota
	Pulling
	Starting
	Ready
	Finished
	Terminating
	Broken
)

func (s Stage) String() string {
	return [...]string{"Scheduling", "Pulling", "Starting", "Ready", "Finished", "Terminating", "Broken"}[s]
}

// A State is a pod's Stage, with the cause that holds it there, if any.
type State struct {
	Stage Stage
	Cause string
	// Remedy is set if it is the same for every program. Otherwise Reason is set, and each program words its own remedy.
	Remedy string
	Reason problem.Reason
}

func (s State) String() string {
	cause := strings.TrimRight(s.Cause, ". \n")
	if s.Remedy == "" {
		return cause
	}
	return cause + "; " + s.Remedy
}

// Err returns the state as an error.
func (s State) Err() error {
	if s.Reason == "" {
		return errors.New(s.String())
	}
	return problem.New(s.Reason, s.String())
}

// Diagnose returns the State that a pod's status shows.
func Diagnose(pod *corev1.Pod) State {
	if pod.DeletionTimestamp != nil {
		return State{Stage: Terminating}
	}
	if hasFinished(pod) {
		return State{Stage: Finished}
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if state := diagnoseContainer(pod, status); state.Stage == Broken {
			return state
		}
	}
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		cause := strings.TrimSpace("the pod failed: " + pod.Status.Reason + " " + pod.Status.Message)
		return State{Stage: Broken, Cause: cause, Remedy: "try again"}
	case pod.Spec.NodeName == "":
		return diagnoseScheduling(pod)
	case functionStatus(pod).State.Running == nil:
		return State{Stage: Pulling}
	case isTrue(pod, corev1.PodReady):
		return State{Stage: Ready}
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if !isTrue(pod, gate.ConditionType) {
			return State{Stage: Starting, Cause: fmt.Sprintf("it waits for the readiness gate %q", gate.ConditionType)}
		}
	}
	return State{Stage: Starting}
}

// hasFinished reports whether the wrapper has exited for good with code 0. A mesh's sidecar may keep such a pod Running.
func hasFinished(pod *corev1.Pod) bool {
	exit := functionStatus(pod).State.Terminated
	retired := exit != nil && exit.ExitCode == 0 && pod.Spec.RestartPolicy != corev1.RestartPolicyAlways
	return retired || pod.Status.Phase == corev1.PodSucceeded
}

func diagnoseScheduling(pod *corev1.Pod) State {
	if c := condition(pod, corev1.PodScheduled); c.Status == corev1.ConditionFalse {
		return State{
			Stage:  Scheduling,
			Cause:  "it cannot be scheduled: " + cmp.Or(c.Message, c.Reason),
			Remedy: "free a node, or change its requests, node selector or tolerations",
		}
	}
	if name := pod.Spec.SchedulerName; name != "" && name != corev1.DefaultSchedulerName {
		return State{Stage: Scheduling, Cause: fmt.Sprintf("it waits for the scheduler %q", name)}
	}
	return State{Stage: Scheduling}
}

func functionStatus(pod *corev1.Pod) corev1.ContainerStatus {
	fn := templating.Function(pod)
	for _, status := range pod.Status.ContainerStatuses {
		if fn != nil && status.Name == fn.Name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return c
		}
	}
	return corev1.PodCondition{}
}

func isTrue(pod *corev1.Pod, kind corev1.PodConditionType) bool {
	return condition(pod, kind).Status == corev1.ConditionTrue
}

func diagnoseContainer(pod *corev1.Pod, status corev1.ContainerStatus) State {
	waiting := cmp.Or(status.State.Waiting, new(corev1.ContainerStateWaiting))
	// Ignore a rate-limited pull and a cache that has not synced: the kubelet recovers from both by itself.
	if strings.Contains(waiting.Message, "QPS exceeded") || strings.Contains(waiting.Message, "failed to sync") {
		return State{}
	}
	cause := fmt.Sprintf("container %q: %s: %s", status.Name, waiting.Reason, waiting.Message)
	broken := State{Stage: Broken, Cause: cause}
	switch waiting.Reason {
	case "ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "ImageInspectError", "InvalidImageName",
		"SignatureValidationFailed":
		broken.Reason = problem.ImagePull
		if status.Name == templating.CopyContainer {
			broken.Reason = problem.WrapperImagePull
		}
		if status.Name == templating.CopyContainer && podspec.TakesUpload(pod) {
			broken.Reason = problem.UploadImagePull
		}
		if strings.Contains(waiting.Message, "x509: certificate signed by unknown authority") {
			broken.Cause += "; the node does not trust the registry's certificate, so give the CA to its container runtime"
		}
		if hint := image.Hint(status.Image); hint != "" {
			broken.Cause += hint
			broken.Reason = problem.CatalogMoved
		}
		return broken
	case "ErrImageNeverPull":
		broken.Reason = problem.ImageNeverPull
		return broken
	case "CreateContainerConfigError", "CreateContainerError", "RunContainerError":
		broken.Remedy = "check the pod template, and the Secrets and ConfigMaps that it names"
		return broken
	case "CrashLoopBackOff":
		return diagnoseExit(pod, status.Name, cmp.Or(status.LastTerminationState.Terminated, new(corev1.ContainerStateTerminated)))
	}
	if exit := status.State.Terminated; exit != nil && exit.ExitCode != 0 {
		return diagnoseExit(pod, status.Name, exit)
	}
	return State{}
}

func diagnoseExit(pod *corev1.Pod, container string, exit *corev1.ContainerStateTerminated) State {
	if exit.Reason == "OOMKilled" || IsOutOfMemory(pod, container, exit) {
		cause := fmt.Sprintf("container %q ran out of memory", container)
		return State{Stage: Broken, Cause: cause, Reason: problem.OutOfMemory}
	}
	cause := fmt.Sprintf("container %q crashed with exit code %d", container, exit.ExitCode)
	if message := strings.TrimSpace(exit.Message); message != "" {
		cause += ": " + message
	}
	return State{Stage: Broken, Cause: cause, Remedy: "check its image, command and environment"}
}
