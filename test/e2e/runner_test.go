package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
)

func (u *user) uids() []string {
	return sortedWords(u.kubectl("get", "pods", "-o", "jsonpath={.items[*].metadata.uid}"))
}

func TestRunnerSpeaksForPorch(t *testing.T) {
	r := newRunner(parallelUser(t)).deploy(deployment{})
	reflection, err := grpc_reflection_v1.NewServerReflectionClient(r.conn).ServerReflectionInfo(t.Context())
	r.must(err)
	r.must(
		reflection.Send(
			&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: new(grpc_reflection_v1.ServerReflectionRequest_ListServices)},
		),
	)
	services, err := reflection.Recv()
	r.must(err)
	contains(r.user, services.String(), "evaluator.FunctionEvaluator")

	ranged := request("set-namespace:ignored", "namespace=new")
	ranged.Tag = "~0.4"
	r.expect(ranged, codes.OK, "namespace: new")
	pod := r.fns.onlyPod()
	contains(r.user, pod.Spec.Containers[0].Image, catalog+"/set-namespace:v0.4.5@sha256:")
	equal(r.user,
		r.fns.kubectl("get", "services", "-o", "jsonpath={.items[*].spec.type} {.items[*].metadata.ownerReferences[0].uid}"),
		"ClusterIP "+string(pod.UID))
	equal(
		r.user,
		r.fns.kubectl(
			"get",
			"pods",
			"-l",
			"fn.kpt.dev/image",
			"-o",
			"name",
		)+r.fns.kubectl("get", "pods", "-l", "fn.kpt.dev/evaluator", "-o", "name"),
		"",
	)

	r.expect(request(probeImage, "id=", "dial="+registry, "write=/new<x", "glob=/var/run/secrets/*"), codes.OK,
		"id=65534 65534", "dial=<nil>", "read-only file system", "glob=[]")
	stranger := ask(r.Context(), r.dial(pod.Status.PodIP+":9446"), request(probeImage))
	equal(r.user, stranger.code, codes.PermissionDenied)
	r.expect(request(probeImage, "result=too red", "say=private words", "exit=3"), codes.Internal,
		"unable to evaluate "+probeImage+" with pod evaluator", "failed to evaluate function", "exit code 3", "too red",
		"say=private words")
	r.expect(request(probeImage, "print="), codes.Internal, "failed to parse the output of function")
	r.expect(request(probeImage, "print=a: b"), codes.Internal, "it is not a ResourceList")
	r.expect(request(probeImage, "result=only a note"), codes.OK)
	r.expect(request(busyboxImage, "blob="+strings.Repeat("x", 5<<20)), codes.OK)
	r.expect(request(busyboxImage, "blob="+strings.Repeat("x", 7<<20)), codes.ResourceExhausted, "has 7340",
		"--max-request-body-size")
	r.expect(request("fnrunner.internal/python", "source=def main(l): pass"), codes.PermissionDenied, "--allow-scripts")
	r.expect(request("absent"), codes.Unknown, "unable to get the grpc client to the pod", "there is no such image")
	ref, digest := r.pushProbe("9.odd_name:Tag_1", v1.Config{Entrypoint: []string{"/probe", "$$"}, Cmd: []string{"c"}})
	r.expect(request(ref+"@"+digest, "argv="), codes.OK, `argv=["/probe" "$$" "c"]`)

	contains(r.user, r.metrics(), `fnrunner_calls_total{code="Internal",evaluator="pod"} 3`, "fnrunner_cold_starts_total 4",
		"fnrunner_pods 4", "fnrunner_queue_length 0", "fnrunner_call_duration_seconds_count")
	r.tryKubectl("logs", r.lastPod).ok(`"code":"Internal"`).lacks("private words")

	// With no rights left, only a call that needs no API server can succeed.
	r.fns.kubectl("delete", "rolebinding", "porch")
	r.eventually(request("starlark"), "lacks the RBAC verb")
	r.expect(ranged, codes.OK, "namespace: new")
}

func TestRunnerReplicasUnderLoad(t *testing.T) {
	r := newRunner(
		newUser(t),
	).deploy(deployment{home: "/home/nonroot", replicas: 2, args: []string{"--harden", "-max-waitlist-length=1",
		"-max-parallel-pods-per-function=2"}})
	r.expect(request(probeImage, "id=", "dial="+registry), codes.OK, "id=65534", "network is unreachable")
	replicas := r.pods()
	direct := r.echoLoad(r.dial(replicas[0].Status.PodIP+":9445"), r.dial(replicas[1].Status.PodIP+":9445"))
	r.await("a second pod", func() bool { return len(r.fns.pods()) == 2 })
	pods := r.fns.uids()
	direct.awaitMore(100)
	equal(r.user, r.fns.uids(), pods)

	for _, flags := range [][]string{{"--wait=false"}, {"--grace-period=0", "--force"}} {
		r.fns.kubectl(append([]string{"delete", "pod", r.fns.pods()[0].Name}, flags...)...)
		r.await("its successor", func() bool { return len(r.fns.pods()) == 2 && len(r.fns.uids()) == 2 })
		direct.awaitMore(60)
	}
	direct.stop()

	pods = r.fns.uids()
	porch := r.echoLoad(r.conn)
	r.kubectl("rollout", "restart", "deployment/function-runner")
	r.kubectl("wait", "--for", "delete", "pod/"+replicas[0].Name, "pod/"+replicas[1].Name, "--timeout", "2m")
	porch.awaitMore(30)
	porch.stop()
	equal(r.user, r.fns.uids(), pods)
	t.Logf("%d calls under deletions, %d under the restart", direct.done.Load(), porch.done.Load())
}

func TestRunnerConfiguration(t *testing.T) {
	r := newRunner(parallelUser(t))
	setTemplate := func(value string) {
		r.apply(
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: template}, data: {template: 'spec: {containers: [{name: " +
				"function, env: [{name: FROM, value: " + value + "}]}]}'}}",
		)
	}
	setTemplate("first")
	r.kubectl("create", "configmap", "files", "--from-literal",
		"exec.yaml=functions: [{function: cat, images: [local.test/cat:v1, '"+busyboxImage+"']}, {function: absent, "+
			"images: ['"+probeImage+"', local.test/cat:v1]}]",
		"--from-literal",
		"pods.yaml=[{name: '"+probeImage+"', timeToLive: soon, resources: {limits: {memory: 200Mi}}}, {name: set-namespace, "+
			"timeToLive: 10m}, {name: absent}]")
	r.fns.apply(
		strings.Replace(porchPod(probeImage, wrapperImage), "name: p,",
			"name: probe-1234, annotations: {fn.kpt.dev/template-version: inline-v1},", 1),
	)
	r.fns.apply(
		"{apiVersion: v1, kind: Service, metadata: {name: probe-1234}, spec: {selector: {fn.kpt.dev/image: probe-1234}, " +
			"ports: [{port: 9446}]}}",
	)
	r.fns.kubectl("run", "bystander", "--image", probeImage, "--restart", "Never")
	r.fns.kubectl("wait", "--for", "condition=Ready", "pod/probe-1234", "--timeout", "2m") // and so is older than the runner
	r.deploy(deployment{
		args: []string{
			"--config=/files/exec.yaml",
			"--functions=/bin",
			"--pod-cache-config=/files/pods.yaml",
			"--function-pod-template=template",
			"--scan-interval=1s",
			"--pod-ttl=8s",
			"--tag-ttl=1s",
		},
		patch: `volumes: [{name: files, configMap: {name: files}}, {name: bin, emptyDir: {}}],
			initContainers: [{name: fill, image: "` + busyboxImage + `", command: [cp, /bin/busybox, /out/cat], volumeMounts: [{name: bin, mountPath: /out}]}],
			containers: [{name: function-runner, volumeMounts: [{name: files, mountPath: /files}, {name: bin, mountPath: /bin}]}]`,
	})
	r.fns.kubectl("run", "live", "--image", probeImage, "-l", "fn.kpt.dev/image=live",
		"--annotations", "fn.kpt.dev/template-version=1", "--port", "9446", "--expose")
	contains(r.user, r.metrics(), "fnrunner_cold_starts_total 2")
	r.expect(request("local.test/cat:v1"), codes.OK)
	r.expect(request(busyboxImage), codes.OK)
	r.expect(request(probeImage, "env=FROM"), codes.OK, "env=first")
	contains(r.user, r.metrics(), `fnrunner_calls_total{code="OK",evaluator="exec"} 2`)
	contains(r.user, r.fns.kubectl("get", "pods", "-o", "yaml"), "memory: 200Mi", "value: 10m0s")

	setTemplate("second")
	r.eventually(request(probeImage, "env=FROM"), "env=second")
	setTemplate("[broken")
	r.await("the complaint", func() bool { return strings.Contains(r.kubectl("logs", r.lastPod), "key template: line 1") })
	dev, _ := r.pushProbe("fn:dev", edition("1"))
	r.expect(request(dev, "1env=FROM", "2env=EDITION"), codes.OK, "env=second\nenv=1")
	r.pushProbe("fn:dev", edition("2"))
	time.Sleep(time.Second) // This is --tag-ttl.
	r.expect(request(dev, "env=EDITION"), codes.OK, "env=2")

	r.await("all to go but the bystander, the pod with the long life, Porch's new one, and their Services", func() bool {
		left := r.fns.kubectl("get", "pods,services", "-o", "name")
		return strings.Count(left, "\n") == 5 && strings.Count(left, "/set-namespace-") == 2 &&
			strings.Count(left, "/live\n") == 2 && strings.Contains(left, "bystander")
	})
	r.expect(request(probeImage), codes.OK)
}

func TestRunnerHonoursPorchsObjects(t *testing.T) {
	r := newRunner(parallelUser(t))
	for _, kind := range []string{"FunctionConfig", "ServiceTemplate"} {
		r.apply(
			fmt.Sprintf(
				`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %ss.config.porch.kpt.dev},
  spec: {group: config.porch.kpt.dev, scope: Namespaced, names: {kind: %s, plural: %[1]ss}, versions: [{name: v1alpha1, served: true, storage: true,
    subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
				strings.ToLower(kind),
				kind,
			),
		)
		r.kubectl("wait", "--for", "condition=Established", "crd/"+strings.ToLower(kind)+"s.config.porch.kpt.dev")
	}
	r.fns.kubectl("create", "serviceaccount", "special")
	r.fns.kubectl(
		"patch",
		"role",
		"porch",
		"--type",
		"json",
		"-p",
		`[{"op": "add", "path": "/rules/-", "value": {"apiGroups": ["", "config.porch.kpt.dev"],
		"resources": ["functionconfigs", "functionconfigs/status", "podtemplates", "servicetemplates"], "verbs": ["get", "list", "watch", "patch"]}}]`,
	)
	r.fns.apply(`
apiVersion: v1
kind: PodTemplate
metadata: {name: base-pod-template}
template:
  spec:
    initContainers: [{name: copy-wrapper-server, image: porchs, command: [cp, -a, /home/nonroot/wrapper-server/., /wrapper-server-tools]}]
    containers:
    - name: function
      image: replaced
      command: [/wrapper-server-tools/wrapper-server]
      env: [{name: FROM, value: base}]
      readinessProbe: {exec: {command: [/wrapper-server-tools/grpc-health-probe, -addr, "localhost:9446"]}}
---
apiVersion: config.porch.kpt.dev/v1alpha1
kind: ServiceTemplate
metadata: {name: base-service-template}
template: {metadata: {labels: {from: template}}, spec: {ports: [{port: 80, targetPort: 9446}]}}
---
apiVersion: config.porch.kpt.dev/v1alpha1
kind: FunctionConfig
metadata: {name: probe, finalizers: [config.porch.kpt.dev/functionconfig-function-runner]}
spec:
  image: probe
  prefixes: ["` + registry + `/test"]
  podExecutor:
    tags: [v1.0.0]
    templateOverrides: {serviceAccountName: special, securityContext: {runAsUser: 77}, container: {env: [{name: FROM, value: override}]}}`)
	r.deploy(deployment{home: "/home/nonroot", args: []string{"--dial=service"}})
	equal(r.user, r.fns.onlyPod().Spec.ServiceAccountName, "special")
	r.expect(request(probeImage, "env=FROM", "id="), codes.OK, "env=override", "id=77")
	namesake, _ := r.pushProbe("probe:v1.0.0", edition(""))
	r.expect(request(namesake, "env=FROM", "id="), codes.OK, "env=base", "id=65534")
	equal(r.user, r.fns.kubectl("get", "services", "-l", "from=template", "-o", "jsonpath={.items[*].spec.ports[0].port}"),
		"80 80")
	equal(
		r.user,
		r.fns.kubectl("get", "functionconfig", "probe", "-o",
			"jsonpath={.metadata.finalizers}{.status.functionRunnerObservedGeneration}"),
		"1",
	)
	r.fns.fn("prune").ok("Nothing to prune")
	equal(r.user, strings.Count(r.kubectl("logs", r.lastPod), "runs fnrunner's own image"), 1)
	r.fns.kubectl("delete", "functionconfig", "probe")
	r.eventually(request(probeImage, "env=FROM"), "env=base")
	r.fns.kubectl("delete", "servicetemplate", "base-service-template")
	equal(r.user, strings.Count(r.fns.fn("prune", "--dry-run").ok().stdout, "(outdated)"), len(r.fns.pods()))

	t.Log("a runner without pods still reads the FunctionConfigs")
	r.fns.apply(`{apiVersion: config.porch.kpt.dev/v1alpha1, kind: FunctionConfig, metadata: {name: binary},
  spec: {image: binary, binaryExecutor: {tags: [v1], path: /bin/cat}}}`)
	r.kubectl("delete", "deployment,service", "function-runner", "--cascade=foreground")
	r.deploy(deployment{
		args: []string{"--disable-runtimes=pod"},
		patch: `volumes: [{name: bin, emptyDir: {}}], containers: [{name: function-runner, volumeMounts: [{name: bin, mountPath: /bin}]}],
			initContainers: [{name: fill, image: "` + busyboxImage + `", command: [cp, /bin/busybox, /out/cat], volumeMounts: [{name: bin, mountPath: /out}]}]`,
	})
	r.expect(request("binary:v1"), codes.OK)
}

func TestRunnerGoesThroughTheServiceInAMesh(t *testing.T) {
	r := newRunner(parallelUser(t))
	r.fns.startInjector(addSidecar)
	// Only the Service leads to this port, which the sidecar serves.
	r.kubectl("create", "configmap", "template", "--from-literal",
		"serviceTemplate=spec: {ports: [{port: 9446, targetPort: 15006}]}")
	r.deploy(deployment{args: []string{"--function-pod-template=template"}})
	r.expect(request(probeImage), codes.OK)
	r.fns.await("the proxy's report", func() bool {
		return strings.Contains(r.fns.kubectl("logs", r.fns.onlyPod().Name, "-c", "proxy"), "relaying")
	})
}

func TestRunnerWithAPrivateRegistry(t *testing.T) {
	r := newRunner(parallelUser(t))
	private := r.startPrivateRegistry()
	r.createPullSecret("login", private, registryPassword)
	r.kubectl("create", "secret", "generic", "ca", "--from-file", "ca-bundle.crt="+private.caFile)
	r.deploy(deployment{
		args: []string{"--enable-private-registries=true", "--enable-private-registry-tls", "--tag-ttl=1ms"},
		patch: `volumes: [{name: login, secret: {secretName: login}}, {name: ca, secret: {secretName: ca}}],
			containers: [{name: function-runner, volumeMounts: [{name: login, mountPath: /var/tmp/config-secret}, {name: ca, mountPath: /var/tmp/tls-secret}]}]`,
	})
	r.expect(request(private.image, "env=EDITION"), codes.OK, "env="+private.host)
	equal(r.user, r.fns.onlyPod().Spec.ImagePullSecrets[0].Name, "auth-secret")
	private.stop()
	time.Sleep(1440 * time.Millisecond) // The digest of a full version lasts for 1440 times --tag-ttl.
	r.expect(request(private.image, "env=EDITION"), codes.OK, "env="+private.host)
}

func TestRunnerLimits(t *testing.T) {
	r := newRunner(parallelUser(t))
	r.kubectl("create", "configmap", "template", "--from-literal", `overlays=[
		{images: [`+registry+`/test/probe], readinessGates: [{conditionType: example.com/go}]},
		{images: ["`+registry+`/test/absent"], containers: [{name: function, command: [/fn]}]}]`)
	r.deploy(
		deployment{
			args: []string{
				"--harden",
				"--function-pod-template=template",
				"--max-queue-length=2",
				"--allowed-images=" + registry + "/test/*",
			},
		},
	)
	r.expect(request("set-namespace"), codes.PermissionDenied, "--allowed-images")
	// The template gives this image's command, so only its floating tags are looked up.
	r.expect(request(registry+"/test/absent:v1.0.0"), codes.Unknown, "ErrImagePull")
	r.expect(request(registry+"/test/absent:v1"), codes.Unknown, "there is no such image")

	impatient, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	equal(r.user, ask(impatient, r.conn, request(probeImage)).code, codes.DeadlineExceeded)
	r.await("the pod, which goes on warming",
		func() bool { return len(r.fns.pods()) == 1 && strings.Contains(r.metrics(), "fnrunner_queue_length 0") })
	answers := make(chan codes.Code, 2)
	for range 2 {
		go func() { answers <- ask(t.Context(), r.conn, request(probeImage)).code }()
	}
	r.await("a full queue", func() bool { return strings.Contains(r.metrics(), "fnrunner_queue_length 2") })
	r.expect(request(probeImage), codes.ResourceExhausted, "2 calls are waiting")
	r.fns.kubectl("patch", "pod", r.fns.onlyPod().Name, "--subresource", "status", "-p",
		`{"status": {"conditions": [{"type": "example.com/go", "status": "True"}]}}`)
	equal(r.user, []codes.Code{<-answers, <-answers}, []codes.Code{codes.OK, codes.OK})
}

func TestRunnerAddsPodsForSlowCalls(t *testing.T) {
	r := newRunner(parallelUser(t)).deploy(deployment{})
	calls := r.startLoad(4, func(int, int32) error {
		// The last pod is worth adding only if one call outlasts a start, which is slow on a busy machine.
		if a := ask(r.Context(), r.conn, request(probeImage, "sleep=8s")); a.code != codes.OK {
			return errors.New(a.text)
		}
		return nil
	})
	r.await("a pod for each caller", func() bool { return len(r.fns.pods()) == 4 })
	calls.stop()
}
