//go:build unix

package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

var emptyList = []byte("kind: ResourceList\n")

// A fixture is a runner that has Porch's RBAC permissions in one namespace of a real API server.
type fixture struct {
	*service
	t        *testing.T
	node     *testcluster.Node
	registry testcluster.Registry
	admin    dynamic.Interface
	// isDown makes the runner's requests to the API server fail. requests counts them.
	isDown   atomic.Bool
	requests atomic.Int32
	// lastCall is the runner's latest log line about a call.
	lastCall atomic.Pointer[callLine]
}

// Write takes one line of the runner's log.
func (f *fixture) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(`"msg":"call"`)) {
		call := new(callLine)
		must(0, json.Unmarshal(line, call))
		f.lastCall.Store(call)
	}
	return len(line), nil
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, node: testcluster.NewNode(t), registry: testcluster.NewRegistry(t)}
	f.admin = dynamic.NewForConfigOrDie(testcluster.Config())
	meta := metav1.ObjectMeta{Name: "runner"}
	rbac := f.node.Client.RbacV1()
	must(rbac.Roles(f.node.Namespace).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{
		APIGroups: []string{"", functionConfigResource.Group},
		Resources: strings.Fields("pods services secrets configmaps podtemplates functionconfigs functionconfigs/status"),
		Verbs:     []string{"*"},
	}}}, metav1.CreateOptions{}))
	must(rbac.RoleBindings(f.node.Namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "runner"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "runner"}},
	}, metav1.CreateOptions{}))
	return f
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// start starts the runner. It does not reload or scan by itself.
func (f *fixture) start(args ...string) {
	config := testcluster.Config()
	config.Impersonate.UserName = "runner"
	authorized := must(newCluster(config, f.node.Namespace))
	testcluster.Await(f.t, "the RoleBinding", func() bool {
		_, err := authorized.core.ListPods(f.t.Context(), f.node.Namespace, "")
		return err == nil
	})
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(req *http.Request) (*http.Response, error) {
			f.requests.Add(1)
			if f.isDown.Load() {
				return nil, errors.New("the link is down")
			}
			return next.RoundTrip(req)
		})
	})
	opts := testOptions(f.t, slices.Concat([]string{
		"--pod-namespace", f.node.Namespace,
		"--default-image-prefix", f.registry.Prefix(),
		"--plain-http", f.registry.Listener.Addr().String(),
		"--reload-interval=1h",
		"--scan-interval=1h",
	}, args)...)
	opts.router = f.node
	log := slog.New(slog.NewJSONHandler(f, nil))
	telemetry := must(newTelemetry(f.t.Context()))
	f.t.Cleanup(telemetry.stop)
	f.service = must(newService(f.t.Context(), opts, must(newCluster(config, f.node.Namespace)), log, telemetry))
	f.t.Cleanup(f.close)
	f.warmUp(f.t.Context())
}

// push pushes a function that passes its input on, and logs a text.
func (f *fixture) push(name, text string) { f.registry.Push(name, "cat; printf %s "+text+" >&2") }

// expect calls a function. It wants either the function's log, or "CODE: part of the error".
func (f *fixture) expect(image, tag, want string) {
	f.t.Helper()
	reply, err := f.EvaluateFunction(f.t.Context(), &request{Image: image, Tag: tag, ResourceList: emptyList})
	if code, text, wantsError := strings.Cut(want, ": "); wantsError {
		if status.Code(err).String() != code || !strings.Contains(status.Convert(err).Message(), text) {
			f.t.Fatalf("%s: got the error %v, want %s", image, err, want)
		}
	} else if err != nil || string(reply.GetLog()) != want {
		f.t.Fatalf("%s: got %q and the error %v, want %q", image, reply.GetLog(), err, want)
	}
}

// apply creates or replaces an object in the namespace.
func (f *fixture) apply(o *unstructured.Unstructured) {
	f.t.Helper()
	resource := o.GroupVersionKind().GroupVersion().WithResource(strings.ToLower(o.GetKind()) + "s")
	client := f.admin.Resource(resource).Namespace(f.node.Namespace)
	must(client.Apply(f.t.Context(), o.GetName(), o, metav1.ApplyOptions{FieldManager: "test", Force: true}))
}

func (f *fixture) setTemplate(template string) {
	f.apply(object(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: template}, data: {template: %q}}", template)))
}

// logging returns a template whose command logs a text.
func logging(text string) string {
	return "spec: {containers: [{name: function, command: [sh, -c, 'cat; printf " + text + " >&2']}]}"
}

func (f *fixture) file(name, text string) string {
	path := filepath.Join(f.t.TempDir(), name)
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestTheFirstCallAfterTheTTLRunsTheNewImage(t *testing.T) {
	f := newFixture(t)
	f.push("warmed:dev", "1")
	f.start("--tag-ttl=1ns", "--pod-cache-config", f.file("pods.yaml", "warmed:dev: 1h"))
	if pods := f.node.List(); len(pods) != 1 {
		t.Fatalf("the warm-up made %d pods", len(pods))
	}
	for _, edition := range []string{"2", "3", "2"} {
		for _, name := range []string{"warmed:dev", "cold:latest"} {
			f.push(name, edition)
			f.expect(strings.TrimSuffix(name, ":latest"), "", edition)
		}
	}

	f.registry.Close()
	f.expect("cold", "", "Unknown: only for a digest or a full version, or within --tag-ttl")
	f.expect("other", "", "Unknown: set --registry-mirror")
}

func TestNoOldImageAnswersWhileTheRegistryFails(t *testing.T) {
	for name, fail := range map[string]http.HandlerFunc{
		"503":       func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"429":       func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTooManyRequests) },
		"no answer": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var isFailing atomic.Bool
			serve := f.registry.Config.Handler
			f.registry.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if isFailing.Load() {
					fail(w, r)
				} else {
					serve.ServeHTTP(w, r)
				}
			})
			f.start("--tag-ttl=1ns")
			f.push("fn:dev", "old")
			f.expect("fn:dev", "", "old")
			pinned := "fn@" + f.lastCall.Load().Digest
			f.expect(pinned, "", "old")
			f.push("fn:dev", "new")
			isFailing.Store(true)
			f.expect(pinned, "", "old")
			ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
			defer cancel()
			if reply, err := f.EvaluateFunction(ctx, &request{Image: "fn:dev", ResourceList: emptyList}); err == nil {
				t.Errorf("got the answer %q", reply.GetLog())
			}
		})
	}
}

func TestAFullVersionOutlastsARegistryOutage(t *testing.T) {
	f := newFixture(t)
	f.start("--tag-ttl=1ns")
	f.push("fn:v1.0.0", "only")
	f.expect("fn:v1.0.0", "", "only")
	f.registry.Close()
	f.expect("fn:v1.0.0", "", "only")
}

func TestAnOutageDoesNotTurnARangeToAnOlderBinary(t *testing.T) {
	f := newFixture(t)
	f.start("--tag-ttl=1ns", "--config", f.file("config.yaml", "functions: [{function: /bin/cat, images: ['fn:v1.0.0']}]"))
	f.push("fn:v1.1.0", "pod")
	f.expect("fn", "^1", "pod")
	f.registry.Close()
	time.Sleep(minTagListAge)
	f.expect("fn", "^1", "Unknown: only for a digest or a full version, or within --tag-ttl")
}

func TestATagIsNotCheckedWithinTheTTL(t *testing.T) {
	f := newFixture(t)
	f.start("--tag-ttl=1h")
	f.push("fn:v1.0.0", "1")
	f.push("fn:dev", "1")
	f.expect("fn:dev", "", "1")
	f.expect("fn", "^1", "1")
	f.push("fn:v1.1.0", "2")
	f.push("fn:dev", "2")
	before := f.requests.Load()
	f.expect("fn:dev", "", "1")
	f.expect("fn", "^1", "1")
	if made := f.requests.Load() - before; made > 0 {
		t.Errorf("two warm calls made %d requests to the API server", made)
	}
}

func TestAFloatingTagIsPinnedWhenTheTemplateGivesTheArgv(t *testing.T) {
	f := newFixture(t)
	f.setTemplate(logging("$POD"))
	f.start("--tag-ttl=1ns", "--function-pod-template=template")
	var images []string
	for _, edition := range []string{"1", "1", "2"} {
		f.push("fn:dev", edition)
		reply := must(f.EvaluateFunction(t.Context(), &request{Image: "fn:dev", ResourceList: emptyList}))
		pod := must(f.node.Pods().Get(t.Context(), string(reply.GetLog()), metav1.GetOptions{}))
		images = append(images, pod.Spec.Containers[0].Image)
	}
	if !strings.Contains(images[0], "fn:dev@sha256:") || images[0] != images[1] || images[1] == images[2] {
		t.Errorf("the calls ran in %q", images)
	}
	f.expect("absent:dev", "", "Unknown: there is no such image")
}

func TestWarmCallsOutlastAnAPIServerOutage(t *testing.T) {
	f := newFixture(t)
	f.apply(object(`{apiVersion: v1, kind: Secret, metadata: {name: pull}, type: kubernetes.io/dockerconfigjson,
		stringData: {.dockerconfigjson: '{"auths": {}}'}}`))
	f.setTemplate("spec: {imagePullSecrets: [{name: pull}]}")
	f.push("fn:dev", "floating")
	f.push("fn:v1.0.0", "fixed")
	f.start("--tag-ttl=1ns", "--function-pod-template=template", "--max-parallel-pods-per-function=3",
		"--allowed-images", f.registry.Prefix()+"/*")
	calls := func() {
		t.Helper()
		f.expect("fn:dev", "", "floating")
		f.expect("fn", "^1", "fixed")
		f.expect("r.test/fn:v1", "", "PermissionDenied: --allowed-images")
	}
	calls()
	f.registry.Push("slow:v1.0.0", "cat; sleep 0.1")
	f.expect("slow:v1.0.0", "", "")
	before := f.current.Load()
	f.isDown.Store(true)
	impatient, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	f.reload(impatient)
	f.scan(impatient)
	calls()
	// A queue makes the pool try to add pods, which must not fail the calls in it.
	var burst sync.WaitGroup
	for range 12 {
		burst.Go(func() {
			if _, err := f.EvaluateFunction(t.Context(), &request{Image: "slow:v1.0.0", ResourceList: emptyList}); err != nil {
				t.Errorf("in a burst, got %v", err)
			}
		})
	}
	burst.Wait()
	f.isDown.Store(false)
	f.reload(t.Context())
	if f.current.Load() != before {
		t.Error("the outage changed the config")
	}
}

func TestOnlyAGoodTemplateIsUsed(t *testing.T) {
	f := newFixture(t)
	f.start("--function-pod-template=template")
	f.expect("fn:v1.0.0", "", "Unknown: the pod template: ")
	for _, step := range []struct{ template, want string }{
		{template: "[broken", want: "Unknown: key template: line 1"},
		{template: logging("first"), want: "first"},
		{template: logging("second"), want: "second"},
		{template: "[broken", want: "second"},
	} {
		f.setTemplate(step.template)
		f.reload(t.Context())
		f.expect("fn:v1.0.0", "", step.want)
	}
}

var installCRD sync.Once

func (f *fixture) functionConfigs() dynamic.ResourceInterface {
	installCRD.Do(func() {
		crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
		must(f.admin.Resource(crds).Create(f.t.Context(), object(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: functionconfigs.config.porch.kpt.dev}
spec:
  group: config.porch.kpt.dev
  scope: Namespaced
  names: {kind: FunctionConfig, plural: functionconfigs}
  versions:
  - {name: v1alpha1, served: true, storage: true, subresources: {status: {}},
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`), metav1.CreateOptions{}))
	})
	client := f.admin.Resource(functionConfigResource).Namespace(f.node.Namespace)
	testcluster.Await(f.t, "the CRD", func() bool {
		_, err := client.List(f.t.Context(), metav1.ListOptions{})
		return err == nil
	})
	return client
}

func TestFunctionConfigs(t *testing.T) {
	f := newFixture(t)
	client := f.functionConfigs()
	f.push("fn:v1.0.0", "pod")
	f.push("fn:v2.0.0", "pod")
	f.apply(functionConfigObject("{image: fn, podExecutor: {tags: 7}}"))
	f.start()
	f.expect("fn:v1.0.0", "", "Unknown: the FunctionConfigs: fn: ")

	config := functionConfigObject(`{image: fn, binaryExecutor: {tags: [v2.0.0], path: /bin/cat},
		podExecutor: {templateOverrides: {securityContext: {fsGroup: 2000}, initContainer: {resources: {requests: {cpu: 5m}}}}}}`)
	config.SetFinalizers([]string{"example.test/other", porchFinalizer})
	f.apply(config)
	f.reload(t.Context())
	f.expect("fn:v1.0.0", "", "pod")
	f.expect("fn:v2.0.0", "", "")
	pod := f.node.List()[0].Spec
	seen := must(client.Get(t.Context(), "fn", metav1.GetOptions{}))
	got := fmt.Sprint(*pod.SecurityContext.FSGroup, *pod.SecurityContext.RunAsUser, pod.InitContainers[0].Resources.Requests.Cpu(),
		pod.InitContainers[0].Resources.Limits.Memory(), seen.GetFinalizers(), seen.Object["status"])
	if want := "2000 65534 5m 2Gi [example.test/other] map[functionRunnerObservedGeneration:2]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	// The other finalizer keeps the object, which must no longer count.
	must(0, client.Delete(t.Context(), "fn", metav1.DeleteOptions{}))
	f.reload(t.Context())
	f.expect("fn:v2.0.0", "", "pod")
}

func TestALostPermissionKeepsTheFunctionConfigs(t *testing.T) {
	f := newFixture(t)
	f.functionConfigs()
	f.apply(functionConfigObject("{image: fn, binaryExecutor: {tags: [v1], path: /bin/cat}}"))
	f.start("--disable-runtimes=pod")
	must(0, f.node.Client.RbacV1().Roles(f.node.Namespace).Delete(t.Context(), "runner", metav1.DeleteOptions{}))
	testcluster.Await(t, "the loss of the Role", func() bool {
		_, err := f.readFunctionConfigs(t.Context())
		return apierrors.IsForbidden(err)
	})
	f.reload(t.Context())
	f.expect("fn:v1", "", "")
}

func TestScanRemovesOnlyWhatPorchsRunnerLeft(t *testing.T) {
	f := newFixture(t)
	const pod = `{apiVersion: v1, kind: Pod, spec: {nodeName: away, containers: [{name: c, image: i}]},
		metadata: {name: %s, labels: {fn.kpt.dev/image: id}, %s}}`
	const service = `{apiVersion: v1, kind: Service, metadata: {name: %s},
		spec: {selector: {fn.kpt.dev/image: id}, ports: [{port: 1}]}}`
	const versioned = "annotations: {fn.kpt.dev/template-version: '1'}"
	f.apply(object(fmt.Sprintf(pod, "porchs", versioned)))
	f.apply(object(fmt.Sprintf(pod, "a-users", "")))
	f.apply(object(fmt.Sprintf(pod, "owned", versioned+", ownerReferences: [{apiVersion: v1, kind: Pod, name: o, uid: o}]")))
	f.apply(object(fmt.Sprintf(service, "id")))
	f.apply(object(fmt.Sprintf(service, "another")))
	f.start()
	left := func() []string {
		var names []string
		for _, pod := range f.node.List() {
			if pod.DeletionTimestamp == nil {
				names = append(names, pod.Name)
			}
		}
		for _, service := range must(f.node.Client.CoreV1().Services(f.node.Namespace).List(t.Context(), metav1.ListOptions{})).Items {
			names = append(names, service.Name)
		}
		return names
	}
	for _, step := range []struct {
		started time.Duration
		want    []string
	}{
		{started: -time.Hour, want: []string{"a-users", "owned", "porchs", "another", "id"}},
		{started: time.Hour, want: []string{"a-users", "owned", "another"}},
	} {
		f.started = time.Now().Add(step.started)
		f.scan(t.Context())
		if diff := cmp.Diff(step.want, left()); diff != "" {
			t.Errorf("with a start %s from now (-want +got):\n%s", step.started, diff)
		}
	}
}

func TestThePullSecretFollowsTheDockerConfig(t *testing.T) {
	f := newFixture(t)
	file := f.file("config.json", "not yet")
	f.start("--enable-private-registries", "--registry-auth-secret-path", file)
	secrets := f.node.Client.CoreV1().Secrets(f.node.Namespace)
	if _, err := secrets.Get(t.Context(), "auth-secret", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("for a broken Docker config, got %v", err)
	}
	for _, text := range []string{`{"auths": {}}`, `{"auths": {"r.test": {}}}`} {
		must(0, os.WriteFile(file, []byte(text), 0o600))
		f.reload(t.Context())
		secret := must(secrets.Get(t.Context(), "auth-secret", metav1.GetOptions{}))
		if got := string(secret.Data[corev1.DockerConfigJsonKey]); got != text {
			t.Errorf("got %s, want %s", got, text)
		}
	}
}

func TestOutputWithNoDataFails(t *testing.T) {
	f := newFixture(t)
	config := "functions: [{function: /bin/sh, images: ['shell:v1']}]"
	f.start("--config", f.file("config.yaml", config))
	f.registry.Push("shell:v2", "sh")
	for _, image := range []string{"shell:v1", "shell:v2"} {
		for _, output := range []string{"", "null", "---", "# a comment", "~", "{}"} {
			_, err := f.EvaluateFunction(t.Context(), &request{Image: image, ResourceList: []byte("echo '" + output + "'")})
			if err == nil || !strings.Contains(err.Error(), "failed to parse the output") {
				t.Errorf("%s, which prints %q: got %v", image, output, err)
			}
		}
	}
}

func TestMetrics(t *testing.T) {
	f := newFixture(t)
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	must(0, listener.Close())
	host, port, _ := net.SplitHostPort(listener.Addr().String())
	t.Setenv("OTEL_METRICS_EXPORTER", "prometheus")
	t.Setenv("OTEL_EXPORTER_PROMETHEUS_HOST", host)
	t.Setenv("OTEL_EXPORTER_PROMETHEUS_PORT", port)
	f.start()
	f.push("fn:v1.0.0", "1")
	f.registry.Push("failing:v1.0.0", "exit 3")
	f.expect("fn:v1.0.0", "", "1")
	f.expect("fn:v1.0.0", "", "1")
	f.expect("failing:v1.0.0", "", "Internal: exit code 3")
	f.expect("fnrunner.internal/python", "", "PermissionDenied: --allow-scripts")

	scrape := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+listener.Addr().String(), nil))
	resp, err := http.DefaultClient.Do(scrape)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	got := slices.DeleteFunc(strings.Split(string(must(io.ReadAll(resp.Body))), "\n"), func(line string) bool {
		return !strings.HasPrefix(line, "fnrunner_") || strings.HasPrefix(line, "fnrunner_call_duration")
	})
	want := []string{
		`fnrunner_calls_total{code="Internal",evaluator="pod"} 1`,
		`fnrunner_calls_total{code="OK",evaluator="pod"} 2`,
		`fnrunner_calls_total{code="PermissionDenied",evaluator="script"} 1`,
		"fnrunner_cold_starts_total 2",
		`fnrunner_image_calls_total{code="Internal",image="` + f.registry.Prefix() + `/failing:v1.0.0"} 1`,
		`fnrunner_image_calls_total{code="OK",image="` + f.registry.Prefix() + `/fn:v1.0.0"} 2`,
		`fnrunner_image_calls_total{code="PermissionDenied",image="fnrunner.internal/python"} 1`,
		"fnrunner_pods 2",
		"fnrunner_queue_length 0",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheLogHasTheDigestThatRan(t *testing.T) {
	f := newFixture(t)
	f.push("fn:v1.2.0", "1")
	f.start("--config", f.file("config.yaml", "functions: [{function: /bin/cat, images: ['cat:v1']}]"))
	f.expect("fn:v1.2.0", "", "1")
	_, digest, _ := strings.Cut(f.node.List()[0].Spec.Containers[0].Image, "@")
	prefix := f.registry.Prefix() + "/"
	for name, c := range map[string]struct {
		image, tag string
		want       callLine
	}{
		"a tag":    {image: "fn:v1.2.0", want: callLine{Image: prefix + "fn:v1.2.0", Digest: digest, Evaluator: "pod"}},
		"a range":  {image: "fn", tag: "^1", want: callLine{Image: prefix + "fn:v1.2.0", Digest: digest, Evaluator: "pod"}},
		"a digest": {image: "fn@" + digest, want: callLine{Image: prefix + "fn@" + digest, Digest: digest, Evaluator: "pod"}},
		"a binary": {image: "cat:v1", want: callLine{Image: prefix + "cat:v1", Evaluator: "exec"}},
	} {
		t.Run(name, func(t *testing.T) {
			must(f.EvaluateFunction(t.Context(), &request{Image: c.image, Tag: c.tag, ResourceList: emptyList}))
			c.want.Level = "INFO"
			c.want.Code = "OK"
			if diff := cmp.Diff(&c.want, f.lastCall.Load()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestMaxParallelExecutionsCapsTheCallsThatRunAtOnce(t *testing.T) {
	f := newFixture(t)
	f.functionConfigs()
	// Each call logs how many calls were running when it began.
	f.registry.Push("fn:v1.0.0", `cat; mkdir -p running; : >running/$$; ls running | wc -l >&2; sleep 0.2; rm running/$$`)
	f.setTemplate("spec: {containers: [{name: function, env: [{name: FNRUNNER_CONCURRENCY, value: '4'}]}]}")
	var replicas []*service
	for range 2 {
		f.start("--function-pod-template=template", "--max-waitlist-length=1")
		replicas = append(replicas, f.service)
	}
	for _, limit := range []int{2, 1} {
		f.apply(functionConfigObject(fmt.Sprintf("{image: fn, podExecutor: {maxParallelExecutions: %d}}", limit)))
		for _, replica := range replicas {
			replica.reload(t.Context())
		}
		var calls sync.WaitGroup
		for i := range 8 {
			calls.Go(func() {
				reply, err := replicas[i%2].EvaluateFunction(t.Context(), &request{Image: "fn:v1.0.0", ResourceList: emptyList})
				var running int
				if _, scanErr := fmt.Sscan(string(reply.GetLog()), &running); err != nil || scanErr != nil || running > limit {
					t.Errorf("with a limit of %d, got %q and the error %v", limit, reply.GetLog(), err)
				}
			})
		}
		calls.Wait()
	}
}
