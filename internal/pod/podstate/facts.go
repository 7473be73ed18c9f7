package podstate

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// HasEnded reports whether a pod's function will never run again. Any other pod may be serving a call, even a Broken
// one: the status lags, and a sidecar's crash does not end a call.
func HasEnded(pod *corev1.Pod) bool {
	return hasFinished(pod) || pod.Status.Phase == corev1.PodFailed
}

// IsRunning reports whether the status shows the function's container as running.
func IsRunning(pod *corev1.Pod) bool { return functionStatus(pod).State.Running != nil }

// ImageID returns the image that the node runs as the function: REPOSITORY@DIGEST, or a bare ID if it was not pulled.
func ImageID(pod *corev1.Pod) string { return functionStatus(pod).ImageID }

// IsInitialized reports whether the init containers are done.
func IsInitialized(pod *corev1.Pod) bool { return isTrue(pod, corev1.PodInitialized) }

// NeverStarted reports whether the function's container has not run yet.
func NeverStarted(pod *corev1.Pod) bool {
	return Diagnose(pod).Stage <= Pulling && functionStatus(pod).RestartCount == 0
}

// ExitSince returns how the function's container terminated, or nil if it has not since an earlier version of the pod.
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

// IsOutOfMemory reports whether a container was killed for exceeding its memory limit. With cgroup v2, containerd does
// not always report OOMKilled. So any SIGKILL counts, unless a deletion, an eviction or a probe explains it.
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

// Investigate is Diagnose, and also reads the pod's warning events if the caller may. Only those show a volume that
// cannot be mounted, or a sandbox that cannot be created.
func Investigate(ctx context.Context, client corev1client.EventsGetter, pod *corev1.Pod) State {
	state := Diagnose(pod)
	if state.Stage != Pulling {
		return state
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	last, ok := LastEvent(ctx, client, pod, fields.Set{"type": corev1.EventTypeWarning})
	if !ok {
		return state
	}
	state.Cause = last.Reason + ": " + last.Message
	// An event outlives its cause. Once the sandbox exists, the volumes have been mounted.
	mounted := isTrue(pod, corev1.PodReadyToStartContainers)
	if last.Reason == "FailedMount" && strings.HasSuffix(last.Message, "not found") && !mounted {
		state.Stage = Broken
		state.Remedy = "create it in the namespace " + pod.Namespace
	}
	return state
}

// LastEvent returns the latest of an object's events that has these fields. It reports false if none can be read.
func LastEvent(ctx context.Context, client corev1client.EventsGetter, of metav1.Object, with fields.Set) (corev1.Event, bool) {
	with["involvedObject.uid"] = string(of.GetUID())
	events, err := client.Events(of.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: with.String()})
	if err != nil || len(events.Items) == 0 {
		return corev1.Event{}, false
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }), true
}

// IsCopying reports whether the status shows the init container that provides the wrapper as running.
func IsCopying(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == templating.CopyContainer && status.State.Running != nil
	})
}

// insufficient matches the scheduler's reasons for rejecting a node that is full.
var insufficient = regexp.MustCompile(`(?:Insufficient|Too many) ([\w./-]*\w)`)

// InsufficientResources returns the resources, such as "memory" or "pods", that nodes lack for a pod that cannot be
// scheduled. It returns none if the nodes were rejected only for other reasons.
func InsufficientResources(pod *corev1.Pod) []string {
	c := condition(pod, corev1.PodScheduled)
	if c.Status != corev1.ConditionFalse {
		return nil
	}
	var names []string
	for _, match := range insufficient.FindAllStringSubmatch(c.Message, -1) {
		names = append(names, match[1])
	}
	return names
}
