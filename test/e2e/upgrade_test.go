package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func released(name string) string { return filepath.Join(root, "test", "compat", "released", name) }

// The released objects run this release's images here, which is all that differs from a cluster that has the release.
func TestUpgrade(t *testing.T) {
	u := newUser(t)
	defer u.reinstall("--with-runner=false")
	certificate := func() string {
		return u.kubectl("get", "secret", "fnrunner-webhook", system, "-o", "jsonpath={.data}")
	}
	objects := regexp.MustCompile(`registry.example/released/([\w-]+):\S+`).
		ReplaceAllStringFunc(u.read(released("installed/91dc6d6.yaml")), func(image string) string {
			name, _, _ := strings.Cut(filepath.Base(image), ":")
			return ourImage(name)
		})
	u.piping(objects).run("kubectl", "apply", "--server-side", "--field-manager=fnrunner", "--force-conflicts", "-f", "-").ok()
	before := certificate()

	u.fn("install", "--reuse-flags", "--registry", registry).ok("The runner serves")
	equal(u, certificate(), before)
	u.tryAdmit(evaluatorOf("other.test/fn:v1", "")).fails("--allowed-images")
	u.fn("doctor").ok("warn  runner")
}

func TestWhatTheLastReleaseStoredStillOpens(t *testing.T) {
	u := parallelUser(t)
	for flag, pattern := range map[string]string{"--template-file": "templates/*", "--pod-spec": "overlays/*"} {
		files, err := filepath.Glob(released(pattern))
		u.must(err)
		equal(u, len(files) > 1, true)
		for _, file := range files {
			u.fn("create", probeImage, flag, file, "--dry-run=client", "-o", "yaml").ok("kind: Pod")
		}
	}
	u.probe("--template-file", released("templates/podtemplate.yaml"), "--pod-spec", released("overlays/security-context.yaml"),
		"--", "id=").ok("id=2000 3000")

	u.write("shim/fnrunner-shim.json", u.read(released("fnrunner-shim.json")))
	u.run("cp", plugin, "shim/docker").ok()
	u.piping(string(request("", "say=hi").GetResourceList())).run("shim/docker", "run", "--rm", "-i", probeImage).ok("say=hi")
	contains(u, u.kubectl("get", "pods", "-l", "from=released", "-o", "yaml"), "7m0s")
}
