package podspec_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func parse[T any](t *testing.T, text string) T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// fillContract fills in the four points, for an image whose ENTRYPOINT is fn.
func fillContract(t *testing.T, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	ops, _, err := templating.Patch(pod, "wrapper", templating.Image{Entrypoint: []string{"fn"}})
	if err == nil {
		pod, err = templating.Apply(pod, ops)
	}
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

// A change to one of these names makes every warm pod cold at an upgrade, and keeps two releases from sharing pods.
// If that is meant, change the name here and say so in the changelog.
func TestPodNamesArePinned(t *testing.T) {
	const template = "spec: {tolerations: [{key: a}], containers: [{name: function, resources: {requests: {memory: 3Gi}}}]}"
	equal(t, []string{
		build(t, function, "", podspec.Settings{}).Name(0),
		build(t, function, template, podspec.Settings{User: &podspec.User{}}).Name(1),
		build(t, function, "", podspec.Settings{WrapperImage: "wrapper", Service: true, Token: true, Network: true}).Name(2),
	}, []string{"f-3a890d5aeaf7-0", "f-30666f74c767-1", "f-81959e3eada4-2"})
}

func TestTheFunctionsCommand(t *testing.T) {
	const withFlags = `spec: {containers: [{name: function, command: [/wrapper-server-tools/wrapper-server], args: [--port, "1"]}]}`
	for name, c := range map[string]struct {
		template string
		settings podspec.Settings
		want     string
	}{
		"an entry point keeps the wrapper's flags": {
			template: withFlags,
			settings: podspec.Settings{Entrypoint: []string{"own"}, Args: []string{"$a"}},
			want:     "IfNotPresent [/wrapper-server-tools/wrapper-server] [--port 1 -- own $$a]",
		},
		"args replace the template's": {
			template: "spec: {containers: [{name: function, args: [old]}]}",
			settings: podspec.Settings{Args: []string{"new"}, PullPolicy: corev1.PullAlways},
			want:     "IfNotPresent [] [new]",
		},
		"Always is kept where there is no digest": {
			settings: podspec.Settings{Entrypoint: []string{"own"}, PullPolicy: corev1.PullAlways},
			want:     "Always [own] []",
		},
		"Never is kept": {settings: podspec.Settings{PullPolicy: corev1.PullNever}, want: "Never [] []"},
	} {
		t.Run(name, func(t *testing.T) {
			fn := templating.Function(build(t, function, c.template, c.settings).BasePod())
			equal(t, fmt.Sprint(fn.ImagePullPolicy, " ", fn.Command, fn.Args), c.want)
		})
	}
}

func TestAnEditedVariableIsAnEditedArgv(t *testing.T) {
	spec := build(t, function, `spec: {containers: [{name: function, command: [fn, $(A), $$(C)],
  env: [{name: B, value: b}, {name: A, value: $(B)}, {name: D, value: d}]}]}`, podspec.Settings{})
	for name, want := range map[string]bool{"A": false, "B": false, "D": true} {
		pod := fillContract(t, spec.BasePod())
		equal(t, spec.HasArgv(pod), true)
		podspec.SetEnv(templating.Function(pod), name, "edited")
		if got := spec.HasArgv(pod); got != want {
			t.Errorf("with %s edited: got %t", name, got)
		}
	}
}

func TestPodOptions(t *testing.T) {
	digest := "sha256:" + strings.Repeat("1", 64)
	spec := build(t, function, "spec: {initContainers: [{name: same, image: "+function+"}, {name: other, image: other}]}",
		podspec.Settings{})
	pod := spec.Pod(podspec.PodOptions{Slot: 3, Digest: digest, IsAdded: true})
	equal(t, []string{pod.Name, podspec.Digest(pod), pod.Spec.InitContainers[0].Image, pod.Spec.InitContainers[1].Image},
		[]string{spec.Name(3), digest, function + "@" + digest, "other"})
	equal(t, fmt.Sprint(podspec.IsAdded(pod), podspec.TTL(pod)), "true 1m30s")
	equal(t, podspec.Env(pod, evaluator.EnvPrestart), "false")
}

func TestOnlyAPodWithNoUseForTheNetworkLeavesTheMesh(t *testing.T) {
	for name, c := range map[string]struct {
		settings podspec.Settings
		want     string
	}{
		"isolated":          {want: "false disabled"},
		"with the network":  {settings: podspec.Settings{Network: true}, want: " "},
		"with a Service":    {settings: podspec.Settings{Service: true}, want: " "},
		"with a mesh's key": {settings: podspec.Settings{Annotations: map[string]string{"sidecar.istio.io/inject": "true"}}, want: " disabled"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := build(t, function, "", c.settings).Pod(podspec.PodOptions{})
			equal(t, pod.Labels["sidecar.istio.io/inject"]+" "+pod.Annotations["linkerd.io/inject"], c.want)
		})
	}
}

func TestAvoidNodeOutweighsSpreading(t *testing.T) {
	pod := build(t, function, "", podspec.Settings{}).Pod(podspec.PodOptions{})
	equal(t, len(pod.Spec.TopologySpreadConstraints), 1)
	podspec.AvoidNode(pod, "lost")
	equal(t, len(pod.Spec.TopologySpreadConstraints), 0)
	equal(t, pod.Spec.Affinity, parse[*corev1.Affinity](t, `nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
  {weight: 100, preference: {matchFields: [{key: metadata.name, operator: NotIn, values: [lost]}]}}]}`))
}

func TestOnlyTheDefaultUserIsLeftToTheCluster(t *testing.T) {
	const rest = "runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}"
	for own, want := range map[string]string{
		"":              rest,
		"runAsGroup: 1": rest + ", runAsGroup: 1",
		"runAsUser: 1":  rest + ", runAsUser: 1, runAsGroup: 65534",
	} {
		pod, _ := podspec.WithoutDefaultUser(build(t, function, "spec: {securityContext: {"+own+"}}", podspec.Settings{}).BasePod())
		equal(t, pod.Spec.SecurityContext, parse[*corev1.PodSecurityContext](t, "{"+want+"}"))
	}
}

func TestService(t *testing.T) {
	spec := build(t, function, `{kind: ConfigMap, data: {serviceTemplate: "spec: {ports: [{port: 1}, {port: 2, targetPort: 9446}]}"}}`,
		podspec.Settings{Service: true})
	pod := fillContract(t, spec.Pod(podspec.PodOptions{Namespace: "n"}))
	pod.UID = "0123456789"
	service := spec.Service(pod)
	equal(t, service, parse[*corev1.Service](t, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata:
  name: %[1]s-01234567
  namespace: "n"
  labels: {fnrunner.dev/hash: %[2]q}
  ownerReferences: [{apiVersion: v1, kind: Pod, name: %[1]s, uid: "0123456789"}]
spec: {type: ClusterIP, selector: {fnrunner.dev/pod: %[1]s}, ports: [{port: 1}, {port: 2, targetPort: 9446}]}`, pod.Name, spec.Hash)))
	equal(t, podspec.ServicePort(service, pod), 2)
	equal(t, build(t, function, "", podspec.Settings{}).Service(pod), nil)
}

func TestDeployment(t *testing.T) {
	for name, c := range map[string]struct {
		settings podspec.Settings
		want     string
	}{
		"isolated":       {want: "loopback only: true, has a Service: false"},
		"with a Service": {settings: podspec.Settings{Service: true}, want: "loopback only: false, has a Service: true"},
		"with a token":   {settings: podspec.Settings{Service: true, Token: true}, want: "loopback only: true, has a Service: false"},
	} {
		t.Run(name, func(t *testing.T) {
			deployment, service := build(t, function, "", c.settings).Deployment(2, "python")
			pod := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
			loopbackOnly := podspec.Env(pod, "FNRUNNER_LOOPBACK_ONLY")
			equal(t, fmt.Sprintf("loopback only: %s, has a Service: %t", loopbackOnly, service != nil), c.want)
			equal(t, []string{podspec.Env(pod, "FNRUNNER_IDLE_TIMEOUT"), podspec.Token(pod), podspec.ScriptEnvironment(pod)},
				[]string{"", "", "python"})
			equal(t, []bool{podspec.IsLabelled(pod), podspec.IsOurs(pod), pod.Spec.RestartPolicy == corev1.RestartPolicyAlways},
				[]bool{true, false, true})
			plain, _ := build(t, function, "", podspec.Settings{}).Deployment(1, "python")
			equal(t, deployment.Name, plain.Name)
		})
	}
}

func TestAPodThatIsLeftToTheWebhookIsInvalidWithoutIt(t *testing.T) {
	pod := podspec.LeaveToWebhook(build(t, function, "", podspec.Settings{}).BasePod())
	equal(t, []bool{podspec.HasMountAt(templating.Function(pod), "/wrapper-server-tools"), len(pod.Spec.InitContainers) > 0},
		[]bool{true, false})

	const withVolume = "spec: {volumes: [{name: wrapper-server-tools, emptyDir: {}}]}"
	pod = podspec.LeaveToWebhook(build(t, function, withVolume, podspec.Settings{}).BasePod())
	equal(t, pod.Spec.InitContainers, []corev1.Container{{Name: templating.CopyContainer}})
}

func TestAwaitUpload(t *testing.T) {
	spec := build(t, function, "spec: {securityContext: {runAsUser: null}, initContainers: [{name: other, image: other}]}",
		podspec.Settings{Rewrites: image.Rewrites{{From: "index.docker.io", To: "mirror.example"}}})
	name, err := spec.UploadImage()
	equal(t, fmt.Sprint(name, err), "mirror.example/library/busybox:1.37<nil>")

	pod := fillContract(t, spec.BasePod())
	equal(t, podspec.TakesUpload(pod), false)
	podspec.AwaitUpload(pod, map[string][]byte{"amd64": nil})
	first := pod.Spec.InitContainers[0]
	equal(t, fmt.Sprint(first.Name, first.Args, *first.SecurityContext.RunAsUser, podspec.TakesUpload(pod)),
		"copy-wrapper-server[amd64:0:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855] 65534 true")

	pod, hadDefault := podspec.WithoutDefaultUser(pod)
	_, hasDefault := podspec.WithoutDefaultUser(pod)
	equal(t, []bool{hadDefault, hasDefault, pod.Spec.InitContainers[0].SecurityContext.RunAsUser == nil}, []bool{true, false, true})
}

func TestAffinityHint(t *testing.T) {
	const affinity = `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
  {matchExpressions: [{key: KEY, operator: In, values: [arm64]}]}]}}}`
	const mismatch = "1 node(s) didn't match Pod's node affinity/selector"
	for name, c := range map[string]struct{ key, message, want string }{
		"the architecture": {key: corev1.LabelArchStable, message: mismatch, want: "the pod needs a node for arm64"},
		"another label":    {key: "zone", message: mismatch},
		"another cause":    {key: corev1.LabelArchStable, message: "Insufficient cpu"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := &corev1.Pod{Spec: parse[corev1.PodSpec](t, strings.Replace(affinity, "KEY", c.key, 1))}
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: c.message}}
			hint, _, _ := strings.Cut(podspec.AffinityHint(pod), ",")
			equal(t, hint, c.want)
		})
	}
}

func TestATemplateCannotMakeTheWrapperWritable(t *testing.T) {
	const template = "spec: {containers: [{name: function, volumeMounts: [{name: wrapper-server-tools, mountPath: /wrapper-server-tools}]}]}"
	equal(t, templating.Function(build(t, function, template, podspec.Settings{}).BasePod()).VolumeMounts, []corev1.VolumeMount{
		{Name: "fnrunner-tmp", MountPath: "/tmp"},
		{Name: templating.ToolsVolume, MountPath: "/wrapper-server-tools", ReadOnly: true},
	})
}

func TestWhoGetsTheServiceAccountsToken(t *testing.T) {
	const named = "spec: {serviceAccountName: reader}"
	for name, c := range map[string]struct {
		template string
		settings podspec.Settings
		want     bool
	}{
		"nobody by default":                   {},
		"not a template's account":            {template: named},
		"the caller's account":                {settings: podspec.Settings{ServiceAccount: "reader"}, want: true},
		"the default account, if it is named": {settings: podspec.Settings{ServiceAccount: "default"}, want: true},
		"Porch's named account":               {template: named, settings: podspec.Settings{TokenOfNamedAccount: true}, want: true},
		"not Porch's default account":         {settings: podspec.Settings{TokenOfNamedAccount: true}},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, podspec.HasServiceAccountToken(build(t, function, c.template, c.settings).BasePod()), c.want)
		})
	}
}
