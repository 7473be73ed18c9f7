package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/randfill"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var testAdmitter = &admitter{
	lookUp: func(context.Context, string, *corev1.Pod) (image.Config, error) {
		return image.Config{
			Digest:        "sha256:1",
			Entrypoint:    []string{"/fn"},
			Cmd:           []string{"$"},
			Architectures: []string{"arm64"},
		}, nil
	},
	inputs:   admission.Inputs{Wrapper: admission.Wrapper{Image: "wrapper"}},
	log:      slog.New(slog.DiscardHandler),
	verdicts: newVerdicts(),
}

func review(run step, operation admissionv1.Operation, pod []byte) ctrladmission.Response {
	req := ctrladmission.Request{
		AdmissionRequest: admissionv1.AdmissionRequest{Operation: operation, Object: runtime.RawExtension{Raw: pod}},
	}
	return testAdmitter.handler("test", run)(context.Background(), req)
}

// admit returns the patched pod, or nil for one that was refused. It checks
// that the patch applies, that the result is valid, and that it needs no other.
func admit(t *testing.T, pod []byte) []byte {
	response := review(admission.Admit, admissionv1.Create, pod)
	if !response.Allowed {
		return nil
	}
	if response.Patch != nil {
		pod = must(must(jsonpatch.DecodePatch(response.Patch)).Apply(pod))
	}
	if again := review(admission.Admit, admissionv1.Create, pod); !again.Allowed || again.Patch != nil {
		t.Fatalf("a second pass gives %s %v", again.Patch, again.Result)
	}
	if final := review(validate, admissionv1.Create, pod); !final.Allowed {
		t.Fatal(final.Result)
	}
	return pod
}

func generate(seed int64) *corev1.Pod {
	words := []string{
		"function",
		"copy-wrapper-server",
		"wrapper-server-tools",
		"/wrapper-server-tools",
		"/wrapper-server-tools/wrapper-server",
		"--",
		"$(X)",
	}
	pod := new(corev1.Pod)
	randfill.NewWithSeed(seed).NilChance(0.5).NumElements(1, 2).Funcs(func(s *string, c randfill.Continue) {
		*s = fmt.Sprint("s", c.Intn(1000))
		if c.Intn(8) == 0 {
			*s = words[c.Intn(len(words))]
		}
	}, func(*corev1.PersistentVolumeClaimTemplate, randfill.Continue) {}).Fill(&pod.Spec)
	if n := len(pod.Spec.Containers); n > 1 {
		pod.Spec.Containers[int(seed)%n].Name = "function"
	}
	pod.Labels = map[string]string{templating.EvaluatorLabel: "true"}
	return pod
}

// lostFields returns what was set before and is not the same after, as a merge patch.
func lostFields(before, after *corev1.SecurityContext) string {
	if before == nil {
		return ""
	}
	restored := must(jsonpatch.MergePatch(must(json.Marshal(after)), must(json.Marshal(before))))
	return strings.Trim(string(must(jsonpatch.CreateMergePatch(restored, must(json.Marshal(after))))), "{}")
}

func TestGeneratedPodsLoseNothing(t *testing.T) {
	admitted := 0
	for seed := range int64(1500) {
		raw := must(json.Marshal(generate(seed)))
		patched := admit(t, raw)
		if patched == nil {
			continue
		}
		admitted++
		var before, after corev1.Pod
		must(0, json.Unmarshal(raw, &before))
		must(0, json.Unmarshal(patched, &after))
		// Take away what the webhook may add or rewrite; the rest must be the author's.
		was := templating.Function(&before)
		is := templating.Function(&after)
		own := slices.Concat(was.Command, was.Args)
		if words := slices.Concat(
			is.Command,
			is.Args,
		); !slices.ContainsFunc([]int{0, len(words) - len(own)},
			func(at int) bool { return slices.Equal(words[at:at+len(own)], own) }) {
			t.Fatalf("seed %d: %q became %q", seed, own, words)
		}
		is.Name = was.Name
		is.Image = was.Image
		is.Command = was.Command
		is.Args = was.Args
		if was.ReadinessProbe == nil {
			is.ReadinessProbe = nil
		}
		after.Annotations = nil
		is.Env = is.Env[:len(was.Env)]
		if lost := lostFields(was.SecurityContext, is.SecurityContext); lost != "" {
			t.Fatalf("seed %d: the security context lost %s", seed, lost)
		}
		is.SecurityContext = was.SecurityContext
		if before.Spec.AutomountServiceAccountToken == nil {
			after.Spec.AutomountServiceAccountToken = nil
		}
		if before.Spec.Affinity == nil {
			after.Spec.Affinity = nil
		} else if before.Spec.Affinity.NodeAffinity == nil {
			after.Spec.Affinity.NodeAffinity = nil
		}
		is.VolumeMounts = is.VolumeMounts[:len(was.VolumeMounts)]
		after.Spec.Volumes = after.Spec.Volumes[:len(before.Spec.Volumes)]
		after.Spec.InitContainers = after.Spec.InitContainers[:len(before.Spec.InitContainers)]
		ignoreRename := cmp.FilterPath(func(p cmp.Path) bool { return p.Last().String() == ".ContainerName" }, cmp.Ignore())
		var got corev1.Pod
		must(0, json.Unmarshal(must(json.Marshal(after)), &got))
		if diff := cmp.Diff(before, got, ignoreRename); diff != "" {
			t.Fatalf("seed %d:\n%s", seed, diff)
		}
	}
	if admitted < 300 {
		t.Errorf("only %d pods were admitted, which proves little", admitted)
	}
}

func TestOnlyCreationIsTouched(t *testing.T) {
	pod := []byte(
		`{"metadata": {"labels": {"fn.kpt.dev/evaluator": "true"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}`,
	)
	for _, run := range []step{admission.Admit, validate} {
		if response := review(run, admissionv1.Update, pod); !response.Allowed || response.Patch != nil {
			t.Errorf("got %+v", response)
		}
	}
}

func FuzzAdmission(f *testing.F) {
	f.Add([]byte(`{"metadata": {"labels": {"fn.kpt.dev/evaluator": "true", "app.kubernetes.io/managed-by": "fnrunner"},
		"annotations": {"container.apparmor.security.beta.kubernetes.io/c": "x"}}, "spec": {"affinity": {}, "volumes": [],
		"initContainers": [{"name": "copy-wrapper-server"}], "containers": [{"name": "c", "image": "i", "args": ["a"]}]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		review(admission.Admit, admissionv1.Create, text)
		// The API server sends only what it has decoded and encoded itself.
		var pod corev1.Pod
		if json.Unmarshal(text, &pod) == nil {
			admit(t, must(json.Marshal(pod)))
		}
	})
}
