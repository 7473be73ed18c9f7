package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDefaultsAreThoseOfDocker(t *testing.T) {
	u := parallelUser(t)
	r := u.probe("--", "dial="+registry, "id=", "glob=/var/run/secrets/*", "write=/probe2<x", "env=FNRUNNER_POD_UID")
	equal(u, []string{r.said("dial"), r.said("id"), r.said("glob"), r.said("write"), r.said("env")}, []string{
		"dial tcp " + registry + ": socket: network is unreachable", "65534 65534", "[]", "open /probe2: read-only file system", "",
	})
	equal(u, u.probe("--network", "--", "dial="+registry).said("dial"), "<nil>")
	equal(u, u.probe("--as-current-user", "--", "id=").said("id"), "0 0")
}

func TestCallsLeaveNothingBehind(t *testing.T) {
	u := parallelUser(t)
	u.write("overlay.yaml",
		"{volumes: [{name: keep, emptyDir: {}}], containers: [{name: function, volumeMounts: [{name: keep, mountPath: "+
			"/tmp/deep/keep}]}]}")
	u = u.with("FNRUNNER_POD_SPEC=overlay.yaml", "MINE=passed on")
	first := u.probe("-e", "SECRET=a=b", "-e", "MINE", "--", "1write=/tmp/a<x", "2write=$HOME/b<x", "3write=$TMPDIR/c<x",
		"4write=/tmp/deep/keep/d<x",
		"5env=SECRET", "6env=MINE", "daemon=").
		ok("env=a=b", "env=passed on", "daemon=<nil>")
	equal(u, strings.Count(first.stderr, "write=<nil>"), 4)
	second := u.probe("--", "1glob=/tmp/*", "2glob=$HOME/[abc]", "3glob=$TMPDIR/[abc]", "4glob=/tmp/deep/keep/*",
		"5glob=/proc/[0-9]*", "env=SECRET").
		ok("glob=[/tmp/deep]\n    glob=[]\n    glob=[]\n    glob=[/tmp/deep/keep/d]\n")
	equal(u, second.said("env"), "")
	equal(u, strings.Count(second.stderr, "/proc/"), 2) // the wrapper and the function
}

func TestSimultaneousCallsShareNoFiles(t *testing.T) {
	for name, c := range map[string]struct {
		file  string
		flags []string
		pods  int
	}{
		"in turn":      {"/tmp/fixed", []string{"--max-pods", "1"}, 1},
		"in more pods": {"/tmp/fixed", []string{"--max-pods", "2"}, 2},
		"side by side": {"$TMPDIR/fixed", []string{"--pod-concurrency", "2"}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			u := parallelUser(t)
			start := func(word, pause string) job {
				return u.startProbe(append(c.flags, "--", "1write="+c.file+"<"+word, "2sleep="+pause, "3read="+c.file)...)
			}
			u.probe(c.flags...).ok()
			one := start("one", "2s")
			two := start("two", "2s")
			equal(u, []string{one.wait().said("read"), two.wait().said("read")}, []string{"one <nil>", "two <nil>"})
			if name != "in turn" { // then a call that never ends holds nobody up
				stuck := start("stuck", "1h")
				u.awaitBusy()
				equal(u, start("three", "0s").wait().said("read"), "three <nil>")
				u.must(stuck.Process.Kill())
				stuck.wait()
			}
			equal(u, len(u.pods()), c.pods)
		})
	}
}

func TestMounts(t *testing.T) {
	u := parallelUser(t)
	u.write("chart/sub/old", "1")
	u.write("values", "first")
	args := []string{
		"--mount",
		"type=bind,src=chart,dst=/tmp/chart",
		"--mount",
		"type=bind,source=values,target=/etc/values",
		"--",
		"glob=/tmp/chart/*/*",
		"read=/etc/values",
		"write=/tmp/chart/x<x",
	}
	u.probe(args...).ok("glob=[/tmp/chart/sub/old]", "read=first <nil>", "read-only file system")
	u.must(os.Rename(filepath.Join(u.dir, "chart/sub/old"), filepath.Join(u.dir, "chart/sub/new")))
	u.write("values", "2nd")
	u.probe(args...).ok("glob=[/tmp/chart/sub/new]", "read=2nd <nil>")
	u.onlyPod()
	u.probe("--mount", "type=bind,src=chart,dst=/c,rw=true").fails("rw=true is not supported")
}

func TestMountsInsideAMount(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "secret", "generic", "key", "--from-literal", "key=secret")
	u.write("rules/main", "outer")
	u.write("rules/extra/hidden", "outer")
	u.write("rules/cache/hidden", "outer")
	u.write("other/more", "inner")
	args := []string{
		"--mount", "type=bind,src=other,dst=/rules/extra", "--mount", "type=bind,src=rules,dst=/rules",
		"--secret-mount", "key:/rules/private/keys", "--writable", "/rules/cache",
		"--", "1glob=/rules/*/*", "2read=/rules/main", "3read=/rules/private/keys/key", "4write=/rules/cache/new<x",
	}
	for range 2 {
		u.probe(args...).ok("glob=[/rules/extra/more /rules/private/keys]", "read=outer <nil>", "read=secret <nil>", "write=<nil>")
	}
	u.onlyPod()
}

func TestCallFailsWhereTheNetworkCannotBeCut(t *testing.T) {
	u := parallelUser(t)
	// 22 is PR_SET_SECCOMP.
	profile := filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "kubelet", "seccomp", "no-filters.json")
	u.must(os.MkdirAll(filepath.Dir(profile), 0o755))
	u.must(os.WriteFile(profile, []byte(`{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [
		{"names": ["prctl"], "action": "SCMP_ACT_ERRNO", "args": [{"index": 0, "value": 22, "op": "SCMP_CMP_EQ"}]}]}`), 0o644))
	u.write("overlay.yaml",
		"containers: [{name: function, securityContext: {seccompProfile: {type: Localhost, localhostProfile: no-filters.json}}}]")
	u.probe("--pod-spec", "overlay.yaml", "--", "say=ran").
		fails("cannot cut the function off from the network", "--network").
		lacks("say=ran")
}
