//go:build unix

package fnruntime

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A fixture is a namespace, and a registry of functions that are shell scripts.
type fixture struct {
	*testing.T
	node     *testcluster.Node
	registry testcluster.Registry
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	return fixture{T: t, node: testcluster.NewNode(t), registry: testcluster.NewRegistry(t)}
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) runtime(options Options) *Runtime {
	options.Namespace = f.node.Namespace
	options.ImagePrefix = f.registry.Prefix()
	r, err := New(testcluster.Config(), options)
	f.must(err)
	f.Cleanup(r.Close)
	return r
}

func (f fixture) function(image string, options Options) *Function {
	options.WrapperImage = "registry.example/wrapper"
	function, err := f.runtime(options).Function(f.Context(), image)
	f.must(err)
	return function
}

func (f fixture) run(function *Function) (string, error) {
	var out strings.Builder
	err := function.Run(f.Context(), strings.NewReader("kind: ResourceList\nitems: []\n"), &out)
	return out.String(), err
}

func (f fixture) wantOutput(function *Function, want string) {
	f.Helper()
	if got, err := f.run(function); err != nil || got != want {
		f.Errorf("got %q and the error %v, want %q", got, err, want)
	}
}

func TestAFunctionKeepsItsVersion(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("f:dev", "printf one")
	first := f.function("f:dev", Options{})
	f.wantOutput(first, "one")
	f.registry.Push("f:dev", "printf two")
	f.wantOutput(f.function("f:dev", Options{}), "two")
	f.wantOutput(first, "one")
}

func TestAFailureToResolveDoesNotLast(t *testing.T) {
	f := newFixture(t)
	function := f.function("f:dev", Options{})
	if _, err := f.run(function); !errors.Is(err, ErrImagePull) {
		t.Errorf("got %v", err)
	}
	f.registry.Push("f:dev", "printf one")
	f.wantOutput(function, "one")
}

func TestNamespacesTemplateShapesThePod(t *testing.T) {
	f := newFixture(t)
	template := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: templates.DefaultName},
		Data:       map[string]string{"template": "metadata: {labels: {team: a}}"},
	}
	_, err := f.node.Client.CoreV1().ConfigMaps(f.node.Namespace).Create(t.Context(), template, metav1.CreateOptions{})
	f.must(err)
	f.registry.Push("f:v1.0.0", "printf one")
	f.wantOutput(f.function("f:v1.0.0", Options{}), "one")
	if pods := f.node.List(); len(pods) != 1 || pods[0].Labels["team"] != "a" {
		t.Errorf("got %v", pods)
	}
}

func TestErrorsHaveTypes(t *testing.T) {
	f := newFixture(t)
	f.registry.Push("fails:v1.0.0", "printf results; echo why >&2; exit 3")
	f.registry.Push("silent:v1.0.0", "true")
	f.registry.Push("null:v1.0.0", `printf '# nothing\n---\nnull\n'`)
	f.registry.Push("slow:v1.0.0", "sleep 1000")

	out, err := f.run(f.function("fails:v1.0.0", Options{}))
	if exit, ok := errors.AsType[*ExitError](err); !ok || *exit != (ExitError{Code: 3, Stderr: "why\n"}) || out != "results" {
		t.Errorf("got %q and the error %v", out, err)
	}
	unfilled, err := f.runtime(Options{}).Function(t.Context(), "silent:v1.0.0")
	f.must(err)
	for want, function := range map[error]*Function{
		ErrNoOutput:  f.function("silent:v1.0.0", Options{}),
		ErrTimeout:   f.function("slow:v1.0.0", Options{Timeout: 100 * time.Millisecond}),
		ErrImagePull: f.function("absent:v1.0.0", Options{}),
		ErrNoWebhook: unfilled,
	} {
		if out, err := f.run(function); !errors.Is(err, want) || out != "" {
			t.Errorf("got %q and the error %v, want %v", out, err, want)
		}
	}
	if out, err := f.run(f.function("null:v1.0.0", Options{})); !errors.Is(err, ErrNoOutput) || out != "" {
		t.Errorf("got %q and the error %v", out, err)
	}
	if _, err := f.runtime(Options{}).Function(t.Context(), "No Name"); !errors.Is(err, ErrInvalidImage) {
		t.Errorf("got %v", err)
	}
}
