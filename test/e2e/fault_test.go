package e2e

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestMissingImageThenFixed(t *testing.T) {
	u := parallelUser(t)
	ref := registry + "/" + u.ns + "/fn:v1.0.0"
	u.fn("eval", "pkg", "-i", ref).fails("there is no such image", ref)
	// With an explicit command nothing is looked up, and it is the node that fails.
	u.fn("eval", "pkg", "-i", ref, "--entrypoint", "/probe").fails("cannot start", "ErrImagePull")
	equal(u, len(u.pods()), 0)
	u.untouched()
	u.pushProbe("fn:v1.0.0", edition(""))
	u.fn("eval", "pkg", "-i", ref).ok()
	u.fn("eval", "pkg", "-i", ref, "--entrypoint", "/probe").ok()
}

func TestImageWithoutArgv(t *testing.T) {
	u := parallelUser(t)
	ref, _ := u.pushProbe("fn:v1", v1.Config{})
	u.fn("eval", "pkg", "-i", ref).fails("point 4", "neither ENTRYPOINT nor CMD")
	u.fn("eval", "pkg", "-i", ref, "--entrypoint", "/absent").fails("Failed to execute function", "/absent")
}

func TestCrashLoop(t *testing.T) {
	u := parallelUser(t)
	u.write("bad.yaml", "containers: [{name: function, env: [{name: FNRUNNER_IDLE_TIMEOUT, value: soon}]}]")
	u.probe("--pod-spec", "bad.yaml").fails("crashed with exit code 1", `invalid duration "soon"`)
	equal(u, len(u.pods()), 0)
	u.untouched()
}

func TestMissingSecretThenFixed(t *testing.T) {
	u := parallelUser(t)
	args := []string{"--secret-mount", "api.key:/run/key", "--", "read=/run/key/value"}
	u.probe(args...).fails(`secret "api.key" not found`)
	u.kubectl("create", "secret", "generic", "api.key", "--from-literal", "value=s3")
	equal(u, u.probe(args...).said("read"), "s3 <nil>")
}

func TestMissingRightsNameTheVerb(t *testing.T) {
	u := parallelUser(t)
	limited := u.as("limited", "")
	grant := func(verbs, resource string) {
		name := strings.ReplaceAll(verbs+"-"+strings.ReplaceAll(resource, "/", "-"), ",", "-")
		u.kubectl("create", "role", name, "--verb", verbs, "--resource", resource)
		u.kubectl("create", "rolebinding", name, "--role", name, "--serviceaccount", u.ns+":limited")
	}
	// The authorizer learns of a binding a moment after it is made.
	until := func(text string) {
		u.await(text, func() bool { return strings.Contains(limited.probe().stderr, text) })
	}
	limited.probe().fails(`verb "list" on pods`, "fnrunner-user")
	grant("get,list,watch", "pods")
	until(`verb "create" on pods in`)
	grant("create", "pods")
	until(`verb "create" on pods/portforward`)
	u.untouched()
	grant("get,create", "pods/portforward")
	until("[PASS]")
}

func TestUnschedulablePodShowsTheReason(t *testing.T) {
	u := parallelUser(t)
	r := u.probe("--requests", "cpu=1000", "--pod-ready-timeout", "8s").fails("Waiting for pod", "--pod-ready-timeout")
	equal(u, strings.Count(r.stderr, "Insufficient cpu"), 2)
	equal(u, len(u.pods()), 0)
}

func TestFailingFunctions(t *testing.T) {
	u := parallelUser(t)
	u.probe("--results-dir", "results", "--", "replace=red/blue", "result=too red", "say=oh no", "exit=3").
		fails("[FAIL]", "[error]: too red", "say=oh no", "Exit code: 3")
	equal(u, u.read("results/results.yaml"), `apiVersion: kpt.dev/v1
kind: FunctionResultList
metadata:
  name: fnresults
exitCode: 1
items:
  - image: `+probeImage+`
    stderr: say=oh no
    exitCode: 3
    results:
      - message: too red
        severity: error
`)
	u.probe("--", "print=").fails("the function wrote nothing")
	u.probe("--", "print=junk", "say=why", "exit=2").fails("not a ResourceList", "say=why", "Exit code: 2")
	u.probe("--timeout", "1s", "--", "say=begun", "sleep=1h").fails("timed out after 1s", "--timeout", "say=begun")
	u.untouched()
	u.fn("list").ok("Ready")
	u.probe("--limits", "memory=64Mi", "--", "allocate=500").fails("ran out of memory", "--profile")
	u.untouched()
}

func TestPodLostInMidCall(t *testing.T) {
	lose := func(u *user) {
		u.awaitBusy()
		u.kubectl("exec", u.onlyPod().Name, "--", "/bin/busybox", "sh", "-c", "until [ -e /tmp/begun ]; do sleep 0.1; done")
		u.kubectl("delete", "pod", u.onlyPod().Name, "--grace-period=0", "--force")
	}
	// The first pod hangs, and one that is created after the ConfigMap does not.
	start := func(u *user, flags ...string) job {
		u.write("overlay.yaml", "containers: [{name: function, envFrom: [{configMapRef: {name: go, optional: true}}]}]")
		return u.start(append([]string{plugin, "eval", "pkg", "-i", busyboxImage, "--pod-spec", "overlay.yaml",
			"--entrypoint", `sh -c ': >/tmp/begun; [ -n "$GO" ] || sleep 1000; /bin/busybox sed s/red/blue/'`}, flags...)...)
	}
	t.Run("with network it fails", func(t *testing.T) {
		u := parallelUser(t)
		job := start(u, "--network")
		lose(u)
		job.wait().fails("lost in mid-call")
		u.untouched()
	})
	t.Run("without it is run again", func(t *testing.T) {
		u := parallelUser(t)
		job := start(u)
		u.awaitBusy()
		u.kubectl("create", "configmap", "go", "--from-literal", "GO=1")
		lose(u)
		job.wait().ok()
		equal(u, u.read("pkg/cm.yaml"), strings.Replace(configMap, "red", "blue", 1))
	})
}

// wrapperPID finds the one wrapper whose function has that last argument.
func (u *user) wrapperPID(lastArgument string) int {
	u.Helper()
	found := u.run("pgrep", "-f", "^/wrapper-server-tools/.* "+lastArgument+"$").ok().stdout
	pid, err := strconv.Atoi(strings.TrimSpace(found))
	u.must(err)
	return pid
}

func TestSilentPodIsPassedOver(t *testing.T) {
	u := parallelUser(t)
	host := func() string { return u.probe("--entrypoint", "/probe silent-"+u.ns, "--", "host=").said("host") }
	first := host()
	u.kubectl("wait", "--for", "condition=Ready", "pod/"+first)
	// A frozen wrapper is as silent as one on a dead node.
	pid := u.wrapperPID("silent-" + u.ns)
	u.must(syscall.Kill(pid, syscall.SIGSTOP))
	defer func() { u.must(syscall.Kill(pid, syscall.SIGCONT)) }()
	equal(u, host(), strings.TrimSuffix(first, "0")+"1")
	equal(u, len(u.pods()), 2)
}

func TestInterruptEndsTheFunction(t *testing.T) {
	u := parallelUser(t)
	job := u.startProbe("--", "replace=red/blue", "sleep=1h")
	u.awaitBusy()
	u.must(job.Process.Signal(os.Interrupt))
	job.wait().exits(killed, "interrupted")
	u.untouched()
	u.probe().ok() // the pod runs one call at a time
}

func TestFullDiskChangesNothing(t *testing.T) {
	u := parallelUser(t)
	u.write("pkg/a.yaml", strings.Replace(configMap, "settings", "first", 2))
	u.write("pkg/big.yaml", strings.Replace(configMap, "settings", "big", 2)+"  blob: "+strings.Repeat("x", 600<<10)+"\n")
	u.run("unshare", "--mount", "sh", "-c", `mkdir small && mount -t tmpfs -o size=1m tmpfs small && cp pkg/* small &&
		{ kubectl-fnrunner eval small --exec 'sed s/red/blue/'; status=$?; diff -r pkg small && exit $status; exit 9; }`).
		fails("no space left on device", "no file was changed")
}
