package templating_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const wrapper = "/wrapper-server-tools/wrapper-server"

var image = templating.Image{Digest: "sha256:1", Entrypoint: []string{"/entry", "e"}, Cmd: []string{"c"}}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pod(text string) *corev1.Pod {
	p := new(corev1.Pod)
	return must(p, yaml.UnmarshalStrict([]byte(text), p))
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// fill also checks that the result conforms, and needs no second patch or look-up.
func fill(t *testing.T, p *corev1.Pod, image templating.Image) *corev1.Pod {
	t.Helper()
	ops, _, err := templating.Patch(p, "wrapper:v1", image)
	filled := must(templating.Apply(p, must(ops, err)))
	ops, warnings, err := templating.Patch(filled, "other:v2", templating.Image{})
	if found := templating.Check(filled); len(found)+len(ops)+len(warnings) > 0 || err != nil || templating.NeedsImage(filled) {
		t.Errorf("a second pass gives %v, %v, %v, %v", found, ops, warnings, err)
	}
	return filled
}

func TestBarePodIsFilledIn(t *testing.T) {
	got := fill(t,
		pod(`spec: {containers: [{name: f, image: "fn:v1", resources: {limits: {memory: 1Gi, example.com/gpu: 1}}}]}`), image)
	equal(t, got, pod(`
spec:
  containers:
  - name: function
    image: fn:v1@sha256:1
    command: [`+wrapper+`]
    args: [--, /entry, e, c]
    resources: {limits: {memory: 1Gi, example.com/gpu: 1}}
    volumeMounts: [{name: wrapper-server-tools, mountPath: /wrapper-server-tools, readOnly: true}]
  initContainers:
  - name: copy-wrapper-server
    image: wrapper:v1
    command: [/wrapper-server/wrapper-server, copy, /wrapper-server-tools]
    resources: {limits: {memory: 1Gi}}
    volumeMounts: [{name: wrapper-server-tools, mountPath: /wrapper-server-tools}]
    terminationMessagePolicy: FallbackToLogsOnError
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      seccompProfile: {type: RuntimeDefault}
  volumes: [{name: wrapper-server-tools, emptyDir: {}}]`))
}

func TestArgv(t *testing.T) {
	for _, c := range []struct {
		container string
		image     templating.Image
		want      string
		pinned    bool
	}{
		{``, image, "-- /entry e c", true},
		{`args: [a, $(X)]`, image, "-- /entry e a $(X)", true},
		{`command: [/own]`, image, "-- /own", false},
		{`command: [sh, -c], args: [cat]`, image, "-- sh -c cat", false},
		{``, templating.Image{Digest: "d", Cmd: []string{"c", "$(X)$$"}}, "-- c $$(X)$$$$", true},
		{``, templating.Image{Digest: "d", Entrypoint: []string{""}, Cmd: []string{"c"}}, "-- c", true},
		{`command: [` + wrapper + `], args: [--port, "1"]`, image, "--port 1 -- /entry e c", true},
		{`command: [` + wrapper + `, --]`, image, "-- /entry e c", true},
		{`command: [` + wrapper + `], args: [--, /own, --]`, image, "-- /own --", false},
	} {
		t.Run(c.container, func(t *testing.T) {
			before := pod(`spec: {containers: [{name: function, image: fn, ` + c.container + `}]}`)
			fn := fill(t, before, c.image).Spec.Containers[0]
			equal(t, strings.Join(append(fn.Command, fn.Args...), " "), wrapper+" "+c.want)
			equal(t, []bool{templating.NeedsImage(before), fn.Image != "fn"}, []bool{c.pinned, c.pinned})
		})
	}
}

func TestViolations(t *testing.T) {
	for spec, want := range map[string]string{
		`containers: [{name: a}, {name: b}]`:                                                         "1 spec.containers",
		`containers: [{name: a, image: i}], initContainers: [{name: function}]`:                      "1 spec.initContainers[0].name",
		`containers: [{name: a, image: i, args: [` + wrapper + `]}]`:                                 "2 spec.containers[0].command",
		`containers: [{name: function}, {name: copy-wrapper-server}]`:                                "3 spec.containers[1].name; 3 spec.containers[0].image",
		`containers: [{name: a, image: i}], initContainers: [{name: copy-wrapper-server, image: x}]`: "3 spec.initContainers[0].volumeMounts",
		`containers: [{name: a, image: i, command: [""]}]`:                                           "4 spec.containers[0].command",
		`containers: [{name: a, image: i}]`:                                                          "4 spec.containers[0].command",
		`containers: [{name: s}, {name: function, image: i, command: [sh, -c, "exec ` + wrapper + `"], volumeMounts: [{name: v, mountPath: /wrapper-server-tools/x}]}],
		 volumes: [{name: wrapper-server-tools, hostPath: {path: /}}]`: "2 spec.containers[1].command; 3 spec.volumes[0]; 3 spec.containers[1].volumeMounts[0]",
	} {
		_, _, err := templating.Patch(pod("spec: {"+strings.ReplaceAll(spec, "\t", " ")+"}"), "wrapper", templating.Image{})
		findings, _ := err.(templating.Findings) //nolint:errorlint // Patch returns them bare
		var got []string
		for _, f := range findings {
			got = append(got, fmt.Sprint(f.Point, " ", f.Field))
			if f.Remedy == "" || !strings.Contains(err.Error(), f.Remedy) {
				t.Errorf("no remedy in %q", err)
			}
		}
		equal(t, strings.Join(got, "; "), want)
	}
}

func TestRenameFollowsReferences(t *testing.T) {
	const text = `
metadata:
  annotations: {kubectl.kubernetes.io/default-container: NAME, container.apparmor.security.beta.kubernetes.io/NAME: unconfined, other: main}
spec:
  containers:
  - {name: NAME, image: i, env: [{name: M, valueFrom: {resourceFieldRef: {containerName: NAME, resource: limits.memory}}}]}
  volumes:
  - {name: a, downwardAPI: {items: [{path: m, resourceFieldRef: {containerName: NAME, resource: limits.memory}}]}}
  - {name: b, projected: {sources: [{downwardAPI: {items: [{path: m, resourceFieldRef: {containerName: NAME, resource: limits.cpu}}]}}]}}`
	equal(t, fill(t, pod(strings.ReplaceAll(text, "NAME", "main")), image),
		fill(t, pod(strings.ReplaceAll(text, "NAME", "function")), image))
}

func TestUnknownFieldsSurvive(t *testing.T) {
	const init = `{"image":"i","name":"first","newInNextRelease":{"a":[1]}}`
	raw := []byte(`{"spec":{"initContainers":[` + init + `],"containers":[{"name":"f","image":"i","alsoNew":7}]}}`)
	before := new(corev1.Pod)
	ops, _, err := templating.Patch(must(before, json.Unmarshal(raw, before)), "wrapper", image)
	patched := must(must(jsonpatch.DecodePatch(must(json.Marshal(must(ops, err))))).Apply(raw))
	var after struct {
		Spec struct{ InitContainers, Containers []map[string]json.RawMessage }
	}
	must(0, json.Unmarshal(patched, &after))
	equal(t, string(must(json.Marshal(after.Spec.InitContainers[0]))), init)
	equal(t, []string{string(after.Spec.InitContainers[1]["newInNextRelease"]), string(after.Spec.Containers[0]["alsoNew"])},
		[]string{"", "7"})
}

func TestCopyContainerStaysNonRootInARootPod(t *testing.T) {
	filled := fill(t, pod(`spec: {securityContext: {runAsUser: 0}, containers: [{name: f, image: i}]}`), image)
	equal(t, filled.Spec.InitContainers[0].SecurityContext.RunAsUser, new(int64(10001)))
}

// FuzzDollars holds an image's words against a model of the kubelet's expansion.
func FuzzDollars(f *testing.F) {
	for _, word := range []string{"$", "$$", "$(X)", "$$(X)", "a$$$b$("} {
		f.Add(word)
	}
	kubelet := strings.NewReplacer("$$", "$", "$(X)", "expanded")
	f.Fuzz(func(t *testing.T, word string) {
		word = strings.ToValidUTF8(word, "")
		_, argv := templating.Argv(
			fill(t, pod(`spec: {containers: [{name: f, image: i}]}`), templating.Image{Entrypoint: []string{"fn", word}}),
		)
		equal(t, kubelet.Replace(argv[1]), word)
	})
}
