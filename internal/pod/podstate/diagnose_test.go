package podstate_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// podFrom returns a scheduled pod with a function container, changed by some YAML.
func podFrom(t *testing.T, manifest string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "function"}}}}
	pod.Namespace = "ci"
	if err := yaml.UnmarshalStrict([]byte(manifest), pod); err != nil {
		t.Fatal(err)
	}
	return pod
}

// functionIs returns the YAML of a status in which the function's container has some fields.
func functionIs(fields string) string {
	return "status: {containerStatuses: [{name: function, " + fields + "}]}"
}

func TestDiagnose(t *testing.T) {
	const running = "containerStatuses: [{name: function, state: {running: {}}}]"
	const crashRemedy = "check its image, command and environment"
	waiting := func(reason string) string { return "state: {waiting: {reason: " + reason + ", message: why}}" }
	broken := func(reason string, is problem.Reason) podstate.State {
		return podstate.State{Stage: podstate.Broken, Cause: `container "function": ` + reason + ": why", Reason: is}
	}
	for name, c := range map[string]struct {
		pod  string
		want podstate.State
	}{
		"new": {`spec: {nodeName: ""}`, podstate.State{Stage: podstate.Scheduling}},
		"unschedulable": {
			`{spec: {nodeName: ""}, status: {conditions: [{type: PodScheduled, status: "False", message: full}]}}`,
			podstate.State{
				Cause:  "it cannot be scheduled: full",
				Remedy: "free a node, or change its requests, node selector or tolerations",
			},
		},
		"another scheduler": {`spec: {nodeName: "", schedulerName: batch}`, podstate.State{Cause: `it waits for the scheduler "batch"`}},
		"scheduled":         {`{}`, podstate.State{Stage: podstate.Pulling}},
		"running":           {"status: {" + running + "}", podstate.State{Stage: podstate.Starting}},
		"a readiness gate": {
			"{spec: {readinessGates: [{conditionType: lb}]}, status: {" + running + "}}",
			podstate.State{Stage: podstate.Starting, Cause: `it waits for the readiness gate "lb"`},
		},
		"ready":                    {"status: {" + running + `, conditions: [{type: Ready, status: "True"}]}`, podstate.State{Stage: podstate.Ready}},
		"deleted":                  {`metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}`, podstate.State{Stage: podstate.Terminating}},
		"succeeded":                {`status: {phase: Succeeded}`, podstate.State{Stage: podstate.Finished}},
		"retired beside a sidecar": {functionIs("state: {terminated: {exitCode: 0}}"), podstate.State{Stage: podstate.Finished}},
		"exited, and to be restarted": {
			"spec: {restartPolicy: Always}\n" + functionIs("state: {terminated: {exitCode: 0}}"),
			podstate.State{Stage: podstate.Pulling},
		},
		"evicted": {
			`status: {phase: Failed, reason: Evicted, message: no disk}`,
			podstate.State{Stage: podstate.Broken, Cause: "the pod failed: Evicted no disk", Remedy: "try again"},
		},
		"a failed pull": {functionIs(waiting("ErrImagePull")), broken("ErrImagePull", problem.ImagePull)},
		"a failed pull from the former catalog": {
			functionIs("image: gcr.io/kpt-fn/f, " + waiting("ErrImagePull")),
			podstate.State{
				Stage:  podstate.Broken,
				Cause:  `container "function": ErrImagePull: why` + image.Hint("gcr.io/kpt-fn/f"),
				Reason: problem.CatalogMoved,
			},
		},
		"a node that lacks a registry's CA": {
			functionIs("state: {waiting: {reason: ErrImagePull, message: 'x509: certificate signed by unknown authority'}}"),
			podstate.State{
				Stage: podstate.Broken,
				Cause: `container "function": ErrImagePull: x509: certificate signed by unknown authority; ` +
					"the node does not trust the registry's certificate, so give the CA to its container runtime",
				Reason: problem.ImagePull,
			},
		},
		"a failed pull of the wrapper": {
			"status: {initContainerStatuses: [{name: copy-wrapper-server, " + waiting("ImagePullBackOff") + "}]}",
			podstate.State{
				Stage:  podstate.Broken,
				Cause:  `container "copy-wrapper-server": ImagePullBackOff: why`,
				Reason: problem.WrapperImagePull,
			},
		},
		"a rate-limited pull": {
			functionIs("state: {waiting: {reason: ErrImagePull, message: pull QPS exceeded}}"),
			podstate.State{Stage: podstate.Pulling},
		},
		"no pull allowed": {functionIs(waiting("ErrImageNeverPull")), broken("ErrImageNeverPull", problem.ImageNeverPull)},
		"a bad config": {
			functionIs(waiting("CreateContainerConfigError")),
			podstate.State{
				Stage:  podstate.Broken,
				Cause:  `container "function": CreateContainerConfigError: why`,
				Remedy: "check the pod template, and the Secrets and ConfigMaps that it names",
			},
		},
		"a crash": {
			functionIs("state: {terminated: {exitCode: 2, message: bad flag}}"),
			podstate.State{Stage: podstate.Broken, Cause: `container "function" crashed with exit code 2: bad flag`, Remedy: crashRemedy},
		},
		"a crash loop for lack of memory": {
			functionIs(waiting("CrashLoopBackOff") + ", lastState: {terminated: {exitCode: 137, reason: OOMKilled}}"),
			podstate.State{Stage: podstate.Broken, Cause: `container "function" ran out of memory`, Reason: problem.OutOfMemory},
		},
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(c.want, podstate.Diagnose(podFrom(t, c.pod))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestAStateAsAnError(t *testing.T) {
	for want, state := range map[string]podstate.State{
		"[] it crashed; try again":  {Cause: "it crashed.\n", Remedy: "try again"},
		"[ImagePull] it is missing": {Cause: "it is missing", Reason: problem.ImagePull},
	} {
		if got := fmt.Sprint(problem.Reasons(state.Err()), " ", state.Err()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestInvestigateReadsTheLastWarning(t *testing.T) {
	const missing = `secret "key" not found`
	for name, c := range map[string]struct {
		pod, reason, message string
		want                 podstate.State
	}{
		"a missing Secret": {
			pod: `{}`, reason: "FailedMount", message: missing,
			want: podstate.State{Stage: podstate.Broken, Cause: "FailedMount: " + missing, Remedy: "create it in the namespace ci"},
		},
		"a Secret that has been created since": {
			pod: `status: {conditions: [{type: PodReadyToStartContainers, status: "True"}]}`, reason: "FailedMount", message: missing,
			want: podstate.State{Stage: podstate.Pulling, Cause: "FailedMount: " + missing},
		},
		"a slow volume": {
			pod: `{}`, reason: "FailedMount", message: "timed out",
			want: podstate.State{Stage: podstate.Pulling, Cause: "FailedMount: timed out"},
		},
		"a pod that runs": {
			pod: functionIs("state: {running: {}}"), reason: "FailedMount", message: missing,
			want: podstate.State{Stage: podstate.Starting},
		},
	} {
		t.Run(name, func(t *testing.T) {
			event := func(name string, second int64, reason, message string) *corev1.Event {
				return &corev1.Event{
					ObjectMeta:    metav1.ObjectMeta{Namespace: "ci", Name: name},
					LastTimestamp: metav1.NewTime(time.Unix(second, 0)),
					Reason:        reason,
					Message:       message,
				}
			}
			client := fake.NewClientset(event("a", 2, c.reason, c.message), event("b", 1, "Earlier", "ignored"))
			if diff := cmp.Diff(c.want, podstate.Investigate(t.Context(), client.CoreV1(), podFrom(t, c.pod))); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestFacts(t *testing.T) {
	type facts struct {
		HasEnded, IsRunning, NeverStarted, IsCopying, HasExited bool
		Lacks                                                   string
	}
	unscheduled := func(message string) string {
		return `{spec: {nodeName: ""}, status: {conditions: [{type: PodScheduled, status: "False", message: ` + message + "}]}}"
	}
	for name, c := range map[string]struct {
		pod  string
		want facts
	}{
		"full nodes":    {unscheduled(`"1 Insufficient cpu, 1 Too many pods, 2 Insufficient nvidia.com/gpu. preemption: no"`), facts{NeverStarted: true, Lacks: "cpu pods nvidia.com/gpu"}},
		"tainted nodes": {unscheduled("1 node had a taint"), facts{NeverStarted: true}},
		"copying": {
			"status: {initContainerStatuses: [{name: copy-wrapper-server, state: {running: {}}}]}",
			facts{NeverStarted: true, IsCopying: true},
		},
		"running": {functionIs("state: {running: {}}"), facts{IsRunning: true}},
		"crashed": {functionIs("state: {terminated: {exitCode: 1}}"), facts{HasExited: true}},
		"restarted": {
			functionIs("restartCount: 1, state: {running: {}}, lastState: {terminated: {exitCode: 1}}"),
			facts{IsRunning: true, HasExited: true},
		},
		"failed": {"status: {phase: Failed}", facts{HasEnded: true}},
	} {
		t.Run(name, func(t *testing.T) {
			pod := podFrom(t, c.pod)
			got := facts{
				HasEnded:     podstate.HasEnded(pod),
				IsRunning:    podstate.IsRunning(pod),
				NeverStarted: podstate.NeverStarted(pod),
				IsCopying:    podstate.IsCopying(pod),
				Lacks:        strings.Join(podstate.InsufficientResources(pod), " "),
				HasExited:    podstate.ExitSince(podFrom(t, "{}"), pod) != nil,
			}
			if got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
		})
	}
}
