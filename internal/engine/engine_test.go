package engine_test

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A fixture is a namespace with a simulated node, and a registry of functions that are shell scripts.
type fixture struct {
	*testing.T
	node     *testcluster.Node
	registry testcluster.Registry
	cluster  *rest.Config
	cacheDir string
	// cachesFirstReads makes the Engines behave as they do through a kept connection.
	cachesFirstReads bool
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{T: t, node: testcluster.NewNode(t), registry: testcluster.NewRegistry(t), cluster: testcluster.Config()}
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// intercepting returns a fixture whose Engines pass each request to a function, which may change it, before they send it.
func (f fixture) intercepting(intercept func(*http.Request)) fixture {
	f.cluster = rest.CopyConfig(f.cluster)
	f.cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			intercept(req)
			return next.RoundTrip(req)
		})
	})
	return f
}

func (f fixture) createTemplate(text string) {
	template := &corev1.ConfigMap{Data: map[string]string{"template": text}}
	template.Name = templates.DefaultName
	_, err := f.node.Client.CoreV1().ConfigMaps(f.node.Namespace).Create(f.Context(), template, metav1.CreateOptions{})
	f.must(err)
}

// awaitReady waits for the pods' status, which may lag behind their first answers.
func (f fixture) awaitReady() {
	testcluster.Await(f.T, "the pods to be ready", func() bool {
		return !slices.ContainsFunc(f.node.List(), func(pod corev1.Pod) bool { return podstate.Diagnose(&pod).Stage != podstate.Ready })
	})
}

// command returns the Engine of a new process.
func (f fixture) command(config engine.Config) *engine.Engine {
	return engine.ForCommand(f.complete(config), engine.Command{})
}

// complete gives a Config the fixture's registry, and the pool of a new process.
func (f fixture) complete(config engine.Config) engine.Config {
	resolver := image.NewResolver(image.Options{})
	client, err := kube.NewClient(f.cluster)
	f.must(err)
	client.CachesFirstReads = f.cachesFirstReads
	pods := pool.New(pool.Options{
		Client:    client,
		Namespace: f.node.Namespace,
		Router:    &pool.PortForward{Config: f.cluster},
		Images:    resolver,
		Retries:   pool.DefaultRetries,
		CacheDir:  f.cacheDir,
	})
	f.Cleanup(pods.Close)
	config.Prefix = f.registry.Prefix()
	config.Registry = resolver
	config.Pool = pods
	config.Settings.WrapperImage = f.registry.Prefix() + "/wrapper"
	return config
}

func (f fixture) call(e *engine.Engine, name engine.Name) (string, error) {
	function, _, err := e.Open(f.Context(), name)
	if err != nil {
		return "", err
	}
	if err := function.Prepare(f.Context(), nil); err != nil {
		return "", err
	}
	out, err := function.Evaluate(f.Context(), evaluator.Call{})
	return string(out.Stdout), err
}

func (f fixture) want(e *engine.Engine, image, want string) {
	f.Helper()
	if got, err := f.call(e, engine.Name{Image: image}); err != nil || got != want {
		f.Errorf("got %q and the error %v, want %q", got, err, want)
	}
}

func withPolicy(policy corev1.PullPolicy) engine.Config {
	return engine.Config{Settings: podspec.Settings{PullPolicy: policy}}
}

func TestPullPolicySaysWhichTagsAreChecked(t *testing.T) {
	for _, c := range []struct {
		policy    corev1.PullPolicy
		tag, want string
	}{
		{"", "dev", "two"},
		{"", "v1.2", "two"},
		{"", "v1.2.3", "one"},
		{corev1.PullAlways, "v1.2.3", "two"},
		{corev1.PullIfNotPresent, "dev", "one"},
	} {
		t.Run(fmt.Sprint(c.policy, " ", c.tag), func(t *testing.T) {
			f := newFixture(t)
			name := "f:" + c.tag
			f.registry.Push(name, "printf one")
			f.want(f.command(engine.Config{}), name, "one")
			f.registry.Push(name, "printf two")
			f.want(f.command(withPolicy(c.policy)), name, c.want)
			testcluster.Await(t, "one pod to be left", func() bool { return len(f.node.List()) == 1 })
		})
	}
}

func TestACommandKeepsItsDigestWhenAnotherReplacesItsPod(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:dev", "printf one")
	long := f.command(engine.Config{})
	f.want(long, "f:dev", "one")
	old := f.node.List()[0]

	f.registry.Push("f:dev", "printf two")
	f.want(f.command(engine.Config{}), "f:dev", "two")
	testcluster.Await(t, "the old pod to go", func() bool {
		return !slices.ContainsFunc(f.node.List(), func(pod corev1.Pod) bool { return pod.UID == old.UID })
	})
	f.want(long, "f:dev", "one")
	f.want(f.command(engine.Config{}), "f:dev", "two")
}

func TestACallWithSideEffectsNeverRunsInAnOutdatedPod(t *testing.T) {
	f := newFixture(t)
	config := engine.Config{Settings: podspec.Settings{Network: true}}
	f.registry.Push("f:dev", "echo one >>effects; printf one")
	f.want(f.command(config), "f:dev", "one")
	f.awaitReady()
	f.registry.Push("f:dev", "echo two >>effects; cat effects")

	// Delay the confirmation, so that a speculative call would have time to run.
	var reads atomic.Int32
	slow := f.intercepting(func(req *http.Request) {
		if strings.Contains(req.URL.Path, "/configmaps/") && reads.Add(1) > 2 {
			time.Sleep(time.Second)
		}
	})
	slow.cachesFirstReads = true
	f.want(slow.command(config), "f:dev", "one\ntwo\n")
}

func TestProcessesOfOneCommandShareADigest(t *testing.T) {
	f := newFixture(t)
	command := engine.Command{DigestDir: filepath.Join(t.TempDir(), "digests")}
	f.registry.Push("f:dev", "printf one")
	f.want(engine.ForCommand(f.complete(engine.Config{}), command), "f:dev", "one")
	f.registry.Push("f:dev", "printf two")
	f.want(f.command(engine.Config{}), "f:dev", "two")
	f.want(engine.ForCommand(f.complete(engine.Config{}), command), "f:dev", "one")
}

func TestATagThatCannotBeCheckedFails(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:dev", "printf one")
	f.want(f.command(engine.Config{}), "f:dev", "one")
	f.registry.Close()
	got, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:dev"})
	if got != "" || problem.ReasonOf(err) != problem.TagUnchecked {
		t.Errorf("got %q and the error %v", got, err)
	}
	f.want(f.command(withPolicy(corev1.PullIfNotPresent)), "f:dev", "one")
}

func TestARangeThatNoTagMeetsFails(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:latest", "printf latest")
	got, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f", Tag: "~2.1"})
	if err == nil || !strings.Contains(err.Error(), `is in the range "~2.1"`) {
		t.Errorf("got %q and the error %v", got, err)
	}
}

func TestAGivenCommandGetsANewPodForAFloatingTag(t *testing.T) {
	f := newFixture(t)
	config := engine.Config{Settings: podspec.Settings{Entrypoint: []string{"sh", "-c", "printf $POD"}}}
	for name, isShared := range map[string]bool{"f:dev": false, "f:v1.0.0": true} {
		first, firstErr := f.call(f.command(config), engine.Name{Image: name})
		second, err := f.call(f.command(config), engine.Name{Image: name})
		if err := errors.Join(firstErr, err); err != nil || (first == second) != isShared {
			t.Errorf("%s ran in %s and %s, with the error %v", name, first, second, err)
		}
	}
}

func TestAStaleTemplateGivesNoAnswer(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:v1.0.0", "printf $POD")
	before, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:v1.0.0"})
	f.must(err)
	f.createTemplate("metadata: {labels: {team: a}}")

	// A kept connection may answer the first read of a ConfigMap as if it did not exist yet.
	var seen sync.Map
	stale := f.intercepting(func(req *http.Request) {
		if _, wasRead := seen.LoadOrStore(req.URL.Path, true); !wasRead && strings.Contains(req.URL.Path, "/configmaps/") {
			req.URL.Path += "-absent"
		}
	})
	stale.cachesFirstReads = true
	if after, err := f.call(stale.command(engine.Config{}), engine.Name{Image: "f:v1.0.0"}); err != nil || after == before {
		t.Errorf("the pod %s answered, with the error %v", after, err)
	}
}

func TestWhichRuntimesAreChecked(t *testing.T) {
	for _, c := range []struct {
		images []string
		policy corev1.PullPolicy
		want   bool
	}{
		{nil, "", false},
		{nil, corev1.PullAlways, true},
		{[]string{"r.test/python:dev"}, "", true},
		{[]string{"r.test/python:dev"}, corev1.PullIfNotPresent, false},
		{[]string{"r.test/python:3.13.1"}, "", false},
	} {
		scripts := script.Policy{Images: c.images}
		target, targetErr := engine.Naming{Scripts: scripts}.Runtime(engine.Name{Image: "fnrunner.internal/python"})
		config := withPolicy(c.policy)
		config.Scripts = scripts
		config.Templates = fixedTemplate{}
		plan, err := engine.New(config).Plan(t.Context(), target)
		if err := errors.Join(targetErr, err); err != nil || plan.IsChecked != c.want || plan.IsPinned != c.want {
			t.Errorf("%+v: got %+v and the error %v", c, plan, err)
		}
	}
}

func TestARefusedPodFailsThePlan(t *testing.T) {
	refusal := errors.New("no ServiceAccount may be used")
	e := engine.New(engine.Config{
		Templates: fixedTemplate{},
		Settings:  podspec.Settings{ServiceAccount: "ci"},
		CheckPod: func(pod *corev1.Pod) error {
			if pod.Spec.ServiceAccountName != "" {
				return refusal
			}
			return nil
		},
	})
	function, _, err := e.Open(t.Context(), engine.Name{Image: "registry.example/f:v1.0.0"})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := function.Evaluate(t.Context(), evaluator.Call{}); !errors.Is(err, refusal) {
		t.Errorf("got %v", err)
	}
}
