package templating_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const base = `
spec:
  securityContext: {runAsUser: 1}
  tolerations: [{key: a}]
  readinessGates: [{conditionType: a}]
  initContainers: [{name: z, image: z}, {name: m, image: m}]
  volumes: [{name: v, emptyDir: {}}]
  containers:
  - name: function
    image: fn
    env: [{name: Z, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}, {name: M, value: m}]
    readinessProbe: {grpc: {port: 1}, periodSeconds: 1}`

func overlay(text string) (*corev1.Pod, []string, error) {
	layers, warnings, err := templating.ParseOverlays("o.yaml", []byte(text))
	if err != nil {
		return nil, warnings, err
	}
	merged, more, err := templating.Merge(pod(base), layers)
	return merged, append(warnings, more...), err
}

func template(text string) (*corev1.Pod, []string, error) {
	layer, warnings, err := templating.ParseTemplate("t.yaml", []byte(text))
	if err != nil {
		return nil, warnings, err
	}
	merged, more, err := templating.Merge(pod(`spec: {containers: [{name: function, image: fn}]}`), []templating.Layer{layer})
	return merged, append(warnings, more...), err
}

func TestOverlayMerge(t *testing.T) {
	got, warnings, err := overlay(`
securityContext:
tolerations: [{key: b}, {key: a}]
readinessGates: [{conditionType: b}]
initContainers: [{name: a, image: a}, {name: m, args: [x]}, {name: z, args: ["y"]}]
volumes: [{name: new, emptyDir: {}}, {name: v, secret: {secretName: s}}]
containers:
- {name: side, image: s}
- name: function
  image: ignored
  env: [{name: A, value: a}, {name: Z, value: z}]
  readinessProbe: {exec: {command: [x]}}
---
spec: {containers: [{name: function, env: [{name: M, $patch: delete}]}], dnsConfig: {searches: [x]}}`)
	equal(t, must(warnings, err), nil)
	equal(t, got, pod(`
spec:
  securityContext: {runAsUser: 1}
  tolerations: [{key: a}, {key: b}]
  readinessGates: [{conditionType: a}, {conditionType: b}]
  initContainers: [{name: z, image: z, args: ["y"]}, {name: m, image: m, args: [x]}, {name: a, image: a}]
  volumes: [{name: v, secret: {secretName: s}}, {name: new, emptyDir: {}}]
  dnsConfig: {searches: [x]}
  containers:
  - name: function
    image: fn
    env: [{name: Z, value: z}, {name: A, value: a}]
    readinessProbe: {exec: {command: [x]}, periodSeconds: 1}
  - {name: side, image: s}`))

	got, _, err = overlay("securityContext: null\ntolerations: [{$patch: replace}, {key: only}]")
	equal(t, must(got, err).Spec.SecurityContext, nil)
	equal(t, got.Spec.Tolerations, []corev1.Toleration{{Key: "only"}})
}

func TestNoPodSpecFieldIsLost(t *testing.T) {
	for seed := range int64(20) {
		var want corev1.PodSpec
		randfill.NewWithSeed(seed).NilChance(0).NumElements(1, 1).Funcs(
			func(s *string, c randfill.Continue) { *s = fmt.Sprint("s", c.Intn(1000)) },
			func(f *corev1.PersistentVolumeClaimTemplate, _ randfill.Continue) { f.Spec.VolumeName = "v" },
		).Fill(&want)
		want.Containers[0].Name = "function"
		want.Containers[0].Image = "fn"
		text := must(yaml.Marshal(corev1.Pod{Spec: want}))
		got, warnings, err := template(string(text))
		equal(t, must(warnings, err), nil)
		equal(t, string(must(yaml.Marshal(got))), string(text))
	}
}

func TestWarnings(t *testing.T) {
	got, warnings, err := overlay(
		"Containers:\n- name: function\n  imagePulPolicy: Never\n  env: [{name: P, value: 010}]\nnodeselector: {a: b}\nhostPID: yes",
	)
	equal(t, must(warnings, err), []string{
		`o.yaml: line 1: spec.Containers: the field is spelt "containers", and was read as that`,
		`o.yaml: line 3: spec.Containers[0].imagePulPolicy: there is no such field, so it has no effect; did you mean "imagePullPolicy"?`,
		`o.yaml: line 4: spec.Containers[0].env[0].value: 010 should be in quotes, and was taken as the string "010"`,
		`o.yaml: line 5: spec.nodeselector: the field is spelt "nodeSelector", and was read as that`,
	})
	equal(t, fmt.Sprint(got.Spec.Containers[0].Env[2].Value, got.Spec.NodeSelector, got.Spec.HostPID), "010map[a:b] true")

	got, warnings, err = template(string(must(os.ReadFile("testdata/porch/template"))))
	equal(t, must(warnings, err), []string{
		"t.yaml: line 5: annotations: belongs under metadata, and was taken as if it were there",
		`t.yaml: line 5: metadata.annotations.example.com/evictable: true should be in quotes, and was taken as the string "true"`,
		"t.yaml: line 15: spec.initContainers[0].image: copy-wrapper-server runs fnrunner's own image and command, " +
			"not docker.io/nephio/porch-wrapper-server:latest",
	})
	equal(t, got.Annotations, map[string]string{"example.com/evictable": "true"})
	equal(t, fill(t, got, image).Spec.InitContainers[0].Image, "wrapper:v1")

	got, warnings, err = template("spec: {containers: [{name: main, workingDir: /w}]}")
	equal(t, len(must(warnings, err)), 1)
	equal(t, got.Spec.Containers, []corev1.Container{{Name: "function", Image: "fn", WorkingDir: "/w"}})
}

func TestErrorsHaveSourceAndLine(t *testing.T) {
	for _, c := range []struct {
		read       func(string) (*corev1.Pod, []string, error)
		text, want string
	}{
		{template, "spec:\n  containers:\n  - name: a\n  - name: b", "t.yaml: line 3: point 1: spec.containers: none of the 2"},
		{template, "kind: Service", "t.yaml: line 1: kind: this must be a Pod"},
		{template, "spec: {}\n---\nspec: {}", "t.yaml: line 3: a template is one document"},
		{template, "spec:\n  a: b\n\tc: d", "t.yaml: line 3: invalid YAML"},
		{overlay, "volumes:\n- name: other\n  emptyDir: {}\n- name: wrapper-server-tools\n" +
			"  hostPath: {path: /}", "o.yaml: line 4: point 3: spec.volumes[2]"},
		{overlay, "containers:\n- name: fn\n  workingDir: /",
			`o.yaml: line 2: point 1: spec.containers[1]: the container "fn" has no image`},
		{overlay, "containers:\n- workingDir: /", `o.yaml: line 2: spec.containers[0]: this item needs a "name"`},
		{overlay, "priority: 1\ntolerations: {key: a}", "o.yaml: line 2: spec.tolerations: this must be a list"},
		{overlay, "containers: [{name: function, resources: {limits: {memory: " +
			"1GB}}}]", `resources.limits.memory: "1GB" is not a valid quantity`},
		{overlay, "priority: 1\npriority: 2", `o.yaml: line 2: the key "priority" is already on line 1`},
		{overlay, "images: [starlark]\nspec: {}", `"starlark" is not a whole repository name`},
		{overlay, "image: r.test/a\nspec: {}", `to choose images, write "images"`},
	} {
		if _, _, err := c.read(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestOverlaysMatchWholeRepositories(t *testing.T) {
	layers, _, err := templating.ParseOverlays("o",
		[]byte("- {images: [r.test/fn/a, team/b], priority: 1}\n- {images: r.test/all/*, priority: 2}"))
	for ref, want := range map[string]int{
		"r.test/fn/a:v1": 1, "docker.io/team/b": 1, "r.test/all/x/y": 1,
		"evil.test/fn/a": 0, "r.test/other/a": 0, "r.test/fn/ab": 0, "r.test/all": 0, "r.test/allx/y": 0,
	} {
		if got := len(templating.For(ref, must(layers, err))); got != want {
			t.Errorf("%s has %d overlays, want %d", ref, got, want)
		}
	}
}

func TestVersionIgnoresForm(t *testing.T) {
	version := func(text string) string {
		layers, _, err := templating.ParseOverlays("o", []byte(text))
		return templating.Version(must(layers, err))
	}
	wide := "\xff\xfe"
	for _, unit := range utf16.Encode([]rune("priority: 1\r\n")) {
		wide += string([]byte{byte(unit), 0})
	}
	for _, text := range []string{"# note\nspec: {priority: 1}", "\ufeffpriority: 1\r\n", wide, `{"priority": 1}`} {
		equal(t, version(text), version("priority: 1"))
	}
	equal(t, version("priority: 2") == version("priority: 1"), false)
}

// FuzzTemplate wants, for any text, an error or a pod that can be filled in.
func FuzzTemplate(f *testing.F) {
	f.Add(string(must(os.ReadFile("testdata/porch/template"))))
	f.Add(base)
	f.Add("- {images: r.test/*, podspec: {containers: [{name: function, $patch: delete}], volumes: [{$patch: replace}]}}")
	f.Fuzz(func(t *testing.T, text string) {
		for _, read := range []func(string) (*corev1.Pod, []string, error){template, overlay} {
			if merged, _, err := read(text); err == nil {
				fill(t, merged, image)
			}
		}
	})
}
