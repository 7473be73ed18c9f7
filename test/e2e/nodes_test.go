package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func (u *user) cluster(command string) {
	u.Helper()
	u.run(filepath.Join(root, "test/cluster/cluster.sh"), command).ok()
}

// twoNodes has the servers and two functions spread over both, and returns the runner on the first.
func twoNodes(t *testing.T) (u *user, runnerAddress string) {
	if os.Getenv("E2E_SOAK") == "" {
		t.Skip("it runs with `make soak`")
	}
	u = newUser(t)
	u.cluster("add-node")
	t.Cleanup(func() {
		u.must(execute(filepath.Join(root, "test/cluster/cluster.sh"), "remove-node"))
		u.must(execute(plugin, "install", "--registry", registry, "--with-runner=false", "--allow-open-runner=false"))
	})
	u.reinstall("--with-runner")
	u.kubectl("rollout", "restart", "deployment/fnrunner-webhook", system)
	u.reinstall("--with-runner")
	u.fn("create", probeImage, "--replicas", "2").ok()
	runnerAddress = u.kubectl("get", "pods", system, "-l", "app.kubernetes.io/name=fnrunner-server",
		"--field-selector", "spec.nodeName=node", "-o", "jsonpath={.items[0].status.podIP}:9445")
	nodesOf := func(args ...string) []string {
		get := []string{"get", "pods", "-o", "jsonpath={.items[*].spec.nodeName}"}
		return slices.Compact(sortedWords(u.kubectl(append(get, args...)...)))
	}
	both := []string{"node", "node-2"}
	equal(u, nodesOf(), both)
	equal(u, nodesOf(system, "-l", "app.kubernetes.io/name=fnrunner-webhook"), both)
	equal(u, nodesOf(system, "-l", "app.kubernetes.io/name=fnrunner-server"), both)
	return u, runnerAddress
}

// A timedLoad knows its slowest call.
type timedLoad struct {
	*load
	name    string
	mu      sync.Mutex
	slowest time.Duration
}

func (u *user) startTimedLoad(name string, callers int, call func(n int32) error) *timedLoad {
	l := &timedLoad{name: name}
	l.load = u.startLoad(callers, func(_ int, n int32) error {
		begun := time.Now()
		err := call(n)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.slowest = max(l.slowest, time.Since(begun))
		return err
	})
	return l
}

func (u *user) startSteadyLoad(runnerAddress string) []*timedLoad {
	eval := func(flags ...string) func(int32) error {
		return func(n int32) error {
			r := u.probe(append(flags, "--", "sleep=300ms", fmt.Sprint("say=", n))...)
			if r.status != 0 || !strings.Contains(r.stderr, fmt.Sprintf("say=%d\n", n)) {
				return fmt.Errorf("%s", r)
			}
			return nil
		}
	}
	conn := u.dial(runnerAddress)
	loads := []*timedLoad{
		u.startTimedLoad("plugins", 3, eval()),
		u.startTimedLoad("plugins that each need a new pod", 1, eval("--fresh")),
		u.startTimedLoad("the runner", 8, func(n int32) error {
			a := ask(u.Context(), conn, request(probeImage, "sleep=100ms", fmt.Sprint("say=", n)))
			if a.code != codes.OK || !strings.HasSuffix(a.text, fmt.Sprintf("say=%d\n", n)) {
				return fmt.Errorf("%s: %s", a.code, a.text)
			}
			return nil
		}),
	}
	u.await("the runner's pods on both nodes", func() bool {
		nodes := u.kubectl("get", "pods", "-n", "fnrunner-functions", "-o", "jsonpath={.items[?(@.status.podIP)].spec.nodeName}")
		return slices.Equal(sortedWords(nodes), []string{"node", "node", "node-2", "node-2"})
	})
	for _, l := range loads {
		l.awaitMore(3)
	}
	return loads
}

func (u *user) stopAndReport(loads []*timedLoad) {
	for _, l := range loads {
		l.awaitMore(3)
	}
	for _, l := range loads {
		l.stop()
		u.Logf("%s: %d calls, %d failed, the slowest took %s",
			l.name, l.done.Load(), l.failed.Load(), l.slowest.Round(100*time.Millisecond))
	}
}

func TestNodesDrain(t *testing.T) {
	u, _ := twoNodes(t)
	loads := u.startSteadyLoad("fnrunner-server.fnrunner-system.svc:9445")
	admissions := u.admissionLoad()
	u.kubectl("drain", "node-2", "--force", "--delete-emptydir-data", "--ignore-daemonsets")
	u.stopAndReport(loads)
	admissions.stop()
	t.Logf("%d admissions, %d failed", admissions.done.Load(), admissions.failed.Load())

	// With nowhere left to go, the budgets keep a replica of each server.
	for _, server := range []string{"fnrunner-webhook", "fnrunner-server"} {
		u.kubectl("rollout", "status", "deployment/"+server, system)
	}
	defer u.kubectl("uncordon", "node")
	u.tryKubectl("drain", "node", "--pod-selector", "app.kubernetes.io/name", "--timeout", "15s").fails("disruption budget")
	equal(u, u.kubectl("get", "deployments", system, "-o", "jsonpath={.items[*].status.availableReplicas}"), "1 1")
}

func TestNodesCutOff(t *testing.T) {
	u, runnerAddress := twoNodes(t)
	loads := u.startSteadyLoad(runnerAddress)
	pod := new(corev1.Pod)
	u.must(yaml.Unmarshal([]byte(evaluatorOf(probeImage, "")), pod))
	var refused atomic.Int32
	admissions := u.startLoad(1, func(int, int32) error {
		time.Sleep(100 * time.Millisecond)
		if _, err := client.CoreV1().Pods(u.ns).Create(u.Context(), pod, metav1.CreateOptions{DryRun: []string{"All"}}); err != nil {
			refused.Add(1)
		}
		return nil
	})
	u.cluster("cut")
	u.await("the cluster to notice", func() bool {
		return u.kubectl("get", "node", "node-2", "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}`) != "True"
	})
	u.stopAndReport(loads)
	admissions.stop()
	t.Logf("%d admissions with no retry, %d timed out", admissions.done.Load(), refused.Load())
}
