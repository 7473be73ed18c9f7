package podstate_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

func TestExit137IsMemoryUnlessExplained(t *testing.T) {
	for manifest, want := range map[string]bool{
		`{}`: true,
		`metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}`:            false,
		`status: {reason: Evicted}`:                                        false,
		`status: {conditions: [{type: DisruptionTarget, status: "True"}]}`: false,
		`spec: {containers: [{name: function, livenessProbe: {}}]}`:        false,
	} {
		pod := new(corev1.Pod)
		if err := yaml.UnmarshalStrict([]byte(manifest), pod); err != nil {
			t.Fatal(err)
		}
		exit := &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "Error"}
		if got := podstate.IsOutOfMemory(pod, "function", exit); got != want {
			t.Errorf("%s: got %v", manifest, got)
		}
	}
}
