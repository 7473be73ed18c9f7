package templates_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func build(template podspec.Template, settings podspec.Settings) *podspec.Spec {
	spec, _, err := podspec.Build(must(image.Parse("r.example/fn:v1")), template, settings)
	return must(spec, err)
}

// summary returns a template's source, the host name that it gives a pod, and its warnings; or else the error.
func summary(template podspec.Template, err error) string {
	if err != nil {
		return err.Error()
	}
	return fmt.Sprintf("%s %q %q", template.Source, build(template, podspec.Settings{}).BasePod().Spec.Hostname, template.Warnings)
}

func TestFromFile(t *testing.T) {
	const configMap = "kind: ConfigMap\ndata:\n"
	for name, c := range map[string]struct{ text, want string }{
		"a Pod":         {text: "spec: {hostname: a}", want: `file "a" []`},
		"a PodTemplate": {text: "---\n---\n{kind: PodTemplate, template: {spec: {hostname: a}}}", want: `file "a" []`},
		"an empty file": {want: `file "" ["t.yaml: it is empty"]`},
		"two documents": {text: "spec: {}\n---\nspec: {}", want: "t.yaml: line 3: a template is one document, and a second begins here"},
		"overlays go over the template": {
			text: configMap + "  overlays: 'hostname: b'\n  template: 'spec: {hostname: a}'",
			want: `file "b" []`,
		},
		"lines count from the top of the file": {
			text: configMap + "  template: |\n    spec:\n      priority: high\n",
			want: `t.yaml, key template: line 5: spec.priority: "high" must be a whole number, without quotes`,
		},
		"a key that is not text": {
			text: configMap + "  template: {spec: {}}",
			want: `t.yaml: line 3: the key "template" must hold text; write "template: |"`,
		},
		"an unknown key": {
			text: configMap + "  maxPods: '2'\n  overlay: a",
			want: `file "" ["t.yaml: the key \"overlay\" has no effect; the keys are template, serviceTemplate, overlays, rewrites and maxPods"]`,
		},
		"no known key": {
			text: configMap + "  overlay: a",
			want: `t.yaml: it has none of the keys template, serviceTemplate, overlays, rewrites and maxPods, but ["overlay"]`,
		},
		"every fault is reported": {
			text: configMap + "  maxPods: '0'\n  serviceTemplate: 'kind: Pod'",
			want: "t.yaml, key serviceTemplate: line 5: kind: this must be a Service, not a Pod\n" +
				`t.yaml, key maxPods: "0" must be a whole number, at least 1`,
		},
	} {
		t.Run(name, func(t *testing.T) { equal(t, summary(templates.FromFile("t.yaml", []byte(c.text))), c.want) })
	}
}

func TestANamespacesTemplateGoesOverTheClusters(t *testing.T) {
	cluster := must(templates.ParseCluster(&corev1.ConfigMap{Data: map[string]string{
		"overlays": "{hostname: cluster, subdomain: cluster}",
		"rewrites": "r.example=mirror.example",
		"maxPods":  "3",
	}}))
	own := must(templates.FromFile("t.yaml", []byte("spec: {hostname: own}"))).Over(cluster)
	pod := build(own, podspec.Settings{}).BasePod()
	equal(t, fmt.Sprint(pod.Spec.Hostname, " ", pod.Spec.Subdomain, " ", podspec.Image(pod), " ", own.MaxPods()),
		"own cluster mirror.example/fn:v1 3")
	own.OwnMaxPods = 5
	equal(t, own.MaxPods(), 5)
}

func TestAClusterTemplateIsTriedOut(t *testing.T) {
	const broken = "the cluster's template is broken: ConfigMap fnrunner-system/kpt-function-eval-pod-template: "
	for name, c := range map[string]struct{ overlays, want string }{
		"the wrapper's volume is added later": {
			overlays: "containers: [{name: function, volumeMounts: [{name: wrapper-server-tools, mountPath: /wrapper-server-tools}]}]",
			want:     "<nil>",
		},
		"a mount with no volume, for one image": {
			overlays: "{images: [r.example/a/*], containers: [{name: function, volumeMounts: [{name: v, mountPath: /v}]}]}",
			want:     broken + `spec.containers[function].volumeMounts: Invalid value: "v": there is no such volume`,
		},
		"a request above its limit": {
			overlays: "containers: [{name: function, resources: {requests: {cpu: 2}, limits: {cpu: 1}}}]",
			want:     broken + `spec.containers[function].resources.requests.cpu: Invalid value: "2": it is above the limit`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := templates.ParseCluster(&corev1.ConfigMap{Data: map[string]string{"overlays": c.overlays}})
			equal(t, fmt.Sprint(err), c.want)
		})
	}
}
