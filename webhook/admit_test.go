package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/plugin"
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

// offline answers with the placeholders that `check` prints.
var offline = &admitter{
	inputs: admission.Inputs{Wrapper: admission.Wrapper{Image: "<wrapper image>"}},
	lookUp: func(context.Context, string, *corev1.Pod) (image.Config, error) {
		return image.Config{Digest: "<digest>", Entrypoint: []string{"<ENTRYPOINT>"}, Cmd: []string{"<CMD>"}}, nil
	},
	log:     slog.New(slog.DiscardHandler),
	metrics: newCounters(),
}

func request(operation admissionv1.Operation, object []byte) ctrladmission.Request {
	var req ctrladmission.Request
	req.Operation = operation
	req.Object.Raw = object
	return req
}

func send(path string, pod []byte) ctrladmission.Response {
	return offline.handler(steps[path])(context.Background(), request(admissionv1.Create, pod))
}

func TestCheckPrintsTheWebhooksPatch(t *testing.T) {
	names := must(filepath.Glob("../internal/pod/admission/testdata/*.before.yaml"))
	if len(names) == 0 {
		t.Fatal("there are no pods to try")
	}
	for _, name := range names {
		t.Run(filepath.Base(name), func(t *testing.T) {
			response := send("/mutate", must(yaml.YAMLToJSON(must(os.ReadFile(name)))))
			var want []string
			if response.Allowed {
				for _, op := range must(jsonpatch.DecodePatch(response.Patch)) {
					want = append(want, describe(op.Kind(), must(op.Path()), op["value"]))
				}
			}

			var out bytes.Buffer
			streams := genericiooptions.IOStreams{In: new(bytes.Buffer), Out: &out, ErrOut: new(bytes.Buffer)}
			status := plugin.Run(t.Context(), streams, []string{"kubectl-fnrunner", "check", "--show-patch", "-f", name})
			_, printed, _ := strings.Cut(out.String(), "The webhook's patch:\n")
			printed, _, _ = strings.Cut(printed, "OK: ")
			var got []string
			for line := range strings.Lines(printed) {
				words := strings.SplitN(strings.TrimSpace(line)+" ", " ", 3)
				got = append(got, describe(words[0], words[1], new(json.RawMessage(words[2]))))
			}
			equal(t, got, want)
			equal(t, status == 0, response.Allowed)
		})
	}
}

// describe writes an operation in one form, however its value was escaped.
func describe(op, path string, value *json.RawMessage) string {
	if value == nil || len(*value) == 0 {
		return op + " " + path
	}
	return op + " " + path + " " + string(must(json.Marshal(value)))
}

func TestOnlyTheCreationOfAnEvaluatorIsTouched(t *testing.T) {
	const spec = `"spec": {"containers": [{"name": "c", "image": "i"}]}`
	evaluator := []byte(`{"metadata": {"labels": {"fn.kpt.dev/evaluator": "true"}}, ` + spec + `}`)
	eviction := request(admissionv1.Create, evaluator)
	eviction.SubResource = "eviction"
	for name, req := range map[string]ctrladmission.Request{
		"an update":     request(admissionv1.Update, evaluator),
		"a subresource": eviction,
		"another pod":   request(admissionv1.Create, []byte(`{`+spec+`}`)),
	} {
		t.Run(name, func(t *testing.T) {
			for _, path := range []string{"/mutate", "/validate"} {
				equal(t, offline.handler(steps[path])(t.Context(), req), ctrladmission.Allowed(""))
			}
		})
	}
	equal(t, send("/validate", evaluator).Allowed, false)
}

func TestAFinalStepGivesOneAuditLine(t *testing.T) {
	pod := []byte(`{"metadata": {"generateName": "p-", "labels": {"fn.kpt.dev/evaluator": "true"},
		"ownerReferences": [{"kind": "Job", "name": "j", "controller": true}]},
		"spec": {"hostPID": true, "newField": 1, "containers": [{"name": "function", "image": "r.example/f"}]}}`)
	var log bytes.Buffer
	audited := *offline
	audited.log = slog.New(slog.NewJSONHandler(&log, nil))
	req := request(admissionv1.Create, pod)
	req.Namespace = "team"
	req.UserInfo.Username = "alice"
	patch := audited.handler(steps["/mutate"])(t.Context(), req).Patch
	req.Object.Raw = must(must(jsonpatch.DecodePatch(patch)).Apply(pod))
	audited.handler(steps["/warn"])(t.Context(), req)
	response := audited.handler(steps["/enforce"])(t.Context(), req)

	const hostPID = "the pod shares its node's processes"
	const unknown = "the field spec.newField is not known to be harmless"
	want := map[string]string{
		"verdict":    "refused",
		"reason":     "NotIsolated",
		"user":       "alice",
		"namespace":  "team",
		"image":      "r.example/f@<digest>",
		"digest":     "<digest>",
		"isolation":  "loosened",
		"loosened":   hostPID,
		"violations": hostPID + "; " + unknown,
	}
	equal(t, response.AuditAnnotations, want)

	var line map[string]any
	must(0, json.Unmarshal(log.Bytes(), &line)) // This fails for a second line.
	delete(line, "time")
	wantLine := map[string]any{
		"level": "INFO", "msg": "admission", "step": "enforce", "pod": "p-", "owner": "Job/j", "dryRun": false,
	}
	for key, value := range want {
		wantLine[key] = value
	}
	wantLine["loosened"] = []any{hostPID}
	wantLine["violations"] = []any{hostPID, unknown}
	wantLine["error"] = "this namespace admits only isolated functions (fnrunner.dev/enforce):\n  " + hostPID + "\n  " + unknown
	equal(t, line, wantLine)
}

func TestAMalformedObjectIsABadRequest(t *testing.T) {
	equal(t, send("/mutate", []byte("[]")).Result.Code, http.StatusBadRequest)
	equal(t, validateTemplate(t.Context(), request(admissionv1.Create, []byte("[]"))).Result.Code, http.StatusBadRequest)
}

func TestARequestEndsBeforeTheAPIServerGivesUp(t *testing.T) {
	for query, want := range map[string]time.Duration{
		"timeout=30s": 28 * time.Second,
		"timeout=2s":  time.Second,
		"timeout=0s":  8 * time.Second,
		"":            8 * time.Second,
	} {
		synctest.Test(t, func(t *testing.T) {
			begun := time.Now()
			<-withDeadline(t.Context(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/?"+query, nil)).Done()
			equal(t, time.Since(begun), want)
		})
	}
}

func TestConnectionsAreClosedDuringShutdown(t *testing.T) {
	ctx, shutDown := context.WithCancel(t.Context())
	handler := closeOnShutdown(ctx, http.NotFoundHandler())
	connection := func() string {
		reply := httptest.NewRecorder()
		handler(reply, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil))
		return reply.Header().Get("Connection")
	}
	equal(t, connection(), "")
	shutDown()
	equal(t, connection(), "close")
}

// FuzzAdmission checks that a patch applies, that its result is valid, and that it needs no second patch.
func FuzzAdmission(f *testing.F) {
	f.Add([]byte(`{"metadata": {"labels": {"fn.kpt.dev/evaluator": "true", "app.kubernetes.io/managed-by": "fnrunner"},
		"annotations": {"container.apparmor.security.beta.kubernetes.io/c": "x"}}, "spec": {"affinity": {}, "volumes": [],
		"initContainers": [{"name": "copy-wrapper-server"}], "containers": [{"name": "c", "image": "i", "args": ["a"]}]}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		send("/mutate", text)
		// The API server sends only what it has decoded and encoded itself.
		var decoded corev1.Pod
		if json.Unmarshal(text, &decoded) != nil {
			return
		}
		pod := must(json.Marshal(decoded))
		response := send("/mutate", pod)
		if !response.Allowed || response.Patch == nil {
			return
		}
		pod = must(must(jsonpatch.DecodePatch(response.Patch)).Apply(pod))
		equal(t, send("/mutate", pod), ctrladmission.Allowed(""))
		equal(t, send("/validate", pod).Allowed, true)
		send("/enforce", pod)
	})
}
