package engine_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

type fixture struct {
	*testing.T
	node     *testcluster.Node
	registry testcluster.Registry
	client   *kube.Client
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	node := testcluster.NewNode(t)
	client := &kube.Client{CoreV1Interface: node.Client.CoreV1()}
	return fixture{T: t, node: node, registry: testcluster.NewRegistry(t), client: client}
}

// command returns the Engine of a new process.
func (f fixture) command(config engine.Config) *engine.Engine {
	resolver := image.NewResolver(image.Options{})
	pods := pool.New(pool.Options{Client: f.client, Namespace: f.node.Namespace, Router: f.node, Images: resolver, Retries: 2})
	f.Cleanup(pods.Close)
	config.Prefix = f.registry.Prefix()
	config.Registry = resolver
	config.Connect = func() (*pool.Pool, error) { return pods, nil }
	config.Settings.WrapperImage = f.registry.Prefix() + "/wrapper"
	return engine.New(config)
}

func (f fixture) call(e *engine.Engine, name engine.Name) (string, error) {
	function, _, err := e.Open(f.Context(), name)
	if err != nil {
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

func TestProcessesOfOneCommandShareADigest(t *testing.T) {
	f := newFixture(t)
	config := engine.Config{DigestDir: filepath.Join(t.TempDir(), "digests")}
	f.registry.Push("f:dev", "printf one")
	f.want(f.command(config), "f:dev", "one")
	f.registry.Push("f:dev", "printf two")
	f.want(f.command(engine.Config{}), "f:dev", "two")
	f.want(f.command(config), "f:dev", "one")
}

func TestATagThatCannotBeCheckedFails(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:dev", "printf one")
	f.want(f.command(engine.Config{}), "f:dev", "one")
	f.registry.Close()
	got, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:dev"})
	want := []problem.Reason{problem.ImageLookup, problem.TagUnchecked}
	if got != "" || !cmp.Equal(problem.Reasons(err), want) {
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

// staleReads answers the first read of a ConfigMap as a kept connection might: as if it did not exist yet.
type staleReads struct {
	corev1client.CoreV1Interface
	seen *sync.Map
}

type staleConfigMaps struct {
	corev1client.ConfigMapInterface
	isFirst bool
}

func (s staleReads) ConfigMaps(namespace string) corev1client.ConfigMapInterface {
	_, wasRead := s.seen.LoadOrStore(namespace, true)
	return staleConfigMaps{ConfigMapInterface: s.CoreV1Interface.ConfigMaps(namespace), isFirst: !wasRead}
}

func (s staleConfigMaps) Get(ctx context.Context, name string, options metav1.GetOptions) (*corev1.ConfigMap, error) {
	if s.isFirst {
		name = "absent"
	}
	return s.ConfigMapInterface.Get(ctx, name, options)
}

func TestAStaleTemplateGivesNoAnswer(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:v1.0.0", "printf $POD")
	before, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:v1.0.0"})
	if err != nil {
		t.Fatal(err)
	}
	template := &corev1.ConfigMap{Data: map[string]string{"template": "metadata: {labels: {team: a}}"}}
	template.Name = podspec.DefaultTemplate
	if _, err := f.node.Client.CoreV1().ConfigMaps(f.node.Namespace).
		Create(t.Context(), template, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}

	f.client = &kube.Client{
		CoreV1Interface:  staleReads{CoreV1Interface: f.node.Client.CoreV1(), seen: new(sync.Map)},
		CachesFirstReads: true,
	}
	if after, err := f.call(f.command(engine.Config{}), engine.Name{Image: "f:v1.0.0"}); err != nil || after == before {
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
		plan, err := engine.NewPlan(target, podspec.Template{}, podspec.Settings{PullPolicy: c.policy}, scripts)
		if err := errors.Join(targetErr, err); err != nil || plan.IsChecked != c.want || plan.IsPinned != c.want {
			t.Errorf("%+v: got %+v and the error %v", c, plan, err)
		}
	}
}
