package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const wrapperImage = "registry.example/wrapper:v1"

// A cluster is the test API server, with the project's own webhook configurations and a running webhook.
type cluster struct {
	client   kubernetes.Interface
	registry testcluster.Registry
	// front is the registry's address, behind a proxy that answers with the status in outage while that is set.
	front   string
	outage  *atomic.Int32
	metrics string
	logFile string
}

func freePort(t *testing.T) string {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer listener.Close()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// createAll creates the cluster-scoped objects of a manifest, until the test ends.
func createAll(t *testing.T, client kubernetes.Interface, name string) {
	api := client.AdmissionregistrationV1().RESTClient()
	for text := range strings.SplitSeq(string(must(os.ReadFile("../manifests/"+name))), "\n---\n") {
		var object metav1.PartialObjectMetadata
		must(0, yaml.Unmarshal([]byte(text), &object))
		resource := strings.Replace(strings.ToLower(object.Kind)+"s", "policys", "policies", 1)
		must(api.Post().Resource(resource).Body(must(yaml.YAMLToJSON([]byte(text)))).DoRaw(t.Context()))
		t.Cleanup(func() { must(api.Delete().Resource(resource).Name(object.Name).DoRaw(context.Background())) })
	}
}

func startCluster(t *testing.T) cluster {
	c := cluster{client: testcluster.Client(t), registry: testcluster.NewRegistry(t), outage: new(atomic.Int32)}
	front := httptest.NewServer(http.HandlerFunc(c.serveRegistry))
	t.Cleanup(front.Close)
	c.front = front.Listener.Addr().String()

	// These two exist already if the test is run again.
	core := c.client.CoreV1()
	_, _ = core.Namespaces().Create(t.Context(), parse[corev1.Namespace]("metadata: {name: fnrunner-system}"), metav1.CreateOptions{})
	services := core.Services(kube.SystemNamespace)
	_, _ = services.Create(t.Context(), parse[corev1.Service]("{metadata: {name: fnrunner-webhook}, spec: {ports: [{port: 443}]}}"),
		metav1.CreateOptions{})
	port := freePort(t)
	testcluster.Expose(t, must(services.Get(t.Context(), objectName, metav1.GetOptions{})).Spec.ClusterIP+":443", "127.0.0.1:"+port)
	createAll(t, c.client, "webhook-configuration.yaml")
	createAll(t, c.client, "policy.yaml")

	t.Setenv("KUBECONFIG", testcluster.Kubeconfig(t, kube.SystemNamespace))
	t.Setenv("POD_NAMESPACE", kube.SystemNamespace)
	t.Setenv("WRAPPER_SERVER_IMAGE", wrapperImage)
	metricsPort := freePort(t)
	c.metrics = "http://127.0.0.1:" + metricsPort
	c.logFile = filepath.Join(t.TempDir(), "log")
	log := must(os.Create(c.logFile))
	t.Cleanup(func() { _ = log.Close() })
	ended := make(chan error)
	go func() {
		ended <- Run(t.Context(), log, []string{
			"--port", port, "--metrics-port", metricsPort, "--shutdown-delay", "0s", "--tag-ttl", "1h",
			"--plain-http", c.front, "--allow-registry-network", "127.0.0.1/32", "--allowed-images", c.front + "/*",
		})
	}()
	t.Cleanup(func() { equal(t, <-ended, nil) })
	testcluster.Await(t, "the webhook to fill a pod in", func() bool {
		pod, err := c.dryRun(t, metav1.NamespaceDefault, evaluator(wrapperImage, "command: [echo]", ""))
		return err == nil && len(templating.Check(pod)) == 0
	})
	return c
}

// serveRegistry asks for a password below /v2/private/, which otherwise holds the same images.
func (c cluster) serveRegistry(w http.ResponseWriter, req *http.Request) {
	if status := int(c.outage.Load()); status != 0 && req.URL.Path != "/v2/" {
		w.Header().Set("Retry-After", "0")
		http.Error(w, "internal secrets", status)
		return
	}
	path, isPrivate := strings.CutPrefix(req.URL.Path, "/v2/private/")
	if _, password, _ := req.BasicAuth(); isPrivate && password != "right" {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	if isPrivate {
		req.URL.Path = "/v2/" + path
	}
	c.registry.Config.Handler.ServeHTTP(w, req)
}

func parse[T any](text string) *T {
	value := new(T)
	return must(value, yaml.UnmarshalStrict([]byte(text), value))
}

// evaluator returns a labelled pod, with more fields for its container and for its spec.
func evaluator(image, container, spec string) *corev1.Pod {
	return parse[corev1.Pod](fmt.Sprintf(
		`{metadata: {name: p, labels: {fn.kpt.dev/evaluator: "true"}}, spec: {containers: [{name: function, image: %q, %s}], %s}}`,
		image, container, spec))
}

func (c cluster) dryRun(t *testing.T, namespace string, pod *corev1.Pod) (*corev1.Pod, error) {
	return c.client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// outcome returns the last word of an admitted pod's argv, which is the function's script, or else the refusal.
func (c cluster) outcome(t *testing.T, namespace string, pod *corev1.Pod) string {
	admitted, err := c.dryRun(t, namespace, pod)
	if err != nil {
		_, refusal, _ := strings.Cut(err.Error(), "denied the request: ")
		return "refused: " + strings.ReplaceAll(refusal, c.front, "REGISTRY")
	}
	_, argv := templating.Argv(admitted)
	return argv[len(argv)-1]
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in %q", part, text)
		}
	}
}

// The subtests share one webhook, since its configurations have fixed names.
func TestWithARealAPIServer(t *testing.T) {
	c := startCluster(t)
	for _, subtest := range []struct {
		name string
		run  func(t *testing.T, namespace string)
	}{
		{name: "a pod created after a push runs the new image", run: c.testPush},
		{name: "a registry's outage", run: c.testOutage},
		{name: "the digest that a node reports", run: c.testStartAudit},
		{name: "a pool's pod", run: c.testPoolsPod},
		{name: "pull secrets", run: c.testPullSecrets},
		{name: "refusals", run: c.testRefusals},
		{name: "a restricted namespace", run: c.testRestricted},
		{name: "the cluster's template", run: c.testClusterTemplate},
		{name: "updates", run: c.testUpdates},
		{name: "applying again", run: c.testReapply},
		{name: "an earlier webhook's sidecar", run: c.testEarlierSidecar},
		{name: "warn, then enforce", run: c.testEnforce},
		{name: "a pod that its creator filled in", run: c.testPrefilledPod},
		{name: "a LimitRange", run: c.testLimitRange},
		{name: "status", run: c.testStatus},
	} {
		t.Run(subtest.name, func(t *testing.T) {
			_, namespace := testcluster.Namespace(t)
			subtest.run(t, namespace)
		})
	}
}

func (c cluster) testPush(t *testing.T, namespace string) {
	for _, tag := range []string{"latest", "v1", "v1.0.0"} {
		for _, policy := range []string{"", "Always", "IfNotPresent", "Never"} {
			script := "pushed for " + tag + " " + policy
			c.registry.Push("moving:"+tag, script)
			equal(t, c.outcome(t, namespace, evaluator(c.front+"/fn/moving:"+tag, "imagePullPolicy: '"+policy+"'", "")), script)
		}
	}
}

// No pod gets a floating tag's digest that the registry has not confirmed, however recently the tag was looked up.
func (c cluster) testOutage(t *testing.T, namespace string) {
	c.registry.Push("known:v1", "known")
	known := c.front + "/fn/known:v1"
	pinned := podspec.Image(must(c.dryRun(t, namespace, evaluator(known, "", ""))))
	c.registry.Push("known:v1", "newer")
	c.registry.Push("known:v1.0.0", "version")
	version := known + ".0.0"
	must(c.dryRun(t, namespace, evaluator(version, "", "")))
	defer c.outage.Store(0)

	for _, status := range []int{http.StatusTeapot, http.StatusServiceUnavailable, http.StatusTooManyRequests} {
		c.outage.Store(int32(status))
		for _, policy := range []string{"", "Always", "IfNotPresent", "Never"} {
			contains(t, c.outcome(t, namespace, evaluator(known, "imagePullPolicy: '"+policy+"'", "")),
				"refused: cannot read the image REGISTRY/fn/known:v1: ", fmt.Sprint("HTTP ", status))
		}
		equal(t, c.outcome(t, namespace, evaluator(pinned, "", "")), "known")
		equal(t, c.outcome(t, namespace, evaluator(version, "", "")), "version")
		contains(t, c.outcome(t, namespace, evaluator(version, "imagePullPolicy: Always", "")), "refused: cannot read the image")
		equal(t, c.outcome(t, namespace, evaluator(known, "command: [own]", "")), "own")
	}

	c.outage.Store(http.StatusTeapot)
	equal(t, c.outcome(t, namespace, evaluator(c.front+"/fn/new:v1", "", "")),
		"refused: cannot read the image REGISTRY/fn/new:v1: REGISTRY answered HTTP 418; "+
			"an image that only the nodes can reach needs an explicit command")
	c.outage.Store(http.StatusNotFound)
	contains(t, c.outcome(t, namespace, evaluator(known, "", "")), "refused: there is no such image")
}

// Only the node knows which image a pod with its own command runs, so the audit line follows the pod's status.
func (c cluster) testStartAudit(t *testing.T, namespace string) {
	pods := c.client.CoreV1().Pods(namespace)
	first := fmt.Sprintf("sha256:%064d", 1)
	second := fmt.Sprintf("sha256:%064d", 2)
	for name, ref := range map[string]string{"tagged": c.front + "/fn/own:v1", "pinned": c.front + "/fn/own@" + first} {
		pod := evaluator(ref, "command: [own]", "")
		pod.Name = name
		pod = must(pods.Create(t.Context(), pod, metav1.CreateOptions{}))
		for i, id := range []string{"", "r.test/own@" + first, "r.test/own@" + first, second} {
			pod.Status.Message = strconv.Itoa(i)
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "function", Image: ref, ImageID: id}}
			pod = must(pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{}))
		}
	}
	var got []string
	for text := range bytes.Lines(must(os.ReadFile(c.logFile))) {
		var line struct{ Step, Namespace, Pod, Digest string }
		must(0, json.Unmarshal(text, &line))
		if line.Step == "start" && line.Namespace == namespace {
			got = append(got, line.Pod+" "+line.Digest)
		}
	}
	equal(t, got, []string{"tagged " + first, "tagged " + second})
}

func (c cluster) testPoolsPod(t *testing.T, namespace string) {
	spec, _, err := podspec.Build(must(image.Parse(c.front+"/fn/pooled:v1.0.0")), podspec.Template{}, podspec.Settings{})
	must(0, err)
	c.registry.Push("pooled:v1.0.0", "first")
	equal(t, c.outcome(t, namespace, spec.Pod(podspec.PodOptions{})), "first")
	c.registry.Push("pooled:v1.0.0", "second")
	equal(t, c.outcome(t, namespace, spec.Pod(podspec.PodOptions{})), "first")
	refreshed := must(c.dryRun(t, namespace, spec.Pod(podspec.PodOptions{Refresh: true})))
	equal(t, templating.Function(refreshed).Args, []string{"--", "sh", "-c", "second"})

	digestRequest := spec.Pod(podspec.PodOptions{})
	admission.RequestDigest(digestRequest, "")
	_, err = c.dryRun(t, namespace, digestRequest)
	answer, _ := apierrors.StatusCause(err, kube.DigestCause)
	equal(t, answer.Message, podspec.Digest(refreshed))
}

func (c cluster) testPullSecrets(t *testing.T, namespace string) {
	c.registry.Push("secret:v1", "private")
	core := c.client.CoreV1()
	for _, password := range []string{"right", "wrong"} {
		config := fmt.Sprintf(`{"auths": {%q: {"username": "user", "password": %q}}}`, c.front, password)
		must(core.Secrets(namespace).Create(t.Context(), &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: password},
			Type:       corev1.SecretTypeDockerConfigJson,
			StringData: map[string]string{corev1.DockerConfigJsonKey: config},
		}, metav1.CreateOptions{}))
	}
	account := parse[corev1.ServiceAccount]("{metadata: {name: puller}, imagePullSecrets: [{name: wrong}, {name: right}]}")
	must(core.ServiceAccounts(namespace).Create(t.Context(), account, metav1.CreateOptions{}))

	const denied = "refused: there is no such image as REGISTRY/private/fn/secret:v1, or it is private (HTTP 401); "
	for spec, want := range map[string]string{
		"imagePullSecrets: [{name: absent}, {name: wrong}, {name: right}]": "private",
		"imagePullSecrets: [{name: wrong}], serviceAccountName: puller":    "private",
		"imagePullSecrets: [{name: wrong}]":                                denied + "none of the pod's pull secrets was accepted",
		"imagePullSecrets: [{name: absent}]":                               denied + `the pull secret "absent": secrets "absent" not found`,
		"": denied + "give the pod a pull secret, and to let the webhook read it, " +
			"run `kubectl fnrunner install --reuse-flags --pull-secrets-from " + namespace + "`, " +
			"keeping any earlier values of that flag, which `kubectl fnrunner version` shows",
	} {
		equal(t, c.outcome(t, namespace, evaluator(c.front+"/private/fn/secret:v1", "", spec)), want)
	}
}

func (c cluster) testRefusals(t *testing.T, namespace string) {
	pod := evaluator(c.front+"/fn/any",
		"command: [sh, -c, /wrapper-server-tools/wrapper-server], volumeMounts: [{name: data, mountPath: /wrapper-server-tools}]",
		"volumes: [{name: data, emptyDir: {}}, {name: wrapper-server-tools, configMap: {name: c}}]")
	equal(t, c.outcome(t, namespace, pod), `refused: the pod breaks the function contract:
  point 2: spec.containers[0].command: "sh" comes before the wrapper, and a function's image need not have a shell; make the command [/wrapper-server-tools/wrapper-server], or leave the wrapper out and it is filled in
  point 3: spec.volumes[1]: the volume wrapper-server-tools is not an emptyDir; rename it; the wrapper needs that name
  point 3: spec.containers[0].volumeMounts[0]: the volume "data" is mounted at /wrapper-server-tools; use another path; the wrapper needs /wrapper-server-tools`)
	contains(t, c.outcome(t, namespace, evaluator("other.example/fn", "command: [fn]", "")), "refused: ", "other.example/fn", "allow")
}

func (c cluster) testRestricted(t *testing.T, namespace string) {
	c.label(t, namespace, "pod-security.kubernetes.io/enforce", "restricted")
	c.registry.Push("any:v1", "cat")
	pod := evaluator(c.front+"/fn/any:v1", "", "initContainers: [{name: s, image: s, restartPolicy: Always}]")
	var sidecar corev1.Container
	testcluster.Await(t, "the API server to see the namespace's label", func() bool {
		admitted, err := c.dryRun(t, namespace, pod)
		if err != nil {
			return false
		}
		sidecar = admitted.Spec.InitContainers[0]
		return sidecar.SecurityContext != nil
	})
	equal(t, sidecar.RestartPolicy, new(corev1.ContainerRestartPolicyAlways))
	equal(t, sidecar.SecurityContext, parse[corev1.SecurityContext](`{allowPrivilegeEscalation: false, capabilities: {drop: [ALL]},
  runAsNonRoot: true, runAsUser: 65534, runAsGroup: 65534, seccompProfile: {type: RuntimeDefault}}`))
}

func (c cluster) testClusterTemplate(t *testing.T, namespace string) {
	configMaps := c.client.CoreV1().ConfigMaps(kube.SystemNamespace)
	template := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: templates.DefaultName},
		Data:       map[string]string{"overlays": "nodeSelector: {'not valid': a}"},
	}
	_, err := configMaps.Create(t.Context(), template, metav1.CreateOptions{})
	contains(t, fmt.Sprint(err), "the cluster's template is broken", `spec.nodeSelector: Invalid value: "not valid"`)

	c.registry.Push("copy:v1", "from the mirror")
	c.setTemplate(t, map[string]string{"rewrites": "public.example=" + c.front + "/fn"})
	testcluster.Await(t, "the rewrite rule to apply", func() bool {
		return c.outcome(t, namespace, evaluator("public.example/copy:v1", "", "")) == "from the mirror"
	})
}

// setTemplate gives the cluster a template until the test ends.
func (c cluster) setTemplate(t *testing.T, data map[string]string) {
	configMaps := c.client.CoreV1().ConfigMaps(kube.SystemNamespace)
	template := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: templates.DefaultName}, Data: data}
	must(configMaps.Create(t.Context(), template, metav1.CreateOptions{}))
	t.Cleanup(func() { must(0, configMaps.Delete(context.Background(), template.Name, metav1.DeleteOptions{})) })
}

func (c cluster) testUpdates(t *testing.T, namespace string) {
	pods := c.client.CoreV1().Pods(namespace)
	must(pods.Create(t.Context(), evaluator(c.front+"/fn/any:v1", "command: [fn]", ""), metav1.CreateOptions{}))
	plain := parse[corev1.Pod]("{metadata: {name: plain}, spec: {containers: [{name: function, image: i}]}}")
	must(pods.Create(t.Context(), plain, metav1.CreateOptions{}))
	patch := func(name, text string, subresources ...string) string {
		options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := pods.Patch(t.Context(), name, types.StrategicMergePatchType, must(yaml.YAMLToJSON([]byte(text))), options,
			subresources...)
		return fmt.Sprint(err)
	}
	const addLabel = `metadata: {labels: {fn.kpt.dev/evaluator: "true"}}`
	const setImage = "spec: {containers: [{name: function, image: other}]}"
	testcluster.Await(t, "the policy to apply", func() bool { return patch("plain", addLabel) != "<nil>" })
	contains(t, patch("plain", addLabel), "cannot be made an evaluator")
	contains(t, patch("plain", addLabel, "status"), "cannot be made an evaluator")
	contains(t, patch("plain", "metadata: {labels: {fn.kpt.dev/image: x}}"), "cannot be made an evaluator")
	contains(t, patch("p", setImage), "function image cannot be changed")
	equal(t, patch("plain", setImage), "<nil>")
	equal(t, patch("p", "metadata: {labels: {other: label, fn.kpt.dev/evaluator: null}}"), "<nil>")
}

func (c cluster) testStatus(t *testing.T, namespace string) {
	get := func(path string) string {
		response, err := http.DefaultClient.Do(must(http.NewRequestWithContext(t.Context(), http.MethodGet, c.metrics+path, nil)))
		must(0, err)
		defer response.Body.Close()
		equal(t, response.StatusCode, http.StatusOK)
		return string(must(io.ReadAll(response.Body)))
	}
	refusals := func() int {
		_, rest, _ := strings.Cut(get("/metrics"), `fnrunner_admissions_total{step="mutate",verdict="refused"} `)
		count, _, _ := strings.Cut(rest, "\n")
		return must(strconv.Atoi("0" + count))
	}
	equal(t, get("/readyz")+get("/healthz"), "")
	before := refusals()
	c.outcome(t, namespace, evaluator("other.example/fn", "", ""))
	equal(t, refusals(), before+1)
	contains(t, get("/metrics"), "\nfnrunner_certificate_expiry_timestamp_seconds 1.", "controller_runtime_webhook_requests_total",
		`fnrunner_refusals_total{reason="ImageNotAllowed"}`)
}

func TestBadSettingsAreAllReported(t *testing.T) {
	t.Setenv("POD_NAMESPACE", "")
	t.Setenv("WRAPPER_SERVER_IMAGE", "Not Valid")
	contains(t, fmt.Sprint(Run(t.Context(), io.Discard, []string{"extra"})),
		`unexpected argument "extra"`, "POD_NAMESPACE is not set", "WRAPPER_SERVER_IMAGE: ")

	var usage strings.Builder
	equal(t, Run(t.Context(), &usage, []string{"--help"}), nil)
	contains(t, usage.String(), "-allowed-images")

	t.Setenv("POD_NAMESPACE", "n")
	t.Setenv("WRAPPER_SERVER_IMAGE", wrapperImage)
	t.Setenv("KUBECONFIG", t.TempDir()+"/absent")
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	contains(t, fmt.Sprint(Run(t.Context(), io.Discard, nil)), "the webhook must run in a pod, or with KUBECONFIG set")
}
