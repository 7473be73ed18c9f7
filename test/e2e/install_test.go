package e2e

import (
	"strings"
	"testing"
)

func (u *user) reinstall(flags ...string) {
	u.Helper()
	u.fn(append([]string{"install", "--registry", registry}, flags...)...).ok("is installed")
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
	u.fn("doctor").fails("FAIL  webhook      0 of 0 replicas", "FAIL  admission")
	u.probe().ok() // a warm pod does not depend on it

	u.fn("uninstall").ok("is uninstalled")
	equal(u, u.onlyPod().Name, "mine")
	u.tryKubectl("get", "namespaces,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,validatingwebhookconfigurations,"+
		"validatingadmissionpolicies,validatingadmissionpolicybindings", "-o", "name").
		ok().
		lacks("fnrunner")
	u.fn("uninstall").ok("was not installed")
	u.fn("version").ok("Webhook: not installed")
	u.kubectl("delete", "pod", "mine")

	u.probe().fails("kubectl fnrunner install", "--wrapper-image")
	u.probe("--template-file", example("templates/configmap.yaml")).fails("kubectl fnrunner install", "--wrapper-image")
	u.fn("doctor").fails("it is not installed")
	equal(u, len(u.pods()), 0)
	u.untouched()
	u.kubectl("create", "clusterrole", u.ns, "--verb", "create,get,list,watch,delete", "--resource", "pods,pods/portforward")
	tenant := u.as("tenant", u.ns).with("FNRUNNER_WRAPPER_IMAGE=" + wrapperImage)
	equal(u, tenant.probe("--", "say=hi").said("say"), "hi")
	tenant.fn("doctor").ok("ok    round trip")

	// The user's name for the registry leads nowhere from a pod.
	u.kubectl("create", "configmap", "local-registry-hosting", "-n", "kube-public", "--from-literal",
		"localRegistryHosting.v1={host: 'localhost:5001', hostFromClusterNetwork: '"+registry+"'}")
	u.reinstall()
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

func TestInstallRefusesBadInput(t *testing.T) {
	u := parallelUser(t)
	u.fn("install", "--registry", "https://Example/x", "--registry-mirror", "x", "--images", "absent").
		fails("is not a repository", "is not a mirror", "there are no images in absent")
	u.fn("install", "--registry", "127.0.0.1:1/x").fails("cannot push")
}
