package e2e

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	soakImages, soakCallers = 50, 64
	// soakCalls are made after the faults that restart a server, so that memory has time to creep.
	soakCalls    = 20000
	soakDeadline = 110 * time.Second
)

// A soak is load on two runners, in which each call checks its own answer.
type soak struct {
	*runner
	images []string
	mu     sync.Mutex
	// failures counts by reason, and late is the most that a call outlived its deadline by.
	failures map[string]int
	late     time.Duration
}

// call returns an error only for a wrong answer. One call in 500 hangs, and must be cut off.
func (s *soak) call(conn *grpc.ClientConn, n int32) error {
	i := rand.N(soakImages)
	limit := soakDeadline
	req := request(s.images[i], "1env=EDITION", fmt.Sprint("2say=", n))
	want := answer{codes.OK, fmt.Sprintf("%senv=%d\nsay=%d\n", req.GetResourceList(), i, n)}
	hangs := n%500 == 0
	if hangs {
		req = request(s.images[i], "sleep=1h")
		limit = time.Second
	}
	ctx, cancel := context.WithTimeout(s.Context(), limit)
	defer cancel()
	begun := time.Now()
	got := ask(ctx, conn, req)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.late = max(s.late, time.Since(begun)-limit)
	switch {
	case hangs && got.code == codes.DeadlineExceeded:
	case got.code != codes.OK:
		s.failures[fmt.Sprintf("%s: %.160s", got.code, strings.ReplaceAll(got.text, s.images[i], "IMAGE"))]++
	case hangs || got != want:
		return fmt.Errorf("got %q, want %q", got.text, want.text)
	}
	return nil
}

// viaPlugin, with --fresh, needs the webhook for each call.
func (s *soak) viaPlugin(u *user, n int32, flags ...string) error {
	r := u.probe(append(flags, "--", fmt.Sprint("say=", n))...)
	if r.status == 0 && !strings.Contains(r.stderr, fmt.Sprintf("say=%d\n", n)) {
		return fmt.Errorf("wrong answer: %s", r)
	}
	if r.status != 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failures[fmt.Sprintf("plugin: %.300s", r.stderr)]++
	}
	return nil
}

// deleteAPod alternates between a graceful deletion and a forced one.
func (s *soak) deleteAPod(n int32) error {
	time.Sleep(5 * time.Second)
	pods, err := client.CoreV1().Pods(s.fns.ns).List(s.Context(), metav1.ListOptions{})
	if err == nil && len(pods.Items) > 0 {
		// It may have gone by itself.
		_ = client.CoreV1().
			Pods(s.fns.ns).
			Delete(s.Context(), pods.Items[rand.N(len(pods.Items))].Name, *metav1.NewDeleteOptions(int64(n % 2 * 30)))
	}
	return err
}

func killKeepers(u *user) error {
	time.Sleep(10 * time.Second)
	for _, pid := range u.keepers() {
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			return err
		}
	}
	return nil
}

// keeperMemory is in MB.
func (u *user) keeperMemory() float64 {
	u.await("one background process", func() bool { return len(u.keepers()) == 1 })
	size, err := strconv.ParseFloat(strings.TrimSpace(u.run("ps", "-o", "rss=", "-p", strconv.Itoa(u.keeper())).stdout), 64)
	u.must(err)
	return size * 1024 / 1e6
}

func (s *soak) pauseRegistry(during func()) {
	pid, err := strconv.Atoi(strings.TrimSpace(s.read(filepath.Join(filepath.Dir(os.Getenv("KUBECONFIG")), "registry.pid"))))
	s.must(err)
	s.must(syscall.Kill(pid, syscall.SIGSTOP))
	defer func() { s.must(syscall.Kill(pid, syscall.SIGCONT)) }()
	during()
}

func (s *soak) restart(namespace, deployment string) {
	s.kubectl("rollout", "restart", "deployment/"+deployment, "-n", namespace)
	s.kubectl("rollout", "status", "deployment/"+deployment, "-n", namespace, "--timeout", "2m")
}

// metric returns the highest figure of any runner. One that has had no call has no figures for calls.
func (s *soak) metric(name string) float64 {
	var values []float64
	for _, pod := range s.pods() {
		_, rest, found := strings.Cut(s.fetch("http://"+pod.Status.PodIP+":9464/metrics"), "\n"+name+" ")
		if !found {
			continue
		}
		figure, _, _ := strings.Cut(rest, "\n")
		value, err := strconv.ParseFloat(figure, 64)
		s.must(err)
		values = append(values, value)
	}
	if len(values) == 0 {
		s.Fatalf("no runner has the metric %s", name)
	}
	return slices.Max(values)
}

// resident returns the memory of each process of that name, in MB and sorted.
func (u *user) resident(name string) (sizes []float64) {
	for field := range strings.FieldsSeq(u.run("ps", "-o", "rss=", "-C", name).stdout) {
		size, err := strconv.ParseFloat(field, 64)
		u.must(err)
		sizes = append(sizes, size*1024/1e6)
	}
	slices.Sort(sizes)
	return sizes
}

func (s *soak) memory() (runner, wrapper float64) {
	wrappers := s.resident("wrapper-server")
	s.Logf("a runner's heap is collected at %.1f MB, its stacks take %.1f MB, and it has %.0f goroutines",
		s.metric("go_memstats_next_gc_bytes")/1e6, s.metric("go_memstats_stack_inuse_bytes")/1e6, s.metric("go_goroutines"))
	return s.metric("process_resident_memory_bytes") / 1e6, wrappers[len(wrappers)*9/10]
}

func TestSoak(t *testing.T) {
	if os.Getenv("E2E_SOAK") == "" {
		t.Skip("it runs with `make soak`")
	}
	s := &soak{runner: newRunner(newUser(t)), failures: map[string]int{}}
	for i := range soakImages {
		ref, _ := s.pushProbe(fmt.Sprintf("fn-%d:v1", i), edition(strconv.Itoa(i)))
		s.images = append(s.images, ref)
	}
	// So that fifty pods fit on a small node.
	s.kubectl("create", "configmap", "template", "--from-literal",
		"overlays=containers: [{name: function, resources: {requests: {cpu: 1m, memory: 16Mi}}}]")
	s.deploy(
		deployment{
			replicas: 2,
			args:     []string{"--harden", "--function-pod-template=template", "--pod-ttl=75s", "--scan-interval=2s", "--tag-ttl=5s"},
			// Above soakDeadline: a call that waits for a new pod can outlast the default of 30 s.
			patch: "terminationGracePeriodSeconds: 120",
		},
	)
	idle := s.metric("go_goroutines")
	// Each connection is to the Service, as Porch's is, and between them they reach both replicas.
	var conns []*grpc.ClientConn
	for range 8 {
		conns = append(conns, s.dial(s.address))
	}
	begun := time.Now()
	plugins := newUser(t)
	calls := s.startLoad(soakCallers, func(caller int, n int32) error { return s.call(conns[caller%len(conns)], n) })
	evals := s.startLoad(1, func(_ int, n int32) error { return s.viaPlugin(plugins, n, "--fresh") })
	// These share the runner's namespace, and so lose pods too.
	keeping := s.fns.with("FNRUNNER_TTL=75s").keeping()
	kept := s.startLoad(2, func(_ int, n int32) error { return s.viaPlugin(keeping, n) })
	kills := s.startLoad(1, func(int, int32) error { return killKeepers(keeping) })
	calls.awaitMore(2000)
	deletions := s.startLoad(1, func(_ int, n int32) error { return s.deleteAPod(n) })

	s.restart("fnrunner-system", "fnrunner-webhook")
	s.restart(s.ns, "function-runner")
	calls.awaitMore(1000)
	s.pauseRegistry(func() { time.Sleep(15 * time.Second) })
	kills.stop()
	calls.awaitMore(5000)
	keeperBefore := keeping.keeperMemory()
	runnerBefore, wrapperBefore := s.memory()
	for range 10 {
		calls.awaitMore(soakCalls / 10)
	}
	runnerAfter, wrapperAfter := s.memory()
	keeperAfter := keeping.keeperMemory()
	kept.stop()
	deletions.stop()
	evals.stop()
	calls.stop()

	failed := 0
	for _, reason := range slices.Sorted(maps.Keys(s.failures)) {
		failed += s.failures[reason]
		t.Logf("%5d failed with %s", s.failures[reason], reason)
	}
	t.Logf(
		"%d calls and %d evals in %s, with %d pods deleted: %d wrong, %d failed; the latest outlived its deadline by %s",
		calls.done.Load(),
		evals.done.Load(),
		time.Since(begun).
			Round(time.Second),
		deletions.done.Load(),
		calls.failed.Load()+evals.failed.Load(),
		failed,
		s.late.Round(time.Millisecond),
	)
	t.Logf("memory over the last %d calls: a runner %.1f to %.1f MB, a wrapper %.1f to %.1f MB", soakCalls, runnerBefore,
		runnerAfter, wrapperBefore, wrapperAfter)
	t.Logf("%d evals through a kept connection, whose process was killed %d times: %d wrong; it then took %.1f to %.1f MB",
		kept.done.Load(), kills.done.Load(), kept.failed.Load(), keeperBefore, keeperAfter)
	if keeperAfter > 1.25*keeperBefore || runnerAfter > 1.25*runnerBefore || wrapperAfter > 1.25*wrapperBefore {
		t.Error("memory is not flat")
	}
	if failed > int(calls.done.Load())/100 || s.late > time.Second {
		t.Error("too many calls failed, or one was too late")
	}
	// A caller leaves at its deadline whatever the runner does, so the runners' own clocks are asked too.
	equal(s.user, s.metric(`fnrunner_call_duration_seconds_bucket{evaluator="pod",le="118.09800000000001"}`),
		s.metric(`fnrunner_call_duration_seconds_count{evaluator="pod"}`))

	for _, conn := range conns {
		s.must(conn.Close())
	}
	s.await("the functions' processes to end", func() bool { return len(s.resident("probe")) == 0 })
	s.await("the pods and Services to go", func() bool {
		return s.fns.kubectl("get", "pods,services", "-o", "name")+plugins.kubectl("get", "pods", "-o", "name") == "" &&
			len(s.resident("wrapper-server")) == 0
	})
	s.await(fmt.Sprint("the runners to be back at ", idle, " goroutines"),
		func() bool { return s.metric("go_goroutines") <= idle+2 && s.metric("fnrunner_pods") == 0 })
	t.Logf("goroutines: %.0f before, %.0f after", idle, s.metric("go_goroutines"))
}
