//go:build unix

package plugin_test

import (
	"encoding/json"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func contractTable(verdicts ...string) string {
	return `  1. a container is named "function"                                      ` + verdicts[0] + `
  2. its entry point starts the wrapper                                   ` + verdicts[1] + `
  3. the wrapper comes from a volume, so the image can be any function's  ` + verdicts[2] + `
  4. its args end in the function's argv                                  ` + verdicts[3] + "\n"
}

func TestCheckReportsEachObject(t *testing.T) {
	const later = "will be filled in"
	const isolated = "  Isolation: full: no root, network or token, and nothing of any other call\n"
	const admitted = "OK: 1 object(s) would be admitted.\n"
	const label = `labels: {fn.kpt.dev/evaluator: "true"}`
	for name, c := range map[string]struct {
		file, stdout, stderr string
		status               int
	}{
		"unrelated objects are skipped": {
			file: "kind: Pod\nmetadata: {name: a, " + label + "}\nspec: {containers: [{name: c, image: i}]}\n---\n" +
				"kind: Pod\nmetadata: {name: unrelated}\nspec: {}\n---\nkind: ConfigMap\nmetadata: {name: other}\n",
			stdout: "f.yaml: Pod a\n" + contractTable(later, later, later, later) + isolated + admitted,
		},
		"a loosened pod with no label": {
			file: "kind: Pod\nmetadata: {name: a}\nspec: {hostPID: true, containers: [{name: function, image: i}]}\n",
			stdout: "f.yaml: Pod a\n" + contractTable("ok", later, later, later) +
				"  Isolation: loosened\n    the pod shares its node's processes (by the pod's author)\n" + admitted,
			stderr: "f.yaml: Pod a: the webhook sees only pods with the label fn.kpt.dev/evaluator=true",
		},
		"a workload's violation has its line": {
			file: "kind: Job\nmetadata: {name: a, " + label + "}\nspec:\n  template:\n    spec:\n      containers: [{name: a}, {name: b}]\n",
			stdout: "f.yaml: Job a\n" + contractTable(`violated
       spec.template.spec.containers (line 6): none of the 2 containers is named "function"
       remedy: give that name to the one with the function's image`, "unknown", later, "unknown"),
			stderr: "f.yaml: line 2: Job a has the label fn.kpt.dev/evaluator, but its pods do not",
			status: 1,
		},
		"a workload with no pod": {
			file:   "kind: CronJob\nmetadata: {name: a}\n",
			stdout: "f.yaml: CronJob a\n  f.yaml: line 1: there is no spec.jobTemplate.spec.template\n",
			stderr: "1 of 1 objects would be refused",
			status: 1,
		},
		"a template": {
			file:   "kind: ConfigMap\nmetadata: {name: t}\ndata: {overlays: 'hostname: a'}\n",
			stdout: "f.yaml: ConfigMap t\n" + contractTable("ok", later, later, later) + isolated + admitted,
		},
		"a template with a bad overlay for one image": {
			file:   "kind: ConfigMap\nmetadata: {name: t}\ndata:\n  overlays: |\n    images: [r.example/a]\n    containers: [{image: b}]\n",
			stdout: "f.yaml: ConfigMap t\n" + `  f.yaml, key overlays: line 6: spec.containers[0]: this item needs a "name"` + "\n",
			stderr: "1 of 1 objects would be refused",
			status: 1,
		},
		"nothing to check": {
			file:   "kind: Secret\nmetadata: {name: a}\n",
			stderr: "f.yaml: it holds no pod, workload or pod template",
			status: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			stdout, stderr := enter(t, files{"f.yaml": c.file}).run(c.status, "check", "-f", "f.yaml")
			equal(t, stdout, c.stdout)
			if !strings.Contains(stderr, c.stderr) || (c.stderr == "" && stderr != "") {
				t.Errorf("want %q in %q", c.stderr, stderr)
			}
		})
	}
}

func TestCheckPrintsAPatchThatApplies(t *testing.T) {
	w := enter(t, nil)
	w.stdin = `{"kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": [{"name": "c", "image": "r.example/i"}]}}`
	stdout, _ := w.run(0, "check", "-f", "-", "-o", "json")
	var results []struct{ Patch []templating.Operation }
	w.must(json.Unmarshal([]byte(stdout), &results))
	pod := new(corev1.Pod)
	w.must(json.Unmarshal([]byte(w.stdin), pod))
	pod, err := templating.Apply(pod, results[0].Patch)
	w.must(err)
	equal(t, templating.Check(pod), nil)
	equal(t, templating.Function(pod).Args, []string{"--", "<ENTRYPOINT>", "<CMD>"})
}

func TestADeploymentNeedsTheWebhookOrAWrapperImage(t *testing.T) {
	w := enterCluster(t, files{"no-uid.yaml": "securityContext: {runAsUser: null, runAsGroup: null}"})
	w.registry.Push("fn:v1.0.0", "cat")
	create := []string{"create", "fn:v1.0.0", "--deployment", "--service", "--pod-spec", "no-uid.yaml"}
	w.says(1, "a Deployment's pods need the fnrunner webhook, and none is registered", create...)

	create = append(create, "--wrapper-image", w.registry.Prefix()+"/wrapper:v1")
	stdout, _ := w.run(0, append(create, "--dry-run=server", "-o", "json")...)
	var list struct{ Items []appsv1.Deployment }
	w.must(json.Unmarshal([]byte(stdout), &list))
	pod := &corev1.Pod{Spec: list.Items[0].Spec.Template.Spec}
	equal(t, templating.Check(pod), nil)
	equal(t, templating.Function(pod).Args, []string{"--", "sh", "-c", "cat"})
	equal(t, templating.Function(pod).SecurityContext.RunAsUser, nil)

	// This API server has no controllers, so a Deployment is stored and never rolls out.
	w.says(1, "--pod-ready-timeout", append(create, "--pod-ready-timeout", "1s")...)
	deployments, err := w.node.Client.AppsV1().Deployments(w.node.Namespace).List(t.Context(), metav1.ListOptions{})
	w.must(err)
	services, err := w.node.Client.CoreV1().Services(w.node.Namespace).List(t.Context(), metav1.ListOptions{})
	w.must(err)
	equal(t, services.Items[0].Spec.Selector, deployments.Items[0].Spec.Selector.MatchLabels)
}

func TestABadTemplateCreatesNoPod(t *testing.T) {
	w := enterCluster(t, files{"pkg/a.yaml": thing("A", "a", "")})
	template := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "bad"},
		Data: map[string]string{
			"template": "spec:\n  containers:\n  - name: function\n    command: [sh, -c, /wrapper-server-tools/wrapper-server]\n",
		},
	}
	_, err := w.node.Client.CoreV1().ConfigMaps(w.node.Namespace).Create(t.Context(), template, metav1.CreateOptions{})
	w.must(err)
	w.says(1, "ConfigMap "+w.node.Namespace+"/bad, key template: line 4: point 2: spec.containers[0].command",
		"eval", "pkg", "-i", "fn:v1.0.0", "--function-pod-template", "bad")
	equal(t, len(w.node.List()), 0)
}
