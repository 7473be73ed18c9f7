package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestAStepGetsOnlyWhatNamesIt(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "secret", "generic", "s", "--from-literal", "key=hush")
	u.write("data/file", "uploaded")
	step := func(name string) string {
		return "{name: " + name + ", image: '" + probeImage + "', configMap: {1env: WORD, 2glob: /given/*/*}}"
	}
	u.write("pkg/Kptfile", kptfile("mutators: ["+step("first")+", "+step("second")+"]"))
	u.fn("render", "pkg", "--env", "first=WORD=mine", "--mount", "first=src=data,dst=/given/data",
		"--secret-mount", "first=s:/given/secret", "--trace", "trace").ok(`[PASS] "first" (`)
	contains(u, u.read("trace/001-first.stderr"), "env=mine", "/given/data/file", "/given/secret/key")
	equal(u, strings.Contains(u.read("trace/002-second.stderr"), "/given") ||
		strings.Contains(u.read("trace/002-second.stderr"), "mine"), false)

	u.piping(u.read("trace/002-second.input")).fn("run", probeImage).ok("kind: ResourceList", "env=")
}

func TestALocalBuildRunsInTheRealPod(t *testing.T) {
	u := parallelUser(t)
	u.write("pkg/Kptfile", kptfile("mutators: [{image: 'set-namespace:v0.4.5', configMap: {say: local}}]"))
	u.fn("render", "pkg", "--mount", "set-namespace=src="+filepath.Join(functions, "probe")+",dst=/usr/local/bin/function").
		ok("say=local")
}

func TestDocPrintsAFunctionsHelp(t *testing.T) {
	needKpt(t)
	u := parallelUser(t)
	u.fn("doc", probeImage).ok("Usage: give")
	u.fn("doc", setNamespace).fails("may have no help")
	u.fn("shim", "--", "kpt", "fn", "doc", "-i", probeImage).ok("Usage: give")
	equal(u, len(u.pods()), 0)
}

func TestAPodThatCannotServeSaysWhy(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("run", "crashes", "--image", probeImage, "-l", evaluatorLabel, "--env", "FNRUNNER_IDLE_TIMEOUT=soon")
	u.fn("eval", "pkg", "--pod", "crashes").fails("FNRUNNER_IDLE_TIMEOUT")

	u.kubectl("run", "unready", "--image", probeImage, "-l", evaluatorLabel, "--override-type", "strategic",
		"--overrides", `{"spec": {"containers": [{"name": "unready", "readinessProbe": {"tcpSocket": {"port": 1}}}]}}`)
	u.fn("eval", "pkg", "--pod", "unready").ok()
	u.fn("inspect", "unready").ok("State:     NotReady", "readiness probes")

	ref, _ := u.pushProbe("fn:v1.0.0", v1.Config{Entrypoint: []string{"/probe"}})
	u.run("kubectl", "run", u.ns, "-n", "kube-system", "--image", ref, "-l", evaluatorLabel).ok()
	defer u.run("kubectl", "delete", "pod", u.ns, "-n", "kube-system", "--wait=false")
	u.fn("eval", "pkg", "-n", "kube-system", "--pod", u.ns).fails("the fnrunner webhook did not see it")
	u.fn("doctor", "-n", "kube-system", "-o", "json").fails(`"verdict": "warn"`, "pod "+u.ns+" has no wrapper")
}
