package podclient

import (
	"context"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func testSpec(t *testing.T) *podspec.Spec {
	ref, _ := image.Parse("registry.example/f:v1.0.0")
	spec, _, err := podspec.Build(ref, podspec.Template{}, podspec.Settings{Entrypoint: []string{"f"}})
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

// scheduledPod is one of ours, on a node, with no status yet.
func scheduledPod(t *testing.T) *corev1.Pod {
	admitted, err := admission.Admit(context.Background(), testSpec(t).Pod(podspec.PodOptions{Namespace: "ns"}), admission.Inputs{
		Wrapper: admission.Wrapper{Image: "registry.example/wrapper"},
		LookUp: func(context.Context, *corev1.Pod) (image.Config, error) {
			return image.Config{}, nil
		},
		IsPrebuilt: true,
	})
	pod := admitted.Pod
	if err != nil {
		t.Fatal(err)
	}
	pod.Spec.NodeName = "node"
	pod.CreationTimestamp = metav1.NewTime(now)
	return pod
}

func TestOnlyAPodThatCannotBeServingIsForced(t *testing.T) {
	crashed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1}}
	running := corev1.ContainerState{Running: new(corev1.ContainerStateRunning)}
	retired := corev1.ContainerState{Terminated: new(corev1.ContainerStateTerminated)}
	for name, c := range map[string]struct {
		function, sidecar corev1.ContainerState
		want              int64
	}{
		"a status that lags":      {want: 300},
		"serving":                 {function: running, sidecar: running, want: 300},
		"a sidecar has crashed":   {function: running, sidecar: crashed, want: 300},
		"it may have restarted":   {function: crashed, want: 30},
		"retired, with a sidecar": {function: retired, sidecar: running, want: 0},
	} {
		pod := scheduledPod(t)
		pod.Spec.TerminationGracePeriodSeconds = nil
		pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: templating.FunctionContainer, State: c.function}}
		pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: "sidecar", State: c.sidecar}}
		if got := gracePeriod(pod); got != c.want {
			t.Errorf("%s: got %d s, want %d", name, got, c.want)
		}
	}
}

func TestIsAbandoned(t *testing.T) {
	pulling := scheduledPod(t)
	unscheduled := scheduledPod(t)
	unscheduled.Spec.NodeName = ""
	started := scheduledPod(t)
	started.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: templating.FunctionContainer, RestartCount: 1}}
	for i, c := range []struct {
		pod  *corev1.Pod
		age  time.Duration
		want bool
	}{
		{unscheduled, 9 * time.Minute, false},
		{unscheduled, 11 * time.Minute, true},
		{pulling, 29 * time.Minute, false},
		{pulling, 31 * time.Minute, true},
		{started, time.Hour, false},
	} {
		if got := IsAbandoned(c.pod, DefaultReadyTimeout, now.Add(c.age)); got != c.want {
			t.Errorf("case %d: got %t", i, got)
		}
	}
}

func TestAPodThatAnEarlierReleaseFilledInGetsNoCall(t *testing.T) {
	pod := scheduledPod(t)
	if err := (Identity{}).CheckAdmitted(pod); err != nil {
		t.Fatal(err)
	}
	delete(pod.Annotations, "fnrunner.dev/revision")
	if err := (Identity{}).CheckAdmitted(pod); problem.ReasonOf(err) != problem.WebhookTooOld || IsLive(pod) {
		t.Errorf("got %v", err)
	}
}
