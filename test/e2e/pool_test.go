package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestWaitForABusyPodIsToldAndBounded(t *testing.T) {
	u := parallelUser(t)
	holder := u.startProbe("--", "sleep=1h")
	u.awaitBusy()
	u.probe("--max-pods", "1", "--pod-ready-timeout", "8s").fails("Waiting for "+probeImage, "--max-pods", "--pod-ready-timeout")
	equal(u, u.probe("--", "host=").said("host"), u.pods()[1].Name)
	u.must(holder.Process.Signal(os.Interrupt))
	holder.wait().exits(killed, "interrupted")
}

func TestLinkThatDropsIsWaitedFor(t *testing.T) {
	u := parallelUser(t)
	outage := func(l *link) {
		l.drop()
		time.Sleep(2 * time.Second)
		l.down.Store(false)
	}
	l := new(link)
	job := u.over(l).startProbe("--", "replace=red/blue", "sleep=8s")
	u.await("the pod", func() bool { return len(u.pods()) == 1 })
	outage(l) // during its start
	u.awaitBusy()
	outage(l)
	job.wait().ok()
	contains(u, u.read("pkg/cm.yaml"), "blue")
}

func TestStalledLinkIsNamed(t *testing.T) {
	u := parallelUser(t)
	l := new(link)
	job := u.over(l).startProbe("--timeout", "15s", "--", "sleep=1h")
	u.awaitBusy()
	l.stalled.Store(true)
	job.wait().fails("stalled", "check your network").lacks("raise --timeout")
	u.untouched()
}

func TestLeftoversFailNoLaterCall(t *testing.T) {
	u := parallelUser(t)
	// A path of over 4,096 bytes, in directories that their owner cannot enter.
	const script = `case $(cat) in *deep*) cd /tmp; b=/bin/busybox; $b mkdir t; for i in $($b seq 25); do ` +
		`$b mkdir u; $b mv t u/$($b printf %0200d 0); $b chmod 0 u/*; $b mv u t; done;; esac; echo done`
	run := func(input string) result {
		return u.piping(input).fn("run", busyboxImage, "--entrypoint", "sh -c '"+script+"'")
	}
	run("deep").ok("done")
	run("other").ok("done")
	run("other").ok("done")
}

func TestQuotaOnTheNumberOfPods(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "quota", "pods", "--hard", "count/pods=1")
	u.probe("--ttl", "2s").ok()
	u.await("the pod to retire", func() bool { return u.onlyPod().Status.Phase == corev1.PodSucceeded })
	u.write("pkg/Kptfile", kptfile(fmt.Sprintf("mutators: [{image: %q}, {image: %q}]", busyboxImage, probeImage)))
	u.fn("render", "pkg").ok()
	equal(u, len(u.pods()), 1)

	u.kubectl("delete", "pods", "--all")
	u.await("room for another pod", func() bool { return u.tryKubectl("run", "other", "--image", probeImage).status == 0 })
	u.probe().fails("allows no more pods").lacks("pod's size")
}

func TestPruneRemovesAPodThatNeverStarted(t *testing.T) {
	u := parallelUser(t)
	u.write("nowhere.yaml", "nodeSelector: {pool: none}")
	for count, ttl := range []string{"1h", "1s"} {
		job := u.startProbe("--pod-spec", "nowhere.yaml", "--ttl", ttl)
		u.await("its pod", func() bool { return len(u.pods()) > count })
		u.must(job.Process.Kill())
		job.wait()
	}
	u.await("prune", func() bool { return strings.Contains(u.fn("prune").ok().stdout, "deleted (never started)") })
	equal(u, len(u.pods()), 1)
}

func TestWatchFollowsTagsAndMounts(t *testing.T) {
	u := parallelUser(t)
	ref := registry + "/" + u.ns + "/fn:dev"
	u.write("mounted/file.txt", "first")
	job := u.start("sh", "-c", `exec "$@" >log 2>&1`, "sh", plugin, "eval", "pkg", "-i", ref, "--watch",
		"--mount", "type=bind,src=mounted,dst=/mounted", "--", "env=EDITION", "read=/mounted/file.txt")
	awaitLog := func(text string) {
		u.await(text, func() bool {
			log, _ := os.ReadFile(filepath.Join(u.dir, "log"))
			return strings.Contains(string(log), text)
		})
	}
	awaitLog("there is no such image")
	u.pushProbe("fn:dev", edition("one"))
	u.write("mounted/file.txt", "second")
	awaitLog("read=second")
	u.pushProbe("fn:dev", edition("two"))
	u.write("pkg/cm.yaml", configMap+"  more: x\n")
	awaitLog("env=two")
	u.must(job.Process.Signal(os.Interrupt))
	job.wait().exits(killed)
}

func TestLibraryExample(t *testing.T) {
	u := parallelUser(t)
	program := filepath.Join(root, ".cache", "filter")
	out := u.piping(configMap).run(program, "-namespace", u.ns, setNamespace, "new").ok().stdout
	contains(u, out, "# The settings.\n", "namespace: new # for now\n")
}
