package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// admissionLoad has evaluators admitted, one after another, until it is stopped.
func (u *user) admissionLoad() *load {
	pod := new(corev1.Pod)
	u.must(yaml.Unmarshal([]byte(evaluatorOf(probeImage, "")), pod))
	return u.startLoad(1, func(int, int32) error {
		got, err := client.CoreV1().Pods(u.ns).Create(u.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && len(got.Spec.InitContainers) != 1 {
			err = fmt.Errorf("not filled in: %v", got.Spec)
		}
		return err
	})
}

func (u *user) awaitWebhook() {
	u.Helper()
	u.kubectl("rollout", "status", "deployment/fnrunner-webhook", system)
	u.await("admission", func() bool { return u.fn("doctor").status == 0 })
}

func TestOtherWaysToInstall(t *testing.T) {
	u := newUser(t)
	defer u.reinstall()
	offline := u.with("KUBECONFIG=absent")
	repository := registry + "/" + u.ns
	pushed := strings.Fields(offline.fn("install", "--registry", repository, "--push-only").ok().stdout)
	equal(u, len(pushed), len(bundle.Names))
	for i, name := range bundle.Names {
		contains(u, pushed[i], repository+"/"+name+":", "@sha256:")
	}

	t.Run("printed manifests", func(t *testing.T) {
		u := newUser(t)
		u.fn("uninstall").ok()
		u.write(
			"patch.yaml",
			`{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-webhook, namespace: fnrunner-system}, spec: {template: {
  metadata: {labels: {team: ours}}, spec: {tolerations: [{key: dedicated, operator: Exists}], containers: [{name: webhook, resources: {limits: {memory: 300Mi}}}]}}}}`,
		)
		printed := u.with("KUBECONFIG=absent").
			fn("install", "--registry", repository, "--dry-run", "-o", "yaml", "--patch", "patch.yaml").
			ok(pushed[0], pushed[1]).
			lacks("caBundle").
			lacks("kind: Secret")
		apply := func(flags ...string) {
			u.piping(printed.stdout).run(append([]string{"kubectl", "apply", "-f", "-"}, flags...)...).ok()
		}
		apply()
		u.awaitWebhook()
		state := func() string {
			return u.kubectl("get", "pods", system, "-l", "team=ours", "-o", "jsonpath={.items[*].metadata.uid} {.items[0].spec}")
		}
		before := state()
		admissions := u.admissionLoad()
		contains(u, before, `"key":"dedicated"`, `"memory":"300Mi"`)
		for _, flags := range [][]string{nil, {"--server-side", "--force-conflicts"}, {"--server-side"}, nil} {
			apply(flags...)
			admissions.awaitMore(30)
		}
		admissions.stop()
		equal(u, state(), before)
	})

	t.Run("kustomize", func(t *testing.T) {
		u := newUser(t)
		u.fn("uninstall").ok()
		u.must(os.CopyFS(filepath.Join(u.dir, "manifests"), os.DirFS(filepath.Join(root, "manifests"))))
		u.run("kubectl", "apply", "-k", "manifests", "--dry-run=client").ok("deployment.apps/fnrunner-webhook")
		kustomization := "resources: [../manifests]\nimages:\n"
		for i, name := range bundle.Names[:2] {
			newName, tag, _ := strings.Cut(strings.TrimPrefix(pushed[i], registry), ":")
			tag, digest, _ := strings.Cut(tag, "@")
			kustomization += fmt.Sprintf("- {name: %s, newName: %q, newTag: %s, digest: %q}\n", name, registry+newName, tag, digest)
		}
		u.write("ours/kustomization.yaml", kustomization)
		u.run("kubectl", "apply", "-k", "ours").ok()
		u.awaitWebhook()
		equal(u, u.admitted(evaluatorOf(probeImage, "")).Spec.InitContainers[0].Image, pushed[1])
		u.fn("install", "--registry", registry).fails("managed by kubectl-client-side-apply")
		u.fn("uninstall").ok()
	})

	t.Run("a private registry", func(t *testing.T) {
		u := newUser(t)
		private := u.startPrivateRegistry()
		u.write("config.json",
			fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, private.host, registryUser, registryPassword))
		install := func(flags ...string) result {
			return u.with("DOCKER_CONFIG=" + u.dir).
				fn(append([]string{"install", "--registry", private.host, "--registry-ca-file", private.caFile}, flags...)...)
		}
		install().fails("ErrImagePull", "--image-pull-secret", "Nothing in the cluster was changed")
		install("--image-pull-secret", "login").fails("docker-registry login -n fnrunner-system", "docker-registry login -n "+u.ns)
		u.createPullSecret("login", private, registryPassword)
		u.kubectl("create", "namespace", "fnrunner-system")
		u.kubectl("label", "namespace", "fnrunner-system", "app.kubernetes.io/part-of=fnrunner")
		u.kubectl("create", "secret", "docker-registry", "login", system, "--docker-server", private.host, "--docker-username",
			registryUser, "--docker-password", registryPassword)
		install("--image-pull-secret", "login").ok(`needs the pull secret "login"`, "--pull-secrets-from NAMESPACE")
		u.probe("--image-pull-secret", "login").ok()
		u.fn("uninstall").ok()
	})
}

func TestTheChart(t *testing.T) {
	u := newUser(t)
	defer u.reinstall()
	repository := registry + "/" + u.ns
	u.fn("install", "--push-only", "--registry", repository).ok()
	forbidden := evaluatorOf(busyboxImage, "")
	for _, variable := range []string{"HELM3", "HELM4"} {
		helm := func(args ...string) {
			u.run(slices.Concat([]string{filepath.Join(os.Getenv(variable), "helm")}, args, []string{system, "--wait"})...).ok()
		}
		chart := filepath.Join(root, "manifests", "chart")
		u.fn("uninstall").ok()

		helm("install", "fnrunner", chart, "--create-namespace", "--set", "image.registry="+repository)
		u.awaitWebhook()
		u.admitted(forbidden)
		u.fn("install", "--registry", registry).fails("managed by helm")
		u.fn("uninstall").fails("helm uninstall fnrunner")

		admissions := u.admissionLoad()
		helm("upgrade", "fnrunner", chart, "--reuse-values", "--set", "allowedImages={"+registry+"/test/probe}",
			"--set", "runner.enabled=true,runner.allowOpen=true,runner.replicas=1,clusterTemplate.rewrites=a.test="+registry+"/test")
		u.await("the allow-list", func() bool { return strings.Contains(u.tryAdmit(forbidden).stderr, "--allowed-images") })
		u.fn("create", "a.test/probe:v1.0.0", "--dry-run=server", "-o", "yaml").ok(probeImage)
		equal(u, u.kubectl("get", "deployment", "fnrunner-server", system, "-o", "jsonpath={.status.availableReplicas}"), "1")
		u.with("FNRUNNER_NAMESPACE=default").fn("doctor").ok("warn  runner")

		helm("rollback", "fnrunner")
		u.await("the rollback", func() bool { return u.tryAdmit(forbidden).status == 0 })
		admissions.stop()
		u.tryKubectl("get", "deployment", "fnrunner-server", system).fails("NotFound")

		helm("uninstall", "fnrunner")
		u.tryKubectl("get", "clusterroles,mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies").
			ok().
			lacks("fnrunner")
	}
	u.fn("uninstall").ok()
}

func TestManifestsAreAKptPackage(t *testing.T) {
	needKpt(t)
	u := parallelUser(t)
	u.must(os.CopyFS(filepath.Join(u.dir, "manifests"), os.DirFS(filepath.Join(root, "manifests"))))
	u.run("kpt", "fn", "render", "manifests").ok("Successfully executed")
	names := func(manifests result) []string {
		return sortedWords(
			u.piping(manifests.ok().stdout).run("kubectl", "create", "-f", "-", "--dry-run=client", "-o", "name").ok().stdout,
		)
	}
	equal(u, names(u.fn("render", "manifests", "-o", "unwrap", "--drop-local-config")),
		names(u.run("kubectl", "kustomize", "manifests")))
}
