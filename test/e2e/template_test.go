package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// overlay returns the user with an example as --pod-spec.
func (u *user) overlay(name string) *user {
	u.Helper()
	u.write(name, strings.ReplaceAll(u.read(example("overlays/"+name)), "busybox:1.37", busyboxImage))
	return u.with("FNRUNNER_POD_SPEC=" + name)
}

func TestOverlayTolerations(t *testing.T) {
	u := newUser(t)
	u.kubectl("taint", "node", "node", "dedicated=functions:NoSchedule")
	defer u.kubectl("taint", "node", "node", "dedicated-")
	u.probe("--pod-ready-timeout", "3s").fails("untolerated taint")
	u.overlay("tolerations.yaml").probe().ok()
}

func TestOverlayVolumesAndInitContainer(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("label", "namespace", u.ns, "pod-security.kubernetes.io/enforce=restricted")
	u.overlay("downward-api.yaml").probe("--pod-label", "team=shop", "--", "read=/etc/podinfo/labels").ok(`team="shop"`)
	equal(u, u.overlay("init-container.yaml").probe("--", "read=/data/region").said("read"), "eu-west")
}

func TestOverlaySecurityContextAndPriority(t *testing.T) {
	u := parallelUser(t)
	equal(u, u.overlay("security-context.yaml").probe("--", "id=").said("id"), "2000 3000")
	u.tryKubectl("create", "priorityclass", "functions", "--value", "1000")
	defer u.kubectl("delete", "priorityclass", "functions")
	var r result
	u.await("the priority class", func() bool { r = u.overlay("priority-class.yaml").probe("--", "host="); return r.status == 0 })
	equal(u, *u.pod(r.said("host")).Spec.Priority, 1000)
}

func TestOverlayNodeSelector(t *testing.T) {
	u := parallelUser(t)
	u = u.overlay("node-selector.yaml")
	job := u.startProbe()
	u.await("the scheduler's refusal",
		func() bool { return strings.Contains(u.fn("inspect", probeImage).stdout, "didn't match Pod's node") })
	u.kubectl("label", "node", "node", "example.com/pool=functions")
	defer u.kubectl("label", "node", "node", "example.com/pool-")
	result := job.wait()
	// The kubelet rejects the pod if the scheduler has seen the label before it has.
	if strings.Contains(result.stderr, "Predicate NodeAffinity failed") {
		result = u.probe()
	}
	result.ok()
}

func TestOverlaySchedulerName(t *testing.T) {
	u := parallelUser(t)
	job := u.overlay("scheduler-name.yaml").startProbe()
	u.await("the pod", func() bool { return len(u.pods()) == 1 })
	equal(u, u.onlyPod().Spec.SchedulerName, "bin-packer")
	// The test is that scheduler.
	binding := &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: u.onlyPod().Name},
		Target:     corev1.ObjectReference{Kind: "Node", Name: "node"},
	}
	u.must(client.CoreV1().Pods(u.ns).Bind(t.Context(), binding, metav1.CreateOptions{}))
	job.wait().ok()
}

func TestOverlayReadinessGate(t *testing.T) {
	u := parallelUser(t)
	job := u.overlay("readiness-gates.yaml").startProbe()
	u.await("the wrapper", func() bool {
		report := u.fn("inspect", probeImage).stdout
		return strings.Contains(report, "calls served: 0") && strings.Contains(report, "readiness gate")
	})
	u.kubectl("patch", "pod", u.onlyPod().Name, "--subresource", "status", "-p",
		`{"status": {"conditions": [{"type": "example.com/approved", "status": "True"}]}}`)
	job.wait().ok()
}

func TestPodsRetire(t *testing.T) {
	for _, sidecar := range []bool{false, true} {
		t.Run(fmt.Sprint("sidecar=", sidecar), func(t *testing.T) {
			u := parallelUser(t).with("FNRUNNER_TTL=5s")
			if sidecar {
				u = u.overlay("sidecar.yaml")
				equal(u, u.probe("--", "read=/shared/policy").said("read"), "allow")
			}
			u.probe().ok()
			old := u.onlyPod()
			u.await("retirement", func() bool { return u.pod(old.Name).Status.Phase == corev1.PodSucceeded })
			u.fn("list").ok("Finished")
			u.probe().ok()
			equal(u, u.onlyPod().Name == old.Name && u.onlyPod().UID != old.UID, true)
		})
	}
}

func TestTemplateSourcesAndLayers(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("apply", "-f", example("templates/podtemplate.yaml"))
	equal(u, u.probe("--function-pod-template", u.ns+"/functions", "--", "env=REGION").lacks("Warning").said("env"), "eu-west")
	u.probe("--function-pod-template", "absent").fails("there is no ConfigMap absent")

	u.apply(strings.ReplaceAll(u.read(example("templates/configmap.yaml")), "ghcr.io/kptdev/krm-functions-catalog", catalog))
	memory := func(args ...string) string {
		return u.fn(append([]string{"create", "--dry-run=server", "-o",
			"jsonpath={.spec.containers[0].resources.limits.memory}"}, args...)...).
			ok().
			stdout
	}
	namesake, _ := u.pushProbe("starlark:v1", edition(""))
	equal(
		u,
		[]string{
			memory("set-namespace"),
			memory("starlark"),
			memory(namesake),
			memory("starlark", "--profile", "s"),
			memory("starlark", "--profile", "S", "--limits", "memory=3Gi"),
		},
		[]string{"512Mi", "4Gi", "512Mi", "256Mi", "3Gi"},
	)
	pod := u.pod(u.probe("--pod-annotation", "note=a,b=c", "--", "host=").lacks("Warning").said("host"))
	equal(u,
		[]string{pod.Labels["team"], pod.Annotations["note"], pod.Spec.InitContainers[0].Resources.Limits.Memory().String()},
		[]string{"platform", "a,b=c", "64Mi"})
}

func TestTemplateInPorchsShape(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "configmap", "kpt-function-eval-pod-template", "--from-file",
		filepath.Join(root, "templating/testdata/porch"))
	u.probe("--service").ok("annotations: belongs under metadata", "not docker.io/nephio/porch-wrapper-server:latest")
	pod := u.onlyPod()
	equal(u, []string{pod.Annotations["example.com/evictable"], pod.Spec.InitContainers[0].Image}, []string{"true", wrapperImage})
	equal(u, u.kubectl("get", "services", "-o", "jsonpath={.items[*].spec.selector}"), `{"fnrunner.dev/pod":"`+pod.Name+`"}`)
}

func TestChangedTemplateGivesNewPods(t *testing.T) {
	u := parallelUser(t)
	setEdition := func(edition string) {
		u.apply(
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: kpt-function-eval-pod-template}, data: {overlays: 'containers: " +
				"[{name: function, env: [{name: EDITION, value: " + edition + "}]}]'}}",
		)
	}
	setEdition("one")
	eval := []string{
		plugin,
		"eval",
		"pkg",
		"-i",
		busyboxImage,
		"--entrypoint",
		`sh -c 'echo env=$EDITION >&2; until [ $EDITION = two -o -e /tmp/go ]; do sleep 0.1; done; cat'`,
	}
	slow := u.start(eval...)
	u.awaitBusy()
	old := u.onlyPod().Name
	u.fn("prune").ok("Nothing to prune")
	setEdition("two")
	equal(u, u.run(eval...).said("env"), "two")
	equal(u, u.fn("prune").ok().stdout, "pod/"+old+" deleted (outdated)\n")
	u.kubectl("exec", old, "--", "sh", "-c", ": >/tmp/go")
	equal(u, slow.wait().said("env"), "one")
	equal(u, u.onlyPod().Name != old, true)
}

func TestServiceAccountAndNodeOnlyImage(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "serviceaccount", "reader")
	local := "only.on.node/" + u.ns + ":v1.0.0"
	u.run("ctr", "-n", "k8s.io", "images", "pull", "--plain-http", probeImage).ok()
	u.run("ctr", "-n", "k8s.io", "images", "tag", probeImage, local).ok()
	u.fn("eval", "pkg", "-i", local).fails("--entrypoint")
	r := u.fn("eval", "pkg", "-i", local, "--entrypoint", "/probe 'a $$b'", "--service-account", "reader", "--", "argv=",
		"read=/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	equal(u, []string{r.said("argv"), r.said("read"), u.onlyPod().Spec.ServiceAccountName},
		[]string{`["/probe" "a $$b"]`, u.ns + " <nil>", "reader"})
}

func TestExamplesAreCleanAndTested(t *testing.T) {
	u := parallelUser(t)
	sources, err := filepath.Glob("*_test.go")
	u.must(err)
	var tests string
	for _, source := range sources {
		text, err := os.ReadFile(source)
		u.must(err)
		tests += string(text)
	}
	overlays, err := filepath.Glob(example("overlays/*"))
	u.must(err)
	for _, name := range overlays {
		u.fn("create", probeImage, "--pod-spec", name, "--dry-run").ok().lacks("Warning")
		if !strings.Contains(tests, `overlay("`+filepath.Base(name)+`")`) {
			t.Errorf("no test runs %s", name)
		}
	}
}
