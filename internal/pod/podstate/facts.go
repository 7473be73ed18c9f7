package podstate

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// HasEnded reports whether a pod's function will never run again. Any other pod
// may be serving a call, whatever its status says: that lags, and a sidecar's crash ends no call.
func HasEnded(pod *corev1.Pod) bool {
	return hasFinished(pod) || pod.Status.Phase == corev1.PodFailed
}

// IsRunning reports whether the function's container was running when the kubelet last told.
func IsRunning(pod *corev1.Pod) bool { return functionStatus(pod).State.Running != nil }

// IsInitialized reports whether the init containers are done.
func IsInitialized(pod *corev1.Pod) bool { return isTrue(pod, corev1.PodInitialized) }

// NeverStarted reports whether the function's container has not run yet.
func NeverStarted(pod *corev1.Pod) bool {
	return Diagnose(pod).Stage <= Pulling && functionStatus(pod).RestartCount == 0
}

// ExitSince returns how the function's container ended, if it has since an earlier version of the pod.
func ExitSince(earlier, pod *corev1.Pod) *corev1.ContainerStateTerminated {
	status := functionStatus(pod)
	if status.State.Terminated != nil {
		return status.State.Terminated
	}
	if status.State.Waiting != nil || status.RestartCount > functionStatus(earlier).RestartCount {
		return status.LastTerminationState.Terminated
	}
	return nil
}

// exitKilled is the exit code after SIGKILL.
const exitKilled = 137

// IsOutOfMemory reports whether a container was killed for its memory. With cgroup v2, containerd does
// not always say so. So SIGKILL counts too, unless a deletion, an eviction or a probe explains it.
func IsOutOfMemory(pod *corev1.Pod, container string, exit *corev1.ContainerStateTerminated) bool {
	if exit.Reason == "OOMKilled" {
		return exit.ExitCode != 0
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	hasFatalProbe := slices.ContainsFunc(containers, func(c corev1.Container) bool {
		return c.Name == container && (c.LivenessProbe != nil || c.StartupProbe != nil)
	})
	wasStopped := pod.DeletionTimestamp != nil || pod.Status.Reason != "" || isTrue(pod, corev1.DisruptionTarget)
	return exit.ExitCode == exitKilled && exit.Reason == "Error" && !wasStopped && !hasFatalProbe
}

// Investigate adds what only a pod's events tell, if the caller may read them:
// a volume that cannot be mounted, or a sandbox that cannot be made.
func Investigate(ctx context.Context, client corev1client.EventsGetter, pod *corev1.Pod) State {
	state := Diagnose(pod)
	if state.Stage != Pulling {
		return state
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
	events, err := client.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String()})
	if err != nil || len(events.Items) == 0 {
		return state
	}
	last := slices.MaxFunc(events.Items, func(a, b corev1.Event) int {
		return a.LastTimestamp.Compare(b.LastTimestamp.Time)
	})
	state.Cause = last.Reason + ": " + last.Message
	// An event stays after its cause has gone, but by then the sandbox exists.
	mounted := isTrue(pod, corev1.PodReadyToStartContainers)
	if last.Reason == "FailedMount" && strings.HasSuffix(last.Message, "not found") && !mounted {
		state.Stage = Broken
		state.Remedy = "create it in the namespace " + pod.Namespace
	}
	return state
}

// IsCopying reports whether the init container that provides the wrapper was running when the kubelet last told.
func IsCopying(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == templating.CopyContainer && status.State.Running != nil
	})
}

// LacksRoom reports whether the scheduler has passed over a node only because it is full.
func LacksRoom(pod *corev1.Pod) bool {
	c := condition(pod, corev1.PodScheduled)
	isFull := strings.Contains(c.Message, "Insufficient ") || strings.Contains(c.Message, "Too many pods")
	return c.Status == corev1.ConditionFalse && isFull
}
