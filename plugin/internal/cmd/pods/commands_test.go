//go:build unix

package pods_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
	"github.com/kubectl-fnrunner/fnrunner/test/transcript"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A user runs commands in a namespace of a cluster with no webhook. Its registry has the functions one and two,
// which print their input, and hold, which runs until the file "release" exists.
type user struct {
	*testing.T
	*testcluster.Node
	transcript *transcript.Transcript
}

func newUser(t *testing.T) user {
	u := user{T: t, Node: testcluster.NewNode(t)}
	u.transcript = transcript.New(t)
	registry := testcluster.NewRegistry(t)
	registry.Push("one:v1.0.0", "cat")
	registry.Push("two:v2.0.0", "cat -")
	registry.Push("hold:v1.0.0", "touch begun; until [ -e release ]; do sleep 0.05; done; cat")
	u.UseFromPlugin(t)
	t.Setenv("KPT_IMAGE_PREFIX", registry.Prefix())
	return u
}

// run replaces ages and the padding of columns too, since their widths depend on ports and times.
func (u user) run(command string) transcript.Outcome {
	return transcript.Run(u.T, strings.Fields(command)...).
		Replace(`\b\d+[sm](\d+s)?\b|DURATION`, "TIME").
		Replace(`(\S)   +`, "$1  ")
}

// show adds a command and its outcome to the transcript.
func (u user) show(commands ...string) {
	for _, command := range commands {
		u.transcript.Add(command, u.run(command))
	}
}

func (u user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

// create starts pods, and waits until their status says that they are ready.
func (u user) create(flags string) {
	u.Helper()
	if result := u.run("create " + flags); result.Status != 0 {
		u.Fatal(result.Stderr)
	}
	u.awaitRunning()
}

func (u user) awaitRunning() {
	testcluster.Await(u.T, "the pods to run", func() bool {
		for _, pod := range u.List() {
			if pod.Spec.NodeName != "elsewhere" && pod.Status.Phase == corev1.PodPending {
				return false
			}
		}
		return true
	})
}

// podOfOne returns the first pod that fnrunner created for the function one.
func (u user) podOfOne() *corev1.Pod {
	u.Helper()
	for _, pod := range u.List() {
		if strings.HasPrefix(pod.Name, "one-") {
			return &pod
		}
	}
	u.Fatal("the function one has no pod")
	return nil
}

// createByHand creates a pod like one of fnrunner's, with another name and with only the given labels and the evaluator's.
func (u user) createByHand(name string, like *corev1.Pod, labels map[string]string, owners ...metav1.OwnerReference) {
	pod := &corev1.Pod{Spec: *like.Spec.DeepCopy()}
	pod.Name = name
	pod.Labels = map[string]string{"fn.kpt.dev/evaluator": "true"}
	for key, value := range labels {
		pod.Labels[key] = value
	}
	pod.OwnerReferences = owners
	pod.Spec.NodeName = ""
	pod.Spec.InitContainers[0].Stdin = false
	_, err := u.Pods().Create(u.Context(), pod, metav1.CreateOptions{})
	u.must(err)
	u.awaitRunning()
}

func (u user) createPod(manifest string) *corev1.Pod {
	pod := new(corev1.Pod)
	u.must(yaml.UnmarshalStrict([]byte(manifest), pod))
	pod, err := u.Pods().Create(u.Context(), pod, metav1.CreateOptions{})
	u.must(err)
	return pod
}

// createDeployment creates a Deployment of evaluators that select app=NAME. A failure makes its pods count as refused.
func (u user) createDeployment(name, failure string) {
	deployments := u.Client.AppsV1().Deployments(u.Namespace)
	d := new(appsv1.Deployment)
	u.must(yaml.UnmarshalStrict([]byte(strings.ReplaceAll(`{metadata: {name: NAME}, spec: {selector: {matchLabels: {app: NAME}},
  template: {metadata: {labels: {app: NAME, fn.kpt.dev/evaluator: "true"}}, spec: {containers: [{name: c, image: c}]}}}}`,
		"NAME", name)), d))
	d, err := deployments.Create(u.Context(), d, metav1.CreateOptions{})
	u.must(err)
	if failure == "" {
		return
	}
	d.Status.Conditions = []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentReplicaFailure, Status: corev1.ConditionTrue, Reason: "FailedCreate", Message: failure},
	}
	_, err = deployments.UpdateStatus(u.Context(), d, metav1.UpdateOptions{})
	u.must(err)
}

// start runs a command in the background. The returned function interrupts it, and returns its exit status.
func (u user) start(stdout io.Writer, args ...string) (interrupt func() int) {
	ctx, cancel := context.WithCancel(u.Context())
	status := make(chan int, 1)
	streams := genericiooptions.IOStreams{In: strings.NewReader("input"), Out: stdout, ErrOut: io.Discard}
	go func() { status <- plugin.Run(ctx, streams, append([]string{"kubectl-fnrunner"}, args...)) }()
	return func() int {
		cancel()
		return <-status
	}
}

// startCall keeps the function hold busy until the test ends.
func (u user) startCall() {
	interrupt := u.start(io.Discard, "run", "hold:v1.0.0")
	u.Cleanup(func() { interrupt() })
	testcluster.Await(u.T, "the call to begin", func() bool {
		_, err := os.Stat(filepath.Join(u.Dir, "begun"))
		return err == nil
	})
	u.awaitRunning()
}

func waiting(reason, message string) func(*corev1.PodStatus) {
	return func(status *corev1.PodStatus) {
		status.Phase = corev1.PodPending
		status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionTrue}}
		status.ContainerStatuses[0].State = corev1.ContainerState{
			Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message},
		}
	}
}

const bystander = `{metadata: {name: bystander}, spec: {nodeName: elsewhere, containers: [{name: c, image: c}]}}`

func TestCreate(t *testing.T) {
	u := newUser(t)
	dir := t.TempDir()
	t.Chdir(dir)
	u.must(os.Mkdir("empty", 0o755))
	const kptfile = "{apiVersion: kpt.dev/v1, kind: Kptfile, metadata: {name: p}"
	u.must(os.WriteFile("empty/Kptfile", []byte(kptfile+"}"), 0o644))
	u.must(os.WriteFile("Kptfile", []byte(kptfile+", pipeline: {mutators: [{image: 'two:v2.0.0'}, {image: 'one:v1.0.0'}]}}"), 0o644))

	u.show(
		"create",
		"create one:v1.0.0 --replicas 101",
		"create --package empty",
		"create one:v1.0.0 --replicas 2 --dry-run",
		"create one:v1.0.0 --service --dry-run=server",
		"create one:latest --entrypoint cat --dry-run",
		"list",
		"create absent:v1.0.0 one:v1.0.0",
		"create one:v1.0.0 --package . -o name",
		"list -o name",
	)
}

func TestList(t *testing.T) {
	u := newUser(t)
	u.show("list -o json")
	u.create("one:v1.0.0 two:v2.0.0 --pod-label team=" + u.Namespace)
	endCall := u.start(io.Discard, "run", "two:v2.0.0", "--pod-label", "team="+u.Namespace)
	testcluster.Await(t, "the call", func() bool { return u.run("list two -o jsonpath={..evaluator.calls}").Stdout == "1" })
	endCall()
	one := u.podOfOne()
	u.createByHand("mine", one, nil)
	u.createByHand("porch", one, map[string]string{"fn.kpt.dev/image": "one"})
	replicaSet := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "lab-abc", UID: "1", Controller: new(true)}
	u.createByHand("lab-abc-x", one, map[string]string{"app": "lab", "pod-template-hash": "abc"}, replicaSet)
	statefulSet := metav1.OwnerReference{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "set", UID: "2", Controller: new(true)}
	u.createByHand("set-0", one, nil, statefulSet)
	u.createDeployment("lab", "")
	u.createDeployment("idle", "")
	u.createDeployment("refused", "a policy says no")
	u.createPod(bystander)
	u.startCall()

	u.show(
		"list",
		"list two -o wide",
		"list mine deployment/lab deployment/refused mine --no-headers --show-labels",
		"list -l team --sort-by .status.evaluator.calls -o custom-columns=C:.status.evaluator.calls,N:{.metadata.name},X:absent",
		"list --sort-by .spec.containers[0].image -l team -o name",
		"list deployment/idle",
		"list deployment/lab -A",
		"list absent",
		"list -l !!",
		"list -o custom-columns=NAME",
		"list -o custom-columns=NAME:[",
		"list --sort-by [",
		"list --as nobody",
		"__complete inspect m",
		"__complete list --context t",
		"__complete list -n kube-s",
	)
	u.transcript.Add("list -A", u.run("list -A -l team="+u.Namespace))
}

func TestListWatchPrintsEachChangeOnce(t *testing.T) {
	u := newUser(t)
	u.create("one:v1.0.0")
	var output syncBuffer
	interrupt := u.start(&output, "list", "one", "-w", "-o", "custom-columns=STATE:.status.evaluator.state")
	testcluster.Await(t, "the list", func() bool { return strings.Contains(output.String(), "Ready") })

	u.createPod(bystander)
	u.createPod(`{metadata: {name: other, labels: {fn.kpt.dev/evaluator: "true"}},
  spec: {nodeName: elsewhere, containers: [{name: function, image: other}]}}`)
	u.SetStatus(u.podOfOne(), waiting("ErrImagePull", "no such image"))
	testcluster.Await(t, "the change", func() bool { return strings.Contains(output.String(), "Broken") })

	u.transcript.Add("list one -w", transcript.Outcome{Status: interrupt(), Stdout: output.String()})
}

type syncBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestInspect(t *testing.T) {
	u := newUser(t)
	u.create("one:v1.0.0 --service")
	u.create("two:v2.0.0 --replicas 2")
	u.createPod(bystander)
	u.createPod(`{metadata: {name: early, labels: {fn.kpt.dev/evaluator: "true"}},
  spec: {nodeName: elsewhere, containers: [{name: function, image: c}]}}`)
	u.createDeployment("refused", "a policy says no")
	u.show("inspect one", "inspect two -o jsonpath={.items[*].state}", "inspect bystander", "inspect deployment/refused")

	diagnose := func(title, pod string) {
		u.transcript.Add(title, u.run("inspect "+pod).Grep(`^(State|Cause|Remedy):`))
	}
	diagnose("a pod that the webhook did not see", "early")
	u.SetStatus(u.podOfOne(), waiting("ErrImagePull", "no such image"))
	diagnose("an image that cannot be pulled", "one")
}

// The kubelet's event about a failed probe may arrive before or after the pod's status.
func TestAnUnreadyPodAlwaysHasARemedy(t *testing.T) {
	u := newUser(t)
	u.create("one:v1.0.0")
	pod := u.podOfOne()
	diagnose := func(title string) { u.transcript.Add(title, u.run("inspect one").Grep(`^(State|Cause|Remedy):`)) }
	u.SetStatus(pod, waiting("PodInitializing", ""))
	diagnose("before the event")

	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: "probe"},
		InvolvedObject: corev1.ObjectReference{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           corev1.EventTypeWarning,
		Reason:         "Unhealthy",
		Message:        "Readiness probe failed",
	}
	_, err := u.Client.CoreV1().Events(u.Namespace).Create(t.Context(), event, metav1.CreateOptions{})
	u.must(err)
	diagnose("after the event")
}

func TestLogs(t *testing.T) {
	u := newUser(t)
	u.create("one:v1.0.0")
	u.create("two:v2.0.0 --replicas 2")
	u.createPod(bystander)
	u.createDeployment("refused", "a policy says no")
	for _, command := range []string{"logs one --since 5m", "logs two --tail 1", "logs one --tail 0"} {
		u.transcript.Add(command, u.run(command).Replace(`time=\S+ level=INFO msg=(\w+).*`, "$1"))
	}
	u.show("logs bystander", "logs deployment/refused", "logs one --since -1h", "logs one -c absent")
}

func TestDelete(t *testing.T) {
	u := newUser(t)
	u.show("delete --all")
	u.create("one:v1.0.0 two:v2.0.0")
	u.createByHand("mine", u.podOfOne(), map[string]string{"by": "hand"})
	u.createByHand("yours", u.podOfOne(), nil)
	u.createPod(bystander)

	u.show(
		"delete one --all",
		"delete bystander deployment/lab absent two",
		"delete two --dry-run",
		"delete absent one --ignore-not-found",
		"delete -l by=hand",
		"delete pod two",
		"delete pod yours",
		"get pods",
		"describe pod",
		"--version",
	)
	u.show("delete pods --all --force")
	if diff := cmp.Diff("bystander", u.List()[0].Name); diff != "" || len(u.List()) != 1 {
		t.Errorf("%d pods remain: %s", len(u.List()), diff)
	}
}

func TestPrune(t *testing.T) {
	u := newUser(t)
	configMaps := u.Client.CoreV1().ConfigMaps(u.Namespace)
	template := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "mine"}}
	template.Data = map[string]string{"template": "{apiVersion: v1, kind: Pod, spec: {containers: [{name: function}], hostname: a}}"}
	_, err := configMaps.Create(t.Context(), template, metav1.CreateOptions{})
	u.must(err)
	u.create("one:v1.0.0")
	u.createByHand("mine", u.podOfOne(), nil)
	u.create("two:v2.0.0 --function-pod-template mine")
	u.startCall()
	u.show("prune", "prune --idle --dry-run", "prune --idle --node other")

	template.Data["template"] = strings.Replace(template.Data["template"], "hostname: a", "hostname: b", 1)
	_, err = configMaps.Update(t.Context(), template, metav1.UpdateOptions{})
	u.must(err)
	u.SetStatus(u.podOfOne(), waiting("ErrImagePull", "no such image"))
	u.show("prune")
	testcluster.Await(t, "two pods to remain", func() bool { return len(u.List()) == 2 })
	u.show("list -o name")
}

func TestPruneTakesAnIdlePodWhoseStatusLags(t *testing.T) {
	u := newUser(t)
	u.create("one:v1.0.0 two:v2.0.0")
	dir := t.TempDir()
	u.must(os.WriteFile(filepath.Join(dir, "a.yaml"), []byte("{apiVersion: v1, kind: A, metadata: {name: a}}"), 0o600))
	if result := u.run("eval -i one:v1.0.0 " + dir); result.Status != 0 {
		t.Fatal(result.Stderr)
	}
	for _, pod := range u.List() {
		u.SetStatus(&pod, waiting("PodInitializing", ""))
	}
	u.show("prune --idle")
}
