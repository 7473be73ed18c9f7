package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
)

func probeStep(config string) string {
	return "{image: '" + probeImage + "', configMap: {" + config + "}}"
}

// writeSlowRoots writes packages below ./repo, whose one step waits for a second.
func (u *user) writeSlowRoots(roots int) {
	for i := range roots {
		u.write(fmt.Sprintf("repo/%04d/Kptfile", i), kptfile("mutators: ["+probeStep("sleep: 1s")+"]"))
		u.write(fmt.Sprintf("repo/%04d/apps.yaml", i), tenDeployments())
	}
}

func TestASlowFunctionGrowsToTheTemplatesLimit(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "configmap", templates.DefaultName, "--from-literal", "maxPods=3")
	u.writeSlowRoots(24)
	u.run("script", "-qec", plugin+" render -R repo", "/dev/null").ok(" of 24 packages done, on ")
	var ttls []time.Duration
	for _, pod := range u.pods() {
		ttls = append(ttls, podspec.TTL(pod))
	}
	equal(u, ttls, []time.Duration{podspec.DefaultTTL, 90 * time.Second, 90 * time.Second})

	u.fn("create", probeImage, "--replicas", "2").ok()
	equal(u, len(u.pods()), 4)
}

func TestSeparateCallersGrowAFunction(t *testing.T) {
	u := parallelUser(t)
	u.probe().ok()
	var callers []job
	for range 4 {
		callers = append(callers, u.startProbe("--", "sleep=3s"))
	}
	for _, caller := range callers {
		caller.wait().ok()
	}
	equal(u, len(u.pods()) > 1, true)
}

func TestAddedPodsMakeRoomInAQuota(t *testing.T) {
	u := parallelUser(t)
	u.kubectl("create", "quota", "two", "--hard", "pods=2")
	u.kubectl("wait", "--for", "jsonpath={.status.hard.pods}=2", "quota/two")
	u.writeSlowRoots(8)
	u.fn("render", "-R", "repo").ok()
	equal(u, len(u.pods()), 2)
	u.fn("eval", "pkg", "-i", setNamespace, "--", "namespace=room").ok()
}

func TestPendingPodsOnlySlowTheWork(t *testing.T) {
	u := parallelUser(t)
	// A node has room for only one pod with this port.
	u.write("one.yaml", "containers: [{name: function, ports: [{containerPort: 7001, hostPort: 27001}]}]\n")
	u.writeSlowRoots(25) // So much work is worth another pod, however slowly a busy machine starts one.
	u.fn("render", "-R", "repo", "--pod-spec", "one.yaml").ok().lacks("Waiting for pod")
	contains(u, u.kubectl("get", "events", "-o", "jsonpath={.items[*].reason}"), "FailedScheduling")
	equal(u, len(u.pods()), 1)
}
