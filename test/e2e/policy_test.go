package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// These tests meet stand-ins for what real clusters have: policies, injectors, logins and sandboxes.

// enforce refuses the namespace's new pods for which a CEL expression is false, as it must be for a plain pod.
func (u *user) enforce(expression, message string) {
	u.Helper()
	u.apply(fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %s}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}],
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}},
  validations: [{expression: %q, message: %q, reason: Forbidden}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s},
  spec: {policyName: %[1]s, validationActions: [Deny]}}`, u.ns, expression, message))
	u.await("the policy", func() bool {
		plain := podWith("a=b", "{securityContext: {runAsUser: 1}, containers: [{name: c, image: c}]}")
		return strings.Contains(u.tryAdmit(plain).stderr, message)
	})
}

func TestClusterThatAssignsUIDs(t *testing.T) {
	u := parallelUser(t)
	u.startInjector(func(pod *corev1.Pod) string {
		if pod.Spec.SecurityContext.RunAsUser != nil {
			return "[]"
		}
		return `[{"op": "add", "path": "/spec/securityContext/runAsUser", "value": 1000660000}]`
	})
	u.enforce("object.spec.securityContext.runAsUser >= 1000660000",
		"provider restricted-v2: .containers[0].runAsUser: Invalid value: must be in the ranges: [1000660000, 1000669999]")
	first := u.probe("--", "id=", "host=")
	equal(u, first.said("id"), "1000660000 0")
	equal(u, u.probe("--", "host=").said("host"), first.said("host"))
	u.fn("doctor").ok()
	u.probe("--as-current-user", "--pod-spec", example("overlays/security-context.yaml")).fails("must be in the ranges")
}

const allContainers = "(object.spec.containers + object.spec.?initContainers.orValue([]))"

func TestInstallUnderImagePolicies(t *testing.T) {
	u := newUser(t)
	u.enforce(allContainers+".all(c, c.image.startsWith('"+registry+"/') && "+
		"c.image.matches('/.*:') && !c.image.endsWith(':latest'))",
		"only versions from our registry")
	u.as("ci", "fnrunner-user").fn("doctor").ok("ok    round trip")
	u.reinstall()

	t.Log("a policy that rewrites names")
	other := newUser(t)
	parsed, err := name.ParseReference(wrapperImage)
	u.must(err)
	descriptor, err := remote.Get(parsed)
	u.must(err)
	u.must(push(strings.Replace(ourImage(bundle.Wrapper), registry, registry+"/proxy", 1), descriptor))
	other.startInjector(func(pod *corev1.Pod) string {
		var ops []string
		for list, containers := range map[string][]corev1.Container{
			"containers": pod.Spec.Containers, "initContainers": pod.Spec.InitContainers,
		} {
			for i, c := range containers {
				_, path, _ := strings.Cut(c.Image, "/")
				image := registry + "/proxy/" + strings.TrimPrefix(path, "proxy/")
				ops = append(ops, fmt.Sprintf(`{"op": "add", "path": "/spec/%s/%d/image", "value": %q}`, list, i, image))
			}
		}
		return "[" + strings.Join(ops, ",") + "]"
	})
	defer u.reinstall()
	other.reinstall("--allowed-images", catalog+"/*")
	other.as("ci", "fnrunner-user").fn("doctor").ok(registry+"/proxy/fnrunner-wrapper", "ok    round trip")
}

func TestWarmCallsPullNothing(t *testing.T) {
	u := parallelUser(t)
	latest, _ := u.pushProbe("fn:latest", edition("1"))
	u.fn("eval", "pkg", "-i", latest).ok()
	u.fn("eval", "pkg", "-i", latest, "--wrapper-image", wrapperImage).ok()
	count := func(method string) int {
		log := u.read(filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "log", "registry.log"))
		return len(regexp.MustCompile(`"`+method+` /v2/`+u.ns+`/fn/(manifests|blobs)`).FindAllString(log, -1))
	}
	gets := count("GET")
	heads := count("HEAD")
	for range 10 {
		u.fn("eval", "pkg", "-i", latest, "--image-pull-policy", "Always").ok()
		u.fn("eval", "pkg", "-i", latest, "--image-pull-policy", "Always", "--wrapper-image", wrapperImage).ok()
	}
	u.await("the registry's log", func() bool { return count("HEAD") >= heads+20 })
	equal(u, []int{min(gets, 1), count("GET") - gets, count("HEAD") - heads}, []int{1, 0, 20})
}

// withLogin returns the user with an exec credential plugin, which runs a shell command first
// and counts its runs in the file logins.
func (u *user) withLogin(command string) *user {
	u.Helper()
	u.as("login", "fnrunner-user")
	u.write("login.json", `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": "`+
		strings.TrimSpace(u.kubectl("create", "token", "login"))+`"}}`)
	u.write("login.sh", fmt.Sprintf("cd %s; echo >>logins; %s; cat login.json\n", u.dir, command))
	u.write("kubeconfig", u.kubectl("config", "view", "--raw", "--minify"))
	u = u.with("KUBECONFIG=" + u.dir + "/kubeconfig")
	u.kubectl("config", "set-credentials", "login", "--exec-command", "sh", "--exec-arg", u.dir+"/login.sh",
		"--exec-api-version", "client.authentication.k8s.io/v1", "--exec-interactive-mode", "Never")
	u.run("kubectl", "config", "set-context", "--current", "--user", "login").ok()
	return u
}

func TestSlowLogin(t *testing.T) {
	u := parallelUser(t).withLogin("[ ! -e refuse ] || exit 1; sleep 22")
	u.probe().ok("Waiting for the credential plugin").lacks("cluster")
	equal(u, u.read("logins"), "\n")
	u.write("refuse", "")
	u.probe().fails("the credential plugin sh failed").lacks("cannot reach")
}

func TestPodsWithoutNetworkStayOutOfMeshes(t *testing.T) {
	u := parallelUser(t)
	u.startInjector(func(pod *corev1.Pod) string {
		if pod.Labels["sidecar.istio.io/inject"] == "false" || pod.Annotations["linkerd.io/inject"] == "disabled" {
			return "[]"
		}
		return addSidecar(pod)
	})
	containers := func(flags ...string) string {
		args := []string{"create", probeImage, "--dry-run=server", "-o", "jsonpath={..spec.containers[*].name}"}
		return u.fn(append(args, flags...)...).ok().stdout
	}
	equal(u, containers(), "function")
	equal(u, containers("--network"), "proxy function")
	equal(u, containers("--service"), "proxy function")
	equal(u, containers("--pod-label", "sidecar.istio.io/inject=true", "--pod-annotation", "linkerd.io/inject=enabled"),
		"proxy function")
}

func TestSandboxIsNamed(t *testing.T) {
	u := parallelUser(t)
	u.apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: " + u.ns + "}, handler: runc}")
	// As in a sandbox, the wrapper is ready, and nothing listens where port-forward connects.
	u.write("sandbox.yaml", `{runtimeClassName: `+u.ns+`, containers: [{name: function, env: [{name: PORT, value: "9500"}],
  command: [/wrapper-server-tools/wrapper-server], args: [--port, $(PORT)]}]}`)
	u.probe("--pod-spec", "sandbox.yaml").fails(`inside its runtime class "`+u.ns+`"`, "--runner")
	// A kept connection opens its tunnel to that pod ahead, and does not wait for a greeting.
	u.keeping().probe("--pod-spec", "sandbox.yaml").fails(`inside its runtime class "`+u.ns+`"`, "--runner")
}

func TestKilledContainerIsTakenForMemory(t *testing.T) {
	u := parallelUser(t)
	job := u.startProbe("--entrypoint", "/probe killed-"+u.ns, "--", "sleep=1h")
	u.awaitBusy()
	// With cgroup v2 the kernel kills the wrapper too, and containerd may not say why.
	pid := u.wrapperPID("killed-" + u.ns)
	u.must(syscall.Kill(pid, syscall.SIGKILL))
	job.wait().fails("ran out of memory")
}
