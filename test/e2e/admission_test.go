package e2e

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

const evaluatorLabel = "fn.kpt.dev/evaluator=true"

// admitted returns a pod as the API server would store it.
func (u *user) admitted(manifest string, flags ...string) *corev1.Pod {
	u.Helper()
	pod := new(corev1.Pod)
	u.must(
		yaml.Unmarshal(
			[]byte(u.piping(manifest).kubectl(append([]string{"create", "-f", "-", "--dry-run=server", "-o", "yaml"}, flags...)...)),
			pod,
		),
	)
	return pod
}

func podWith(label, spec string) string {
	key, value, _ := strings.Cut(label, "=")
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: p, labels: {%q: %q}}\nspec: %s\n", key, value, spec)
}

// porchPod is complete, as Porch's runner makes them.
func porchPod(image, wrapper string) string {
	return podWith("fn.kpt.dev/image=probe-1234", `
  initContainers:
  - name: copy-wrapper-server
    image: `+wrapper+`
    command: [cp, -a, /home/nonroot/wrapper-server/., /wrapper-server-tools]
    volumeMounts: [{name: wrapper-server-tools, mountPath: /wrapper-server-tools}]
  containers:
  - name: function
    image: `+image+`
    command: [/wrapper-server-tools/wrapper-server]
    readinessProbe: {periodSeconds: 1, timeoutSeconds: 5, exec: {command: [/wrapper-server-tools/grpc-health-probe, -addr, "localhost:9500"]}}
    args: [--port, "9500", --max-request-body-size, "6291456", --, /probe]
    volumeMounts: [{name: wrapper-server-tools, mountPath: /wrapper-server-tools}]
  volumes: [{name: wrapper-server-tools, emptyDir: {}}]`)
}

func TestKubectlRunGivesAnEvaluator(t *testing.T) {
	u := parallelUser(t)
	ref, _ := u.pushProbe("fn:v1",
		v1.Config{Entrypoint: []string{"/probe"}, Cmd: []string{"cmd"}, User: "4242", WorkingDir: "/work"})
	u.tryKubectl("run", "f", "--image", ref, "-l", evaluatorLabel, "--", "arg").ok(`renamed "function"`)
	r := u.fn("eval", "pkg", "--pod", "f", "--", "argv=", "id=", "cwd=")
	equal(u, []string{r.said("argv"), r.said("id"), r.said("cwd")}, []string{`["/probe" "arg"]`, "65534 65534", "/work"})
}

func TestDeploymentGivesEvaluators(t *testing.T) {
	u := parallelUser(t)
	u.apply(strings.ReplaceAll(u.read(example("evaluator.yaml")), "ghcr.io/kptdev/krm-functions-catalog", catalog))
	u.kubectl("rollout", "status", "deployment/set-namespace")
	u.fn("eval", "pkg", "--pod", u.onlyPod().Name, "--", "namespace=new").ok()
	equal(u, u.read("pkg/cm.yaml"), strings.Replace(configMap, "old", "new", 1))
}

func TestRestrictedNamespaceWithQuota(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("label", "namespace", u.ns, "pod-security.kubernetes.io/enforce=restricted")
	u.kubectl("create", "quota", "q", "--hard", "requests.cpu=50m,requests.memory=64Mi,limits.cpu=150m,limits.memory=256Mi")
	u.await("the quota", func() bool { return u.kubectl("get", "quota", "q", "-o", "jsonpath={.status.used}") != "" })
	u.probe().fails("must specify limits.cpu", "--profile")
	u.probe("--profile", "XS").ok()
	u.tryKubectl("run", "plain", "--image", probeImage).fails("violates PodSecurity")
}

func TestWebhookLeavesAloneWhatItShould(t *testing.T) {
	u := parallelUser(t)
	plain := "{containers: [{name: c, image: " + probeImage + "}]}"
	for _, c := range []struct{ label, namespace string }{
		{"app=other", u.ns}, {"fn.kpt.dev/evaluator=false", u.ns}, {evaluatorLabel, "kube-system"},
	} {
		equal(u, u.admitted(podWith(c.label, plain), "-n", c.namespace).Spec.Containers[0].Name, "c")
	}
	equal(u, u.admitted(podWith("fn.kpt.dev/image=x", plain)).Spec.Containers[0].Name, "function")
	u.probe("-n", "kube-system").fails("never acts in kube-system")
	u.probe("-n", "fnrunner-system").fails("never acts in fnrunner-system")

	// No registry has this image, so a look-up would have refused the pod.
	complete := porchPod(registry+"/absent:v1", "porch/wrapper:v1")
	unlabelled := u.admitted(strings.Replace(complete, "fn.kpt.dev/image", "other", 1))
	got := u.admitted(complete)
	equal(u, got.Spec.Containers[0].Args, unlabelled.Spec.Containers[0].Args)
	equal(u, []string{got.Spec.Containers[0].Image, got.Spec.InitContainers[0].Image},
		[]string{registry + "/absent:v1", "porch/wrapper:v1"})
}

// The test API server has no ServiceAccount admission and no kubelet, which both change a pod.
func TestARunningEvaluatorUnderEnforcement(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("label", "namespace", u.ns, "fnrunner.dev/enforce=isolated")
	manifest := podWith(evaluatorLabel, "{containers: [{name: main, image: "+probeImage+", args: [a]}]}")
	for name, flags := range map[string][]string{"client": nil, "server": {"--server-side"}} {
		named := u.piping(strings.Replace(manifest, "name: p,", "name: "+name+",", 1))
		named.kubectl(append([]string{"apply", "-f", "-"}, flags...)...)
		u.fn("eval", "pkg", "--pod", name).ok()
		named.kubectl(append([]string{"apply", "-f", "-"}, flags...)...)
		equal(u, named.kubectl(append([]string{"diff", "-f", "-"}, flags...)...), "")
	}
	u.probe("--writable", "/work", "--mount", "type=bind,src=pkg,dst=/data").ok()
	u.probe("--network").fails("admits only isolated functions", "the function has the network")
	u.probe("--network", "--wrapper-image", wrapperImage).fails("admits only isolated functions")
}
