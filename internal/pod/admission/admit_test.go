package admission_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var update = flag.Bool("update", false, "rewrite the .after.yaml files in testdata")

const (
	functionImage = "registry.example/fn:v1.0.0"
	digest        = "sha256:1111111111111111111111111111111111111111111111111111111111111111"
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

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

func parse[T any](text string) *T {
	value := new(T)
	return must(value, yaml.UnmarshalStrict([]byte(text), value))
}

// labelled returns a pod with the evaluator label and this spec.
func labelled(spec string) *corev1.Pod {
	return parse[corev1.Pod](`{metadata: {name: p, labels: {fn.kpt.dev/evaluator: "true"}}, spec: ` + spec + `}`)
}

func built(settings podspec.Settings) *podspec.Spec {
	spec, _, err := podspec.Build(must(image.Parse(functionImage)), podspec.Template{Source: podspec.BuiltIn}, settings)
	return must(spec, err)
}

// inputs stand for a cluster with no template, and a registry in which only images named "nonroot" have a USER.
func inputs() admission.Inputs {
	return admission.Inputs{
		Wrapper: admission.Wrapper{Image: "wrapper"},
		LookUp: func(_ context.Context, pod *corev1.Pod) (image.Config, error) {
			return image.Config{
				Digest:        digest,
				Entrypoint:    []string{"/fn"},
				Cmd:           []string{"$"},
				Architectures: []string{"arm64"},
				NonRoot:       strings.Contains(podspec.Image(pod), "nonroot"),
			}, nil
		},
	}
}

func withClusterTemplate(in admission.Inputs, data map[string]string) admission.Inputs {
	configMap := parse[corev1.ConfigMap](`metadata: {namespace: system, name: template}`)
	configMap.Data = data
	cluster := must(templates.ParseCluster(configMap))
	in.ClusterTemplate = func(context.Context) (*podspec.Template, []string, error) { return cluster, nil, nil }
	return in
}

// admit also checks that the patch leads to the result, that the result is valid, and that a second pass changes nothing.
func admit(t *testing.T, pod *corev1.Pod, in admission.Inputs) (admission.Result, error) {
	t.Helper()
	original := pod.DeepCopy()
	result, err := admission.Admit(t.Context(), pod, in)
	if string(must(json.Marshal(pod))) != string(must(json.Marshal(original))) {
		t.Error("Admit changed its argument")
	}
	if err != nil {
		return result, err
	}
	equal(t, string(must(json.Marshal(must(templating.Apply(pod, result.Patch))))), string(must(json.Marshal(result.Pod))))
	if again, err := admission.Admit(t.Context(), result.Pod, in); err != nil || len(again.Patch) > 0 {
		t.Errorf("a second pass gives %s, %v", must(json.Marshal(again.Patch)), err)
	}
	if err := admission.Validate(result.Pod, in); err != nil {
		t.Error(err)
	}
	return result, nil
}

// Each NAME.before.yaml is a pod as the API server sends it, and NAME.after.yaml is that pod admitted, or why it is refused.
func TestPodsBeforeAndAfterAdmission(t *testing.T) {
	names := must(filepath.Glob("testdata/*.before.yaml"))
	if len(names) == 0 {
		t.Fatal("testdata has no pods")
	}
	for _, before := range names {
		t.Run(filepath.Base(before), func(t *testing.T) {
			result, err := admit(t, parse[corev1.Pod](string(must(os.ReadFile(before)))), inputs())
			got := must(yaml.Marshal(result.Pod))
			if err != nil {
				got = must(yaml.Marshal(map[string]string{"refused": err.Error()}))
			}
			after := strings.Replace(before, ".before.", ".after.", 1)
			if *update {
				must(0, os.WriteFile(after, got, 0o644))
			}
			if diff := cmp.Diff(string(must(os.ReadFile(after))), string(got)); diff != "" {
				t.Errorf("%s (-want +got); if that is meant, run with -update:\n%s", after, diff)
			}
		})
	}
}

func TestWhoMadeThePodDecidesWhatItGets(t *testing.T) {
	const spec = `{containers: [{name: function, image: ` + functionImage + `}]}`
	const contract = "args command image volumeMounts /spec/initContainers /spec/volumes"
	for name, c := range map[string]struct {
		pod        *corev1.Pod
		isPrebuilt bool
		want       string
	}{
		"Porch's pod gets only the contract": {
			pod:  parse[corev1.Pod](`{metadata: {labels: {fn.kpt.dev/image: x}}, spec: ` + spec + `}`),
			want: "/metadata/annotations " + contract,
		},
		"a prebuilt pod gets no defaults": {
			pod:        labelled(spec),
			isPrebuilt: true,
			want:       "/metadata/annotations /spec/affinity " + contract,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputs()
			in.IsPrebuilt = c.isPrebuilt
			in.IsRestricted = true
			var paths []string
			for _, op := range must(admit(t, c.pod, in)).Patch {
				paths = append(paths, strings.TrimPrefix(op.Path, "/spec/containers/0/"))
			}
			equal(t, strings.Join(paths, " "), c.want)
		})
	}
}

func TestAPoolsPodRecordsItsRevisionAndCommand(t *testing.T) {
	spec := built(podspec.Settings{Args: []string{"a"}})
	pod := must(admit(t, spec.Pod(podspec.PodOptions{}), inputs())).Pod
	equal(t, []bool{admission.IsCurrentRevision(pod), spec.HasArgv(pod), built(podspec.Settings{}).HasArgv(pod)},
		[]bool{true, true, false})
	templating.Function(pod).Args = []string{"--", "/other", "a"}
	equal(t, spec.HasArgv(pod), false)
}

func TestRevisionsAreComparedAsNumbers(t *testing.T) {
	for revision, want := range map[string]bool{"": false, "1": false, "2": true, "10": true, "new": false} {
		pod := new(corev1.Pod)
		pod.Annotations = map[string]string{"fnrunner.dev/revision": revision}
		if got := admission.IsCurrentRevision(pod); got != want {
			t.Errorf("revision %q: got %t", revision, got)
		}
	}
}

func TestReadinessProbePort(t *testing.T) {
	const wrapper = "command: [/wrapper-server-tools/wrapper-server], "
	for name, c := range map[string]struct{ container, want string }{
		"the default port":     {want: "9446"},
		"the wrapper's flag":   {container: wrapper + `args: [--port, "7000"]`, want: "7000"},
		"the health port":      {container: `env: [{name: FNRUNNER_HEALTH_PORT, value: "7001"}]`, want: "7001"},
		"the author's probe":   {container: `readinessProbe: {grpc: {port: 1}}`, want: "1"},
		"a port in a variable": {container: wrapper + `args: ["--port=$(PORT)"]`, want: "no probe"},
	} {
		t.Run(name, func(t *testing.T) {
			pod := must(admit(t, labelled(`{containers: [{name: c, image: i, `+c.container+`}]}`), inputs())).Pod
			got := "no probe"
			if probe := templating.Function(pod).ReadinessProbe; probe != nil {
				got = fmt.Sprint(probe.GRPC.Port)
			}
			equal(t, got, c.want)
		})
	}
}

func TestRestrictedNamespace(t *testing.T) {
	const restricted = "allowPrivilegeEscalation: false, runAsNonRoot: true, capabilities: {drop: [ALL]}"
	const seccomp = ", seccompProfile: {type: RuntimeDefault}"
	const nobody = ", runAsUser: 65534, runAsGroup: 65534"
	for name, c := range map[string]struct{ pod, sidecar, want string }{
		"a root image runs as nobody":        {sidecar: "image: allowed.example/root", want: restricted + seccomp + nobody},
		"an image's USER is kept":            {sidecar: "image: allowed.example/nonroot", want: restricted + seccomp},
		"an unlisted image is not looked up": {sidecar: "image: other.example/nonroot", want: restricted + seccomp + nobody},
		"the pod's settings are not overridden": {
			pod:     "seccompProfile: {type: Localhost}, runAsGroup: 3",
			sidecar: "image: allowed.example/root",
			want:    restricted + ", runAsUser: 65534",
		},
		"the container's settings are kept": {
			sidecar: "image: allowed.example/root, securityContext: {runAsUser: 7, privileged: true, capabilities: {drop: [KILL]}}",
			want:    "runAsUser: 7, privileged: true, runAsNonRoot: true, capabilities: {drop: [KILL]}" + seccomp,
		},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputs()
			in.IsRestricted = true
			in.AllowedImages = must(image.ParseAllowlist([]string{"allowed.example/*"}))
			pod := labelled(`{securityContext: {` + c.pod + `}, initContainers: [{name: copy-wrapper-server}],
  containers: [{name: s, ` + c.sidecar + `}, {name: function, image: allowed.example/fn}]}`)
			got := must(admit(t, pod, in)).Pod
			equal(t, got.Spec.Containers[0].SecurityContext, parse[corev1.SecurityContext]("{"+c.want+"}"))
			equal(t, got.Spec.InitContainers[0].SecurityContext.RunAsUser, nil)
		})
	}
}

func TestAllowedImages(t *testing.T) {
	const pinned = "@" + digest
	for name, c := range map[string]struct {
		container string
		want      bool
	}{
		"a listed image":                         {container: "image: allowed.example/fn", want: true},
		"another image":                          {container: "image: other.example/fn"},
		"another image that needs no lookup":     {container: "image: other.example/fn, command: [fn]"},
		"an invalid name":                        {container: "image: 'Not Valid', command: [fn]"},
		"the wrapper":                            {container: "image: ours.example/wrapper" + pinned, want: true},
		"the wrapper's digest, with no lookup":   {container: "image: mirror.example/w" + pinned + ", command: [w]", want: true},
		"the wrapper's digest, needing a lookup": {container: "image: mirror.example/w" + pinned},
	} {
		t.Run(name, func(t *testing.T) {
			in := inputs()
			in.Wrapper.Image = "ours.example/wrapper" + pinned
			in.AllowedImages = must(image.ParseAllowlist([]string{"allowed.example/*"}))
			if !c.want {
				in.LookUp = nil // A refused pod must cause no lookup.
			}
			pod := labelled(`{containers: [{name: function, ` + c.container + `}]}`)
			_, err := admission.Admit(t.Context(), pod, in)
			equal(t, err == nil, c.want)
			if !c.want {
				equal(t, errorText(admission.Validate(pod, in)), errorText(err))
			}
		})
	}
}

func TestATrialRunsTheWrapperOnlyInADryRun(t *testing.T) {
	for isDryRun, want := range map[bool]string{true: "wrapper", false: "placeholder"} {
		pod := labelled(`{containers: [{name: function, image: placeholder, command: [echo]}]}`)
		pod.Annotations = map[string]string{admission.TrialAnnotation: "true"}
		in := inputs()
		in.IsDryRun = isDryRun
		equal(t, podspec.Image(must(admit(t, pod, in)).Pod), want)
	}
}

func TestADigestRequestIsAnsweredWithAnError(t *testing.T) {
	for _, known := range []string{"", "sha256:0"} {
		pod := built(podspec.Settings{Entrypoint: []string{"fn"}}).Pod(podspec.PodOptions{Refresh: true})
		admission.RequestDigest(pod, known)
		request := must(admission.ImageRequest(pod))
		equal(t, fmt.Sprint(request.Image, request.Fresh, request.KnownDigest), fmt.Sprint(functionImage, " true", known))
		_, err := admission.Admit(t.Context(), pod, inputs())
		answer, _ := errors.AsType[*admission.DigestAnswer](err)
		equal(t, answer, &admission.DigestAnswer{Digest: digest})
	}
}

func TestShortNamesAreQualified(t *testing.T) {
	for written, want := range map[string]string{
		"acme/fn:v1":   "docker.io/acme/fn:v1",
		"fn":           "docker.io/library/fn",
		"localhost/fn": "localhost/fn",
		"r.test/fn":    "r.test/fn",
	} {
		t.Run(written, func(t *testing.T) {
			result := must(admit(t, labelled("{containers: [{name: c, image: '"+written+"'}]}"), inputs()))
			equal(t, podspec.Image(result.Pod), want+"@"+digest)
		})
	}
}

func TestWarningsReachTheAuthor(t *testing.T) {
	in := inputs()
	in.ClusterTemplate = func(context.Context) (*podspec.Template, []string, error) {
		return new(podspec.Template), []string{"an old template"}, nil
	}
	in.LookUp = func(context.Context, *corev1.Pod) (image.Config, error) {
		return image.Config{Cmd: []string{"fn"}}, nil
	}
	equal(t, must(admit(t, labelled("{containers: [{name: c, image: i}]}"), in)).Warnings, []string{
		"an old template",
		`the container "c" was renamed "function", as the function contract requires`,
	})
}

// Allocations stand for work here, since they do not depend on how busy the machine is.
func TestWorkIsLinearInTheNumberOfVariables(t *testing.T) {
	allocations := func(variables int) float64 {
		pod := labelled("{containers: [{name: c, image: i}]}")
		for i := range variables {
			podspec.SetEnv(&pod.Spec.Containers[0], fmt.Sprint("V", i), "value")
		}
		return testing.AllocsPerRun(1, func() { must(admission.Admit(t.Context(), pod, inputs())) })
	}
	if few, many := allocations(250), allocations(1000); many > 5*few {
		t.Errorf("250 variables take %.0f allocations, and 1000 take %.0f", few, many)
	}
}
