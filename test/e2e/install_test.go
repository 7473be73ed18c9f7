package e2e

import (
	"slices"
	"strings"
	"testing"
)

// reinstall clears the flags of the last install, as the refusal to drop them says to.
func (u *user) reinstall(flags ...string) {
	u.Helper()
	if slices.Contains(flags, "--with-runner") { // this cluster enforces no NetworkPolicy
		flags = append(flags, "--allow-open-runner")
	}
	args := append([]string{"install", "--registry", registry}, flags...)
	r := u.fn(args...)
	if _, clearing, ok := strings.Cut(r.stderr, "or clear it with "); ok {
		r = u.fn(append(args, strings.Fields(strings.ReplaceAll(clearing, "'", ""))...)...)
	}
	r.ok("is installed")
}

func TestInstallLifecycle(t *testing.T) {
	u := newUser(t)
	u.probe().ok()
	u.kubectl("run", "mine", "--image", probeImage, "-l", evaluatorLabel)

	u.kubectl("patch", "pod", "mine", "-p", `{"metadata": {"finalizers": ["example.com/hold"]}}`)
	u.kubectl("scale", "deployment", "fnrunner-webhook", "-n", "fnrunner-system", "--replicas", "0")
	u.kubectl("wait", "pods", "-l", "app.kubernetes.io/name=fnrunner-webhook", "-n", "fnrunner-system", "--for", "delete",
		"--timeout", "2m")
	u.admitted(podWith("app=other", "{containers: [{name: c, image: c}]}"))
	u.admitted(porchPod(probeImage, wrapperImage))
	u.tryKubectl("run", "f", "--image", probeImage, "-l", evaluatorLabel).fails("failed calling webhook")
	u.kubectl("patch", "pod", "mine", "--type", "json", "-p", `[{"op": "remove", "path": "/metadata/finalizers"}]`)
	u.probe("--ttl", "1m").fails("the fnrunner webhook does not answer")
	u.fn("doctor").fails("FAIL  webhook      0 of 0 replicas", "FAIL  admission").lacks("uploads the wrapper")
	u.probe().ok() // a warm pod does not depend on it

	u.kubectl("create", "configmap", "kpt-function-eval-pod-template", system, "--from-literal", "rewrites=a.test=b.test")
	u.kubectl("create", "rolebinding", "ci", "--clusterrole", "fnrunner-user", "--user", "ci")
	u.apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: lab}, spec: {replicas: 0, selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b, fn.kpt.dev/evaluator: "true"}}, spec: {containers: [{name: c, image: c}]}}}}`)
	remains := []string{"rewrites: a.test=b.test", "deployment/lab in " + u.ns, "rolebinding/ci in " + u.ns}
	u.fn("uninstall", "--dry-run").ok(remains...).ok("namespace/fnrunner-system deleted (dry run)", "deleted from "+u.ns)
	equal(u, len(u.pods()), 2)
	u.fn("uninstall").ok(remains...).ok("is uninstalled")
	equal(u, u.onlyPod().Name, "mine")
	u.tryKubectl("get", "namespaces,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings", "-o", "name").
		ok().
		lacks("fnrunner")
	u.fn("uninstall").ok("was not installed")
	u.fn("version").ok("Webhook: not installed")
	u.kubectl("delete", "pod", "mine")
	t.Run("with no webhook", testWithoutWebhook)

	u.write("unschedulable.yaml", "{apiVersion: apps/v1, kind: Deployment, metadata: {name: fnrunner-webhook, namespace: fnrunner-system},"+
		" spec: {template: {spec: {nodeSelector: {no: such-node}}}}}")
	u.fn("install", "--registry", registry, "--patch", "unschedulable.yaml", "--timeout", "3s").
		fails("cannot be scheduled", "Nothing in the cluster was changed")
	u.tryKubectl("get", "mutatingwebhookconfigurations,validatingwebhookconfigurations").ok().lacks("fnrunner")

	u.probe("--template-file", example("templates/configmap.yaml")).ok()
	u.kubectl("create", "clusterrole", u.ns, "--verb", "create,get,list,watch,delete", "--resource", "pods,pods/portforward")
	tenant := u.as("tenant", u.ns).with("FNRUNNER_WRAPPER_IMAGE=" + wrapperImage)
	equal(u, tenant.probe("--", "say=hi").said("say"), "hi")
	tenant.fn("doctor").ok("ok    round trip")

	// The user's name for the registry leads nowhere from a pod.
	u.kubectl("create", "configmap", "local-registry-hosting", "-n", "kube-public", "--from-literal",
		"localRegistryHosting.v1={host: 'localhost:5001', hostFromClusterNetwork: '"+registry+"'}")
	forbid := `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: no-everybody}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [rolebindings]}]},
  validations: [{expression: "object.subjects.all(s, s.name != 'system:authenticated')", reason: Forbidden}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: no-everybody},
  spec: {policyName: no-everybody, validationActions: [Deny]}}`
	u.apply(forbid)
	u.await("the policy", func() bool {
		return u.tryKubectl("create", "rolebinding", "r", "--role", "r", "--group", "system:authenticated", "--dry-run=server").
			status != 0
	})
	u.fn("install", "--registry", registry, "--patch=").ok("not everybody may read the cluster's template", "is installed")
	u.setClusterTemplate("rewrites=public.test=" + registry + "/test")
	u.as("reader", "fnrunner-user").fn("create", "public.test/probe:v1.0.0", "--dry-run=server", "-o", "yaml").ok(probeImage)
	u.kubectl("delete", "configmap", "kpt-function-eval-pod-template", system)
	u.piping(forbid).kubectl("delete", "-f", "-")
	u.kubectl("delete", "configmap", "local-registry-hosting", "-n", "kube-public")
	lookUp := func(host string) result {
		return u.fn("create", strings.Replace(probeImage, registry, host, 1), "--dry-run=server", "-o", "yaml")
	}
	lookUp("localhost:5001").ok("- /probe")

	u.reinstall("--registry-mirror", "mirrored.test=http://"+registry)
	lookUp("mirrored.test").ok("- /probe")
	lookUp("localhost:5001").fails("cannot read the image")
	versions := strings.Fields(u.fn("version").ok().stdout)
	equal(u, versions[3], versions[1])
	u.fn("doctor").ok().lacks("FAIL").lacks("skip")
}

// The packet filter stands in for a network plugin that enforces the runner's two policies.
func TestTheRunnerIsDeployedOnlyWhereItIsClosed(t *testing.T) {
	u := newUser(t)
	defer u.reinstall("--with-runner=false")
	u.fn("install", "--reuse-flags", "--with-runner", "--allow-open-runner=false").fails("does not enforce", "Nothing in")
	u.tryKubectl("get", "deployment", "fnrunner-server", system).fails("NotFound")

	rule := []string{"FORWARD", "-p", "tcp", "-s", "10.244.0.0/16", "--dport", "9445:9446", "-j", "REJECT"}
	u.run(append([]string{"iptables", "-I"}, rule...)...).ok()
	installed := u.fn("install", "--reuse-flags", "--with-runner", "--allow-open-runner=false")
	examined := u.fn("doctor")
	u.run(append([]string{"iptables", "-D"}, rule...)...).ok()
	installed.ok("The runner serves")
	examined.ok("ok    runner       a pod of this namespace cannot call it")
	u.fn("doctor").fails("FAIL  runner       any pod can make it run any image")
}
