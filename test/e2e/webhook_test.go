package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

const system = "--namespace=fnrunner-system"

func evaluatorOf(image, more string) string {
	return podWith(evaluatorLabel, "{containers: [{name: function, image: '"+image+"'}], "+more+"}")
}

func (u *user) tryAdmit(manifest string) result {
	return u.piping(manifest).tryKubectl("create", "-f", "-", "--dry-run=server", "-o", "yaml")
}

// addSidecar is a mesh in small: a proxy from port 15006 to the wrapper's.
func addSidecar(pod *corev1.Pod) string {
	if len(pod.Spec.Containers) > 1 {
		return "[]"
	}
	return `[{"op": "add", "path": "/spec/containers/0", "value": {"name": "proxy", "image": "` + probeImage + `", "args": ["relay", ":15006", "127.0.0.1:9446"]}}]`
}

// startInjector patches the namespace's new pods, after fnrunner's webhook has.
func (u *user) startInjector(patch func(*corev1.Pod) string) {
	u.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		if json.NewDecoder(r.Body).Decode(&review) == nil && json.Unmarshal(review.Request.Object.Raw, &pod) == nil {
			review.Response = &admissionv1.AdmissionResponse{
				UID:       review.Request.UID,
				Allowed:   true,
				Warnings:  []string{"injected"},
				PatchType: new(admissionv1.PatchTypeJSONPatch),
				Patch:     []byte(patch(&pod)),
			}
			_ = json.NewEncoder(w).Encode(review)
		}
	}))
	u.newCertificate("injector")
	cert, err := tls.LoadX509KeyPair(filepath.Join(u.dir, "injector.crt"), filepath.Join(u.dir, "injector.key"))
	u.must(err)
	server.Listener = u.listen()
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	u.Cleanup(server.Close)
	u.apply(
		fmt.Sprintf(
			`{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: z-%s}, webhooks: [{
  name: injector.example.com, clientConfig: {url: %q, caBundle: %s}, admissionReviewVersions: [v1], sideEffects: None, reinvocationPolicy: IfNeeded,
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}, rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}]}`,
			u.ns,
			server.URL,
			base64.StdEncoding.EncodeToString([]byte(u.read("injector.crt"))),
		),
	)
	u.await("the injector", func() bool {
		return strings.Contains(u.tryAdmit(podWith("a=b", "{containers: [{name: c, image: c}]}")).stderr, "injected")
	})
}

func TestOtherWebhooks(t *testing.T) {
	u := parallelUser(t)
	want := u.admitted(evaluatorOf(probeImage, "")).Spec
	u.startInjector(func(pod *corev1.Pod) string {
		switch pod.Spec.Hostname {
		case "break":
			return `[{"op": "add", "path": "/spec/containers/0/command", "value": ["/agent", "/wrapper-server-tools/wrapper-server"]}]`
		case "late": // in its second turn, after fnrunner's last
			return map[bool]string{false: `[{"op": "add", "path": "/spec/subdomain", "value": "x"}, {"op": "remove", "path": "/spec/initContainers"}]`,
				true: `[{"op": "remove", "path": "/spec/initContainers"}]`}[pod.Spec.Subdomain != ""]
		}
		return addSidecar(pod)
	})
	got := u.admitted(evaluatorOf(probeImage, "")).Spec
	equal(u, got.Containers[0].Name, "proxy")
	equal(u, []int{len(got.Containers), len(got.InitContainers), len(got.Volumes)}, []int{2, 1, len(want.Volumes)})
	equal(u, [][]string{got.Containers[1].Command, got.Containers[1].Args},
		[][]string{want.Containers[0].Command, want.Containers[0].Args})
	u.tryAdmit(evaluatorOf(probeImage, "hostname: break")).fails("point 2", `"/agent" comes before the wrapper`)
	u.tryAdmit(evaluatorOf(probeImage, "hostname: late")).fails("another webhook changed the pod", "point 3")
}

func TestPlatforms(t *testing.T) {
	u := parallelUser(t)
	platform := func(os, architecture, entrypoint string) v1.Image {
		config, err := probeBase.ConfigFile()
		u.must(err)
		config = config.DeepCopy()
		config.OS = os
		config.Architecture = architecture
		config.Config.Entrypoint = []string{entrypoint}
		image, err := mutate.ConfigFile(probeBase, config)
		u.must(err)
		return image
	}
	publish := func(name string, images ...v1.Image) (ref, pinned string) {
		index, err := bundle.Index(images...)
		u.must(err)
		digest, err := index.Digest()
		u.must(err)
		ref = registry + "/" + u.ns + "/" + name + ":v1"
		u.must(push(ref, index))
		return ref, ref + "@" + digest.String()
	}
	ref, pinned := publish("multi", platform("unknown", "unknown", "attestation"), platform("windows", "amd64", "c:"),
		platform("linux", "s390x", "/probe"), platform("linux", runtime.GOARCH, "/probe"))
	u.fn("eval", "pkg", "-i", ref).ok()
	equal(u, u.onlyPod().Spec.Containers[0].Image, pinned)

	ref, _ = publish("differs", platform("linux", "amd64", "/a"), platform("linux", "arm64", "/b"))
	u.tryAdmit(evaluatorOf(ref, "")).fails("linux/amd64", "linux/arm64", "differ in ENTRYPOINT")
	equal(u, u.admitted(evaluatorOf(ref, "nodeSelector: {kubernetes.io/arch: arm64}")).Spec.Containers[0].Args,
		[]string{"--", "/b"})

	foreign := map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	ref, _ = publish("foreign", platform("linux", foreign, "/only"))
	equal(u, u.admitted(evaluatorOf(ref, "")).Spec.Containers[0].Args, []string{"--", "/only"})
	u.write("zones.yaml",
		"affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: "+
			"[{key: zone, operator: DoesNotExist}]}]}}}")
	u.fn("eval", "pkg", "-i", ref, "--pod-ready-timeout", "5s").fails("the pod needs a node for " + foreign)
	u.fn("create", ref, "--dry-run=server", "--pod-annotation", "fnrunner.dev/any-architecture=true", "-o", "yaml").
		ok().lacks("affinity")
	u.fn("create", probeImage, "--pod-spec", "zones.yaml", "--dry-run=server", "-o", "jsonpath={..matchExpressions}").
		ok(`"DoesNotExist"},{"key":"kubernetes.io/arch","operator":"In","values":["` + runtime.GOARCH + `"]}`)
}

func TestAdmissionSurvivesRestartAndRenewal(t *testing.T) {
	u := newUser(t)
	admissions := u.admissionLoad()
	replicas := func() []string {
		return strings.Fields(
			u.kubectl("get", "pods", system, "-l", "app.kubernetes.io/name=fnrunner-webhook", "-o", "jsonpath={.items[*].status.podIP}"),
		)
	}
	// A certificate with an hour to live is due for renewal.
	u.newCertificate("old", "fnrunner-webhook.fnrunner-system.svc")
	renew := func() {
		u.piping(u.kubectl("create", "secret", "tls", "fnrunner-webhook", system, "--cert", "old.crt", "--key", "old.key",
			"--dry-run=client", "-o", "yaml")).
			kubectl("replace", system, "-f", "-")
	}
	served := func(ip string) string {
		conn, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}).DialContext(t.Context(), "tcp", ip+":10250")
		u.must(err)
		defer conn.Close()
		return conn.(*tls.Conn).ConnectionState().PeerCertificates[0].SerialNumber.String()
	}
	before := replicas()
	first := served(before[0])
	renew()
	u.await("both replicas to serve one new certificate",
		func() bool { return served(before[0]) != first && served(before[0]) == served(before[1]) })
	renew()
	u.kubectl("rollout", "restart", "deployment/fnrunner-webhook", system)
	u.kubectl("rollout", "status", "deployment/fnrunner-webhook", system)
	u.await("the old replicas to go", func() bool { return len(replicas()) == 2 })
	admissions.awaitMore(max(50, 500-admissions.done.Load()))
	admissions.stop()
	t.Logf("%d admissions, %d failed", admissions.done.Load(), admissions.failed.Load())
	contains(u, u.fetch("http://"+replicas()[0]+":9464/metrics"), "fnrunner_certificate_expiry_timestamp_seconds",
		"controller_runtime_webhook_requests_total")
}

func TestWebhookHasLeastRights(t *testing.T) {
	u := parallelUser(t)
	can := func(right string) string {
		question := []string{"auth", "can-i", "--as", "system:serviceaccount:fnrunner-system:fnrunner-webhook"}
		return u.tryKubectl(append(question, strings.Fields(right)...)...).stdout
	}
	for _, right := range []string{"list secrets -A", "get secrets", "get secrets/other " + system, "create pods",
		"update mutatingwebhookconfigurations/other"} {
		equal(u, can(right), "no\n")
	}
	equal(u, can("get secrets/fnrunner-webhook "+system), "yes\n")
}

func TestTheWebhooksServiceHasItsMetrics(t *testing.T) {
	const metrics = "/api/v1/namespaces/fnrunner-system/services/fnrunner-webhook:metrics/proxy/metrics"
	u := parallelUser(t)
	contains(u, u.kubectl("get", "--raw", metrics), "# TYPE fnrunner_")
}

func TestInstallOptions(t *testing.T) {
	u := newUser(t)
	other := newUser(t)
	private := u.startPrivateRegistry()
	u.newCertificate("own", "fnrunner-webhook.fnrunner-system.svc")
	u.kubectl("create", "secret", "generic", "own-tls", system, "--from-file", "tls.crt=own.crt,tls.key=own.key,ca.crt=own.crt")
	var proxied atomic.Bool
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxied.Store(proxied.Load() || r.Host == "proxied.test:443")
		w.WriteHeader(http.StatusBadGateway)
	}))
	proxy.Listener = u.listen()
	proxy.Start()
	defer proxy.Close()
	u.write("patch.yaml",
		"{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-webhook, namespace: fnrunner-system, labels: {team: ours}}}")
	defer func() {
		u.reinstall("--with-runner=false")
		u.kubectl("delete", "secret", "own-tls", system)
		u.tryKubectl("get", "rolebindings,deployments,configmaps", "-A", "-l", "app.kubernetes.io/part-of=fnrunner").
			ok().
			lacks("pull-secrets").
			lacks("fnrunner-server").
			lacks("registry-ca")
	}()
	u.reinstall("--with-runner", "--pull-secrets-from", u.ns, "--registry-ca-file", private.caFile, "--webhook-tls-secret",
		"own-tls", "--patch", "patch.yaml", "--allowed-images",
		private.host+"/*,"+registry+"/test/probe,"+catalog+"/*,proxied.test/*", "--host-network", "--webhook-port", "9443",
		"--env", "HTTPS_PROXY="+proxy.URL, "--env", "NO_PROXY="+node)
	// An upgrade needs neither the flags nor their files, and changes nothing.
	installed := func() string {
		return u.kubectl("get", "deployments,configmaps", system, "-o", "jsonpath={.items[*].spec}{.items[*].data}")
	}
	before := installed()
	other.fn("install", "--reuse-flags").ok("is installed")
	equal(u, installed(), before)
	u.fn("version").ok("--host-network=true", "--patch=patch.yaml", "--registry="+registry)
	u.tryKubectl("get", "deployments", system, "-l", "team=ours").ok("fnrunner-webhook")
	u.fn("doctor").ok().lacks("FAIL")
	u.tryAdmit(evaluatorOf(busyboxImage, "")).fails("--allowed-images")
	u.fn("eval", "pkg", "-i", busyboxImage, "--entrypoint", "cat").fails("--allowed-images")
	u.fn("create", "public.test/probe:v1.0.0", "--image-rewrite", "public.test="+registry+"/test", "--dry-run=server").ok()
	u.setClusterTemplate("rewrites=public.test=" + registry + "/test\n" + catalog + "/evil=" + registry + "/test/busybox")
	u.tryAdmit(evaluatorOf("public.test/probe:v1.0.0", "")).ok()
	u.tryAdmit(evaluatorOf(catalog+"/evil:v1.0.0", "")).fails("--allowed-images")
	u.await("the runner to read the rule", func() bool {
		runner := u.with("FNRUNNER_RUNNER=fnrunner-server.fnrunner-system.svc:9445")
		return runner.fn("eval", "pkg", "-i", "public.test/probe:v1.0.0").status == 0
	})
	u.kubectl("delete", "configmap", "kpt-function-eval-pod-template", system)
	u.tryAdmit(evaluatorOf("proxied.test/fn", "")).fails("cannot read the image")
	equal(u, proxied.Load(), true)

	u.createPullSecret("wrong", private, "guess")
	u.createPullSecret("right", private, registryPassword)
	u.tryAdmit(evaluatorOf(private.image, "imagePullSecrets: [{name: absent}, {name: wrong}, {name: right}]")).ok("- /probe")
	u.tryAdmit(evaluatorOf(private.image, "imagePullSecrets: [{name: wrong}]")).
		fails("none of the pod's pull secrets was accepted")
	u.tryAdmit(evaluatorOf(private.image, "")).fails("HTTP 401", "give the pod a pull secret")
	u.kubectl("patch", "serviceaccount", "default", "-p", `{"imagePullSecrets": [{"name": "right"}]}`)
	u.tryAdmit(evaluatorOf(private.image, "imagePullSecrets: [{name: wrong}]")).ok("- /probe")
	u.await("the account's secret to be copied", func() bool { return u.tryAdmit(evaluatorOf(private.image, "")).status == 0 })
	u.fn("eval", "pkg", "-i", private.image).ok()

	// Here the webhook may not read the secret, so only the node has it, and the caller.
	other.createPullSecret("right", private, registryPassword)
	eval := []string{"eval", "pkg", "-i", private.image, "--image-pull-secret", "right", "--registry-ca-file", private.caFile}
	other.with("DOCKER_CONFIG="+other.dir).
		fn(eval...).
		fails("install --reuse-flags --pull-secrets-from "+other.ns, "your own Docker credentials")
	other.write("config.json",
		fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, private.host, registryUser, registryPassword))
	other.with("DOCKER_CONFIG=" + other.dir).fn(eval...).ok()

	viaRunner := u.with("FNRUNNER_RUNNER=fnrunner-server.fnrunner-system.svc:9445", "KUBECONFIG=absent")
	equal(u, u.kubectl("get", "deployment", "fnrunner-server", system, "-o", "jsonpath={.status.availableReplicas}"), "2")
	equal(u, viaRunner.probe("--", "id=").said("id"), "65534 65534")
	viaRunner.probe("--", "result=too red", "say=why", "exit=3").fails("[error]: too red", "say=why", "Exit code: 3")
	u.write("pkg/Kptfile", kptfile("mutators: [{image: set-namespace, tag: '~0.4', configMap: {namespace: new}}]"))
	viaRunner.fn("render", "pkg").ok()
	equal(u, u.read("pkg/cm.yaml"), strings.Replace(configMap, "old", "new", 1))
}

func TestFirewallIsNamed(t *testing.T) {
	u := newUser(t)
	rule := []string{"OUTPUT", "-p", "tcp", "-d", "10.244.0.0/16", "--dport", "10250", "-j", "DROP"}
	u.run(append([]string{"iptables", "-I"}, rule...)...).ok()
	doctor := u.start(plugin, "doctor")
	install := u.start(plugin, "install", "--registry", registry)
	results := []result{doctor.wait(), install.wait()}
	u.run(append([]string{"iptables", "-D"}, rule...)...).ok()
	u.await("admission to recover", func() bool { return u.tryAdmit(evaluatorOf(probeImage, "")).status == 0 })
	for _, r := range results {
		r.fails("a firewall may be blocking", "--host-network")
	}
}
