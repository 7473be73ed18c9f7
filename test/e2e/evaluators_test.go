package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// workloadOf is a Deployment or a StatefulSet of evaluators.
func workloadOf(kind, name string, replicas int, spec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {replicas: %d, selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s, fn.kpt.dev/evaluator: "true"}}, spec: %[4]s}}}`, kind, name, replicas, spec)
}

func TestLabelIsEnoughInARestrictedNamespace(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("label", "namespace", u.ns, "pod-security.kubernetes.io/enforce=restricted")
	u.await("the label to take effect", func() bool {
		return u.tryAdmit(podWith("a=b", "{containers: [{name: c, image: c}]}")).status != 0 &&
			u.tryAdmit(evaluatorOf(probeImage, "")).status == 0
	})
	u.kubectl("run", "f", "--image", probeImage, "-l", evaluatorLabel)
	equal(u, u.fn("eval", "pkg", "--pod", "pod/f", "--", "id=").said("id"), "65534 65534")
	u.kubectl("wait", "pod/f", "--for", "condition=Ready", "--timeout", "2m")
	equal(u, u.pod("f").Spec.Containers[0].ReadinessProbe.GRPC.Port, 9446)
	u.fn("inspect", "po/f").ok("Isolation: full", "spec.containers[f].securityContext.runAsUser")

	uidOf := func(image, more string) *int64 {
		return u.admitted(evaluatorOf(image, more)).Spec.Containers[0].SecurityContext.RunAsUser
	}
	named, _ := u.pushProbe("named:v1", v1.Config{Entrypoint: []string{"/probe"}, User: "app"})
	numbered, _ := u.pushProbe("numbered:v1", v1.Config{Entrypoint: []string{"/probe"}, User: "4242:staff"})
	equal(u, uidOf(named, ""), new(int64(65534)))
	equal(u, uidOf(numbered, ""), new(int64(65534)))
	equal(u, uidOf(probeImage, "securityContext: {runAsUser: 7}"), nil)
	u.tryAdmit(evaluatorOf(probeImage, "securityContext: {runAsUser: 0}")).fails("violates PodSecurity")
	u.tryAdmit(porchPod(probeImage, wrapperImage)).fails("violates PodSecurity")
	u.admitted(podWith(evaluatorLabel, `{containers: [{name: function, image: on-the-nodes, command: [fn]}, {name: s, image: `+numbered+`}]}`))
}

func TestAnEvaluatorIsUsedOnlyIfItGivesWhatTheCommandAsksFor(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("run", "f", "--image", probeImage, "-l", evaluatorLabel, "--env", "FNRUNNER_NO_NETWORK=false")
	u.kubectl("wait", "pod/f", "--for", "condition=Ready", "--timeout", "2m")
	u.fn("inspect", "f").ok("the function has the network (by the pod's author)")
	equal(u, u.probe("--use-evaluators", "--network", "--", "host=").said("host"), "f")
	contains(u, u.probe("--use-evaluators", "--", "host=").said("host"), "probe-")
}

func TestRenderThroughADeploymentInRollout(t *testing.T) {
	u := parallelUser(t)
	ci := u.as("ci", "fnrunner-user")
	u.apply(workloadOf("Deployment", "lab", 2, "{containers: [{name: function, image: '"+probeImage+"'}]}"))
	u.kubectl("expose", "deployment", "lab", "--port", "9446")
	u.kubectl("rollout", "status", "deployment/lab")
	u.write("pkg/Kptfile", kptfile("mutators: ["+strings.Repeat("{image: '"+probeImage+"', configMap: {host: '', sleep: 20ms}},", 20)+"]"))
	hostsOf := func(r result) map[string]bool {
		hosts := map[string]bool{}
		for line := range strings.Lines(r.stderr) {
			if host, ok := strings.CutPrefix(strings.TrimSpace(line), "host="); ok {
				hosts[host] = true
			}
		}
		return hosts
	}
	replicas := map[string]bool{}
	for _, pod := range u.pods() {
		replicas[pod.Name] = true
	}
	equal(u, hostsOf(ci.fn("render", "pkg", "--use-evaluators").ok()), replicas)
	for _, name := range []string{"deploy/lab", "deployment.apps/lab", "svc/lab"} {
		equal(u, replicas[ci.fn("eval", "pkg", "--pod", name, "--", "host=").said("host")], true)
	}
	equal(u, strings.Count(ci.fn("inspect", "deployment/lab").ok().stdout, "State:     Ready"), 2)
	ci.fn("logs", "service/lab").ok("call served")
	ci.fn("delete", "deploy/lab").fails("kubectl delete deployment/lab")

	var served sync.Map
	renders := u.startLoad(2, func(int, int32) error {
		r := ci.fn("render", "pkg", "--use-evaluators=app=lab", "-o", "unwrap")
		for host := range hostsOf(r) {
			served.Store(host, true)
		}
		if r.status != 0 {
			return fmt.Errorf("%s", r)
		}
		return nil
	})
	renders.awaitMore(1)
	u.kubectl("rollout", "restart", "deployment/lab")
	u.kubectl("rollout", "status", "deployment/lab")
	renders.awaitMore(3)
	renders.stop()
	hosts := 0
	served.Range(func(host, _ any) bool {
		hosts++
		contains(u, host.(string), "lab-")
		return true
	})
	equal(u, hosts, 4)
	t.Logf("%d renders of 20 calls during the rollout, %d failed", renders.done.Load(), renders.failed.Load())

	// With no evaluator to choose, a step gets a pod as usual.
	contains(u, ci.probe("--use-evaluators=app=other", "--", "host=").said("host"), "probe-")
	u.kubectl("scale", "deployment/lab", "--replicas", "0")
	u.await("the replicas to go", func() bool { return len(u.pods()) == 1 })
	ci.fn("eval", "pkg", "--pod", "deploy/lab").fails("deployment/lab has no pods")
	ci.fn("eval", "pkg", "--pod", "cronjob/lab").fails("is not a pod's name")
}

func TestRefusedWorkloadsAreShown(t *testing.T) {
	u := parallelUser(t)
	ci := u.as("ci", "fnrunner-user")
	spec := "{containers: [{name: function, image: '" + catalog + "/absent:v1'}]}"
	u.apply(workloadOf("Deployment", "web", 1, spec))
	u.apply(workloadOf("StatefulSet", "db", 1, spec))
	u.await("both refusals", func() bool { return strings.Count(ci.fn("list").stdout, " Refused ") == 2 })
	const reason = "there is no such image"
	ci.fn("list").ok("deployment/web", "statefulset/db", reason)
	equal(u, ci.fn("list", "-o", "name").ok(reason).stdout, "")
	ci.fn("list", "-l", "app=web").ok().lacks("statefulset")
	ci.fn("inspect", "sts/db").ok("State:     Refused", reason)
	ci.fn("doctor").ok("warn  workloads", "deployment/web", reason)
	ci.fn("eval", "pkg", "--pod", "deploy/web").fails("the pods of deployment/web are refused", reason)
	ci.fn("logs", "deploy/web").fails(reason)

	u.apply(evaluatorOf(probeImage, "volumes: [{name: s, secret: {secretName: absent}}], "+
		"initContainers: [{name: i, image: '"+busyboxImage+"', volumeMounts: [{name: s, mountPath: /s}]}]"))
	u.await("inspect to see it", func() bool { return strings.Contains(ci.fn("inspect", "p").stdout, "State:     Broken") })
	ci.fn("list").ok(" Broken ")
}

func TestCreateForAPackage(t *testing.T) {
	u := parallelUser(t).withRuntimes()
	script := `{image: fnrunner.internal/python, configMap: {source: "def main(r): print('scripted')"}}`
	u.write("pkg/Kptfile", kptfile("mutators: [{image: '"+probeImage+"', configMap: {id: '', dial: '"+registry+"'}}, "+script+"]"))
	u.write("pkg/sub/Kptfile", kptfile("mutators: [{image: set-namespace, tag: '~0.4', configMap: {namespace: new}}]"))
	manifests := u.with("KUBECONFIG=absent").fn("create", "--package", ".", "--deployment", "--dry-run=client", "-o", "yaml").ok()
	u.kubectl("label", "namespace", u.ns, "pod-security.kubernetes.io/enforce=restricted")
	u.apply(manifests.stdout)
	// The plugin applies the same, and waits.
	equal(u, strings.Count(u.fn("create", "--package", "pkg", "--deployment").ok().stdout, " ready\n"), 3)
	equal(u, sortedWords(u.kubectl("get", "deployments", "-o", "jsonpath={.items[*].metadata.generation}")), []string{"1", "1", "1"})
	uids := u.uids()
	u.fn("render", "pkg", "--use-evaluators").ok("id=65534 65534", "network is unreachable", "scripted")
	equal(u, u.uids(), uids)

	u.kubectl("delete", "deployments", "--all", "--cascade=foreground")
	equal(u, strings.Count(u.fn("create", "--package", "pkg").ok().stdout, " ready\n"), 3)
	uids = u.uids()
	u.fn("render", "pkg").ok()
	equal(u, u.uids(), uids)
}

func TestImagesAreListedCopiedAndPinned(t *testing.T) {
	u := parallelUser(t)
	config, err := probeBase.ConfigFile()
	u.must(err)
	config = config.DeepCopy()
	config.Architecture = "s390x"
	foreign, err := mutate.ConfigFile(probeBase, config)
	u.must(err)
	index, err := bundle.Index(probeBase, foreign)
	u.must(err)
	digest, err := index.Digest()
	u.must(err)
	multi := registry + "/" + u.ns + "/multi"
	u.must(push(multi+":latest", index))
	before := "# Ours.\napiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata: {name: pkg}\n\npipeline:\n  mutators:\n" +
		"    - image: " + multi + " # floats\n      configMap: {say: hi}\n\n    - {image: set-namespace, tag: '~0.4', configMap: {namespace: old}}\n"
	u.write("pkg/Kptfile", before)
	offline := u.with("KUBECONFIG=absent")
	equal(u, offline.fn("images").ok().stdout, catalog+"/set-namespace:v0.4.5\n"+multi+":latest\n")

	offline.fn("images", "pkg", "--pin").ok(multi + ":latest@" + digest.String())
	pinned := u.read("pkg/Kptfile")
	equal(u, regexp.MustCompile(`@sha256:\w{64}`).ReplaceAllString(pinned, "@"), strings.NewReplacer(
		" # floats", ":latest@ # floats", "set-namespace, tag: '~0.4'", "'set-namespace:v0.4.5@'").Replace(before))
	offline.fn("images", "pkg", "--pin").ok().lacks("Pinned")

	copies := registry + "/" + u.ns + "/copies"
	rules := offline.fn("images", "pkg", "--copy-to", copies).ok().stdout
	contains(u, rules, multi+"="+copies+"/10.200.0.1-5000/"+u.ns+"/multi\n")
	u.with("FNRUNNER_IMAGE_REWRITE="+rules).fn("render", "pkg", "--results-dir", "results").ok(`[PASS] "` + multi + ":latest@")
	equal(u, strings.Contains(u.read("results/results.yaml"), "copies"), false)
	equal(u, u.read("pkg/Kptfile"), pinned)
	for _, pod := range u.pods() {
		contains(u, pod.Spec.Containers[0].Image, copies)
	}
	u.probe("--registry-mirror", "a.test=b.test").ok("--registry-mirror does not change", "--image-rewrite")
}

const publicCatalog = "ghcr.io/kptdev/krm-functions-catalog"

func (u *user) setClusterTemplate(keys ...string) {
	u.Helper()
	args := []string{"create", "configmap", "kpt-function-eval-pod-template", system, "--dry-run=client", "-o", "yaml"}
	for _, key := range keys {
		args = append(args, "--from-literal", key)
	}
	u.piping(u.kubectl(args...)).kubectl("apply", system, "-f", "-")
}

func TestClusterTemplate(t *testing.T) {
	needKpt(t)
	u := newUser(t)
	ci := u.as("ci", "fnrunner-user")
	defer u.kubectl("delete", "configmap", "kpt-function-eval-pod-template", system)
	u.kubectl("create", "priorityclass", u.ns, "--value", "7")
	rewrites := "rewrites=# No internet here.\r\n" + publicCatalog + "=" + catalog + "\r\ndocker.io/acme=" + registry + "/test\n"
	u.setClusterTemplate(rewrites, `template={metadata: {labels: {from: cluster}}, spec: {priorityClassName: `+u.ns+`, tolerations: [{key: fn, operator: Exists}],
  containers: [{name: function, env: [{name: A, value: cluster}, {name: B, value: cluster}], resources: {limits: {memory: 1Gi}}}]}}`)

	t.Log("a package that names the public catalog")
	pipeline := kptfile("mutators: [{image: '" + publicCatalog + "/set-namespace:v0.4.5', configMap: {namespace: new}}]")
	u.write("pkg/Kptfile", pipeline)
	ci.fn("render", "pkg").ok(`[PASS] "` + publicCatalog + "/set-namespace").lacks(catalog)
	equal(u, []string{u.read("pkg/Kptfile"), u.read("pkg/cm.yaml")}, []string{pipeline, strings.Replace(configMap, "old", "new", 1)})
	u.write("pkg/cm.yaml", configMap)
	ci.fn("shim", "--", "kpt", "fn", "render", "pkg", "-o", "unwrap").ok("namespace: new")
	equal(u, u.onlyPod().Labels["from"], "cluster")

	t.Log("below a namespace's template, and below a pod's author")
	u.kubectl("create", "configmap", "kpt-function-eval-pod-template", "--from-literal",
		"template=spec: {containers: [{name: function, env: [{name: B, value: namespace}]}]}")
	ci.fn("eval", "pkg", "-i", "acme/probe:v1.0.0", "--ttl", "5m", "--", "1env=A", "2env=B").ok("env=cluster\n", "env=namespace")
	layers := ci.fn("inspect", "acme/probe", "-o", `jsonpath={range .layers[*]}{.source} {.fields}{"\n"}{end}`).ok().stdout
	equal(u, strings.Split(layers, "\n"), []string{
		`rewrite rule ["spec.containers[function].image"]`,
		`configmap/fnrunner-system/kpt-function-eval-pod-template ["metadata.labels.from","spec.containers[function].env[A]",` +
			`"spec.containers[function].resources.limits.memory","spec.priorityClassName","spec.tolerations"]`,
		`configmap/` + u.ns + `/kpt-function-eval-pod-template ["spec.containers[function].env[B]"]`,
		`flags ["spec.containers[function].env[FNRUNNER_IDLE_TIMEOUT]"]`,
		"",
	})
	labelled := podWith(evaluatorLabel, `{containers: [{name: c, image: "acme/probe:v1.0.0", env: [{name: B, value: author}], resources: {requests: {memory: 2Gi}}}]}`)
	pod := u.admitted(labelled)
	fn := pod.Spec.Containers[0]
	contains(u, fn.Image, probeImage+"@sha256:")
	equal(u, fn.Env[:2], []corev1.EnvVar{{Name: "B", Value: "author"}, {Name: "A", Value: "cluster"}})
	equal(u, []int{int(*pod.Spec.Priority), len(pod.Spec.Tolerations)}, []int{7, 3})
	equal(u, fn.Resources.Limits.Memory().String(), "2Gi")
	equal(u, u.admitted(porchPod(probeImage, wrapperImage)).Labels["from"], "")
	ci.fn("doctor").ok("with 2 rewrite rule(s)")

	t.Log("a broken edit")
	edit := func(key string) result {
		name, text, _ := strings.Cut(key, "=")
		return u.tryKubectl("patch", "configmap", "kpt-function-eval-pod-template", system, "-p", fmt.Sprintf(`{"data": {%q: %q}}`, name, text))
	}
	const broken = "overlays=nodeSelector: {a: 'not a value'}"
	for _, key := range []string{"template=spec: [", "rewrites=nonsense", broken} {
		edit(key).fails("the cluster's template is broken")
	}
	webhookPath := func(path string) {
		u.kubectl("patch", "validatingwebhookconfiguration", "fnrunner-webhook", "-p",
			`{"webhooks": [{"name": "template.fnrunner.dev", "clientConfig": {"service": {"path": "`+path+`"}}}]}`)
	}
	webhookPath("/down")
	u.await("the edit to pass", func() bool { return edit(broken).status == 0 })
	webhookPath("/validate-template")
	ci.fn("doctor").fails("FAIL  defaults", "not a value")
	ci.probe("--wrapper-image", wrapperImage).fails("the cluster's template is broken")
	// A replica that has read a good version uses it, and any other refuses the pod.
	if r := u.tryAdmit(labelled); r.status == 0 {
		r.ok("its last good version", probeImage)
	} else {
		r.fails("no pod is made without it")
	}
	u.kubectl("delete", "configmap", "kpt-function-eval-pod-template", system)
	u.setClusterTemplate(rewrites)
	ci.fn("prune", "--dry-run").ok("probe-", "(outdated)")
}
