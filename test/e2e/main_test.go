// Package e2e tests the built programs, as a user runs them, on a real cluster.
// `make e2e` starts that cluster and runs this package inside its network.
//
// Each test has a namespace. Those that change the whole cluster do not call
// t.Parallel, and so run alone.
package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	node     = "10.200.0.1"
	registry = node + ":5000"
	catalog  = registry + "/fn"
	// killed is the exit status of a process that died of a signal.
	killed = -1
	// patience bounds every wait. It is far above what any takes on a busy machine.
	patience = 3 * time.Minute
)

var (
	root, _ = filepath.Abs("../..")
	plugin  = filepath.Join(root, "bin", "kubectl-fnrunner")
	// functions holds the catalog's binaries and the probe.
	functions    = filepath.Join(root, ".cache", "functions", runtime.GOARCH)
	config       *rest.Config
	client       kubernetes.Interface
	wrapperImage string
)

func TestMain(m *testing.M) {
	if os.Getenv("E2E") == "" {
		flag.Parse()
		_ = flag.Set("test.run", "^TestCluster$") // the flag exists
	} else if err := setUp(); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// TestCluster stands for all of the tests where there is no cluster.
func TestCluster(t *testing.T) {
	if client == nil {
		t.Skip("the end-to-end tests run with `make e2e`")
	}
	newUser(t).fn("version").ok().lacks("not installed")
}

func setUp() (err error) {
	if config, err = clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")); err != nil {
		return err
	}
	config.QPS = -1
	client = kubernetes.NewForConfigOrDie(config)
	ctx := context.Background()
	if err := install(); err != nil {
		return err
	}
	if err := execute(filepath.Join(root, ".cache", "push"), catalog, filepath.Dir(functions), runtime.GOARCH); err != nil {
		return err
	}
	webhook, err := client.AppsV1().Deployments("fnrunner-system").Get(ctx, "fnrunner-webhook", metav1.GetOptions{})
	if err != nil {
		return err
	}
	wrapperImage = webhook.Spec.Template.Spec.Containers[0].Env[0].Value
	return pushSharedImages()
}

func install() error { return execute(plugin, "install", "--registry", registry) }

func execute(argv ...string) error {
	if out, err := exec.CommandContext(context.Background(), argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", argv[0], err, out)
	}
	return nil
}

// A user is one test's namespace and working directory.
type user struct {
	testing.TB
	ns, dir string
	env     []string
	stdin   string
}

var namespaces atomic.Int32

func newUser(t testing.TB) *user {
	t.Helper()
	u := &user{TB: t, ns: fmt.Sprintf("t%d-%d", os.Getpid(), namespaces.Add(1)), dir: t.TempDir()}
	u.env = []string{"FNRUNNER_NAMESPACE=" + u.ns, "KPT_IMAGE_PREFIX=" + catalog}
	u.kubectl("create", "namespace", u.ns)
	t.Cleanup(func() {
		ctx := context.Background()
		_ = client.CoreV1().
			Pods(u.ns).
			DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}, metav1.ListOptions{})
		_ = client.CoreV1().Namespaces().Delete(ctx, u.ns, metav1.DeleteOptions{})
	})
	u.await("the default service account", func() bool {
		_, err := client.CoreV1().ServiceAccounts(u.ns).Get(t.Context(), "default", metav1.GetOptions{})
		return err == nil
	})
	u.write("pkg/cm.yaml", configMap)
	return u
}

func parallelUser(t *testing.T) *user {
	t.Helper()
	t.Parallel()
	return newUser(t)
}

const configMap = "# The settings.\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\n" +
	"  namespace: old # for now\n\ndata:\n  colour: red\n"

func (u *user) with(env ...string) *user {
	other := *u
	other.env = append(other.env[:len(other.env):len(other.env)], env...)
	return &other
}

func (u *user) piping(stdin string) *user {
	other := *u
	other.stdin = stdin
	return &other
}

// A result is what a command left behind.
type result struct {
	t              testing.TB
	argv           []string
	stdout, stderr string
	status         int
}

// A job is a command that is under way.
type job struct {
	*exec.Cmd
	wait func() result
}

func (u *user) start(argv ...string) job {
	u.Helper()
	ctx, cancel := context.WithTimeout(u.Context(), patience)
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = u.dir
	cmd.Env = append(os.Environ(), u.env...)
	cmd.WaitDelay = time.Second
	cmd.Stdin = strings.NewReader(u.stdin)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	u.must(cmd.Start())
	return job{cmd, func() result {
		defer cancel()
		_ = cmd.Wait()
		return result{u.TB, argv, stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
	}}
}

func (u *user) run(argv ...string) result { return u.start(argv...).wait() }

// fn runs the plugin.
func (u *user) fn(args ...string) result { return u.run(append([]string{plugin}, args...)...) }

// probe evaluates the probe function on the user's package.
func (u *user) probe(args ...string) result { return u.startProbe(args...).wait() }

func (u *user) startProbe(args ...string) job {
	return u.start(append([]string{plugin, "eval", "pkg", "-i", probeImage}, args...)...)
}

func (u *user) tryKubectl(args ...string) result {
	// kubectl 1.30 takes a stream that begins with a brace for JSON.
	if strings.HasPrefix(u.stdin, "{") {
		u = u.piping("---\n" + u.stdin)
	}
	return u.run(append([]string{"kubectl", "-n", u.ns}, args...)...)
}

func (u *user) kubectl(args ...string) string {
	u.Helper()
	return u.tryKubectl(args...).ok().stdout
}

func (u *user) apply(manifest string) {
	u.Helper()
	u.piping(manifest).kubectl("apply", "-f", "-")
}

func (r result) String() string {
	return fmt.Sprintf("%q: exit status %d\nstdout: %.3000s\nstderr: %.3000s", r.argv, r.status, r.stdout, r.stderr)
}

// exits checks the status, and that the output has each text.
func (r result) exits(status int, texts ...string) result {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("want exit status %d from %s", status, r)
	}
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.t.Fatalf("want %q from %s", text, r)
		}
	}
	return r
}

func (r result) ok(texts ...string) result {
	r.t.Helper()
	return r.exits(0, texts...)
}

func (r result) fails(texts ...string) result {
	r.t.Helper()
	return r.exits(1, texts...)
}

func (r result) lacks(text string) result {
	r.t.Helper()
	if strings.Contains(r.stdout+r.stderr, text) {
		r.t.Fatalf("want no %q from %s", text, r)
	}
	return r
}

// said returns the value of the probe's first report with that key.
func (r result) said(key string) string {
	r.t.Helper()
	for line := range strings.Lines(r.ok().stderr) {
		if value, ok := strings.CutPrefix(strings.TrimSpace(line), key+"="); ok {
			return value
		}
	}
	r.t.Fatalf("want a report of %q from %s", key, r)
	return ""
}

func (u *user) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func equal[T any](u *user, got, want T) {
	u.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		u.Fatalf("(-want +got):\n%s", diff)
	}
}

func contains(u *user, text string, wants ...string) {
	u.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			u.Fatalf("want %q in %.6000s", want, text)
		}
	}
}

func sortedWords(text string) []string { return slices.Sorted(slices.Values(strings.Fields(text))) }

func (u *user) await(what string, done func() bool) {
	u.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			u.Fatalf("gave up waiting for %s\n%s", what, u.tryKubectl("get", "pods", "-o", "wide"))
		}
	}
}

func (u *user) write(name, content string) {
	u.Helper()
	name = filepath.Join(u.dir, name)
	u.must(os.MkdirAll(filepath.Dir(name), 0o755))
	u.must(os.WriteFile(name, []byte(content), 0o644))
}

func (u *user) read(name string) string {
	u.Helper()
	if !filepath.IsAbs(name) {
		name = filepath.Join(u.dir, name)
	}
	content, err := os.ReadFile(name)
	u.must(err)
	return string(content)
}

func example(name string) string { return filepath.Join(root, "examples", name) }

// untouched checks that the package is as newUser made it.
func (u *user) untouched() {
	u.Helper()
	entries, err := os.ReadDir(filepath.Join(u.dir, "pkg"))
	u.must(err)
	equal(u, len(entries), 1)
	equal(u, u.read("pkg/cm.yaml"), configMap)
}

// pods returns the namespace's pods that are not being deleted.
func (u *user) pods() (pods []*corev1.Pod) {
	u.Helper()
	list, err := client.CoreV1().Pods(u.ns).List(u.Context(), metav1.ListOptions{})
	u.must(err)
	for i := range list.Items {
		if list.Items[i].DeletionTimestamp == nil {
			pods = append(pods, &list.Items[i])
		}
	}
	return pods
}

func (u *user) onlyPod() *corev1.Pod {
	u.Helper()
	pods := u.pods()
	equal(u, len(pods), 1)
	return pods[0]
}

func (u *user) pod(name string) *corev1.Pod {
	u.Helper()
	pod, err := client.CoreV1().Pods(u.ns).Get(u.Context(), name, metav1.GetOptions{})
	u.must(err)
	return pod
}

// awaitBusy returns when one of the namespace's pods is running a call.
func (u *user) awaitBusy() {
	u.Helper()
	u.await("a call to begin", func() bool { return strings.Contains(u.fn("list").stdout, " Busy ") })
}

// as returns the user with the rights of a new service account, bound to a ClusterRole if one is named.
func (u *user) as(account, clusterRole string) *user {
	u.Helper()
	u.kubectl("create", "serviceaccount", account)
	name := "system:serviceaccount:" + u.ns + ":" + account
	if clusterRole != "" {
		u.kubectl("create", "rolebinding", account, "--clusterrole", clusterRole, "--user", name)
		u.await("the binding", func() bool { return u.tryKubectl("auth", "can-i", "create", "pods", "--as", name).status == 0 })
	}
	return u.with("FNRUNNER_AS=" + name)
}
