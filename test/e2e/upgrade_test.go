package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func releasedPlugin(t testing.TB) string {
	if os.Getenv("RELEASED") == "" {
		t.Skip("this needs the last release, which `make e2e` builds")
	}
	return filepath.Join(os.Getenv("RELEASED"), "bin", "kubectl-fnrunner")
}

func TestUpgrade(t *testing.T) {
	old := releasedPlugin(t)
	u := newUser(t)
	t.Cleanup(func() {
		if t.Failed() { // the tests that follow need this release
			_ = install()
		}
	})
	releasedExample := func(name string) string { return filepath.Join(os.Getenv("RELEASED"), "examples", name) }
	certificate := func() string {
		return u.kubectl("get", "secret", "fnrunner-webhook", "-n", "fnrunner-system", "-o", "jsonpath={.data}")
	}
	u.run(old, "install", "--registry", registry, "--with-runner").ok("is installed")
	releasedCertificate := certificate()
	u.kubectl("create", "configmap", "shaped", "--from-literal",
		"template=spec: {containers: [{name: function, env: [{name: FROM, value: template}]}]}")
	shapes := [][]string{
		nil,
		{"--function-pod-template", "shaped", "--pod-spec", releasedExample("overlays/security-context.yaml")},
		{"--template-file", releasedExample("templates/podtemplate.yaml")},
	}
	// hosts evaluates with each shape, and returns the pods that answered.
	hosts := func(program string, flags ...string) (names []string) {
		for i, shape := range shapes {
			argv := append(append([]string{program, "eval", "pkg", "-i", probeImage}, shape...), flags...)
			r := u.run(append(argv, "--", "host=", "id=", "env=FROM")...)
			if i == 1 {
				r.ok("env=template", "id=2000 3000")
			}
			names = append(names, r.said("host"))
		}
		return names
	}
	viaRunner := func(program string) {
		address := u.kubectl("get", "service", "fnrunner-server", "-n", "fnrunner-system", "-o", "jsonpath={.spec.clusterIP}:9445")
		u.await("the runner", func() bool {
			return strings.Contains(u.run(program, "eval", "pkg", "-i", probeImage, "--runner", address, "--", "say=hi").stderr,
				"say=hi")
		})
	}
	u.run(old, "shim", "--install", "shim", "-n", u.ns, "--pod-spec", releasedExample("overlays/security-context.yaml")).ok()
	viaShim := func() {
		argv := []string{"env", "-u", "FNRUNNER_NAMESPACE", "shim/docker", "run", "--rm", "-i", probeImage}
		u.piping(string(request("", "id=").GetResourceList())).run(argv...).ok("id=2000 3000")
	}

	t.Log("this plugin, with the released cluster side and its warm pods")
	warm := hosts(old)
	uids := u.uids()
	equal(u, hosts(plugin), warm)
	equal(u, u.uids(), uids)
	u.probe("--ttl", "7m").ok()
	u.fn("install", "--reuse-flags").fails("the last install recorded no flags")
	u.fn("doctor").ok()
	viaRunner(plugin)

	t.Log("the released plugin, with this cluster side")
	u.reinstall("--with-runner")
	equal(u, certificate(), releasedCertificate)
	equal(u, hosts(old), warm)
	u.run(old, "eval", "pkg", "-i", probeImage, "--ttl", "8m").ok()
	u.run(old, "doctor").ok()
	viaRunner(old)
	viaShim()

	t.Log("this stand-in for docker, with the released fnrunner-shim.json")
	u.run("cp", "--remove-destination", plugin, "shim/docker").ok()
	viaShim()
	u.reinstall()
}
