package fnruntime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// errNoEvaluators means that a function's evaluators have all gone, so that it needs pods of its own.
var errNoEvaluators = errors.New("no evaluator of the image is ready")

// An attachedFunction runs in pods that somebody else made.
type attachedFunction struct{ function *pool.Function }

func (f attachedFunction) Prepare(context.Context, *yaml.Node) error {
	f.function.Prepare()
	return nil
}

func (f attachedFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	return f.function.Evaluate(ctx, call, nil)
}

func (e *engine) openPod(text string) (host.Function, error) {
	name, ok := workload.ParseName(text)
	if !ok {
		return host.Function{}, fmt.Errorf("%q is not a pod's name, or KIND/NAME of a %s", text, workload.KindList)
	}
	pods, err := e.config.Pool()
	if err != nil {
		return host.Function{}, err
	}
	function := pods.Attach(pool.Replicas{
		Name:   name.String(),
		Single: name.Kind == workload.Pod,
		Find: func(ctx context.Context) ([]*corev1.Pod, error) {
			return workload.Client{Core: pods.Client()}.Replicas(ctx, pods.Namespace(), name)
		},
	})
	return host.Function{Callable: attachedFunction{function: function}, Name: name.String(), Kind: host.Pod}, nil
}

// A firstListing is the evaluators that were ready when the first function asked.
type firstListing struct {
	once sync.Once
	pods []*corev1.Pod
	err  error
}

func (e *engine) listEvaluators(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := e.config.Pool()
	if err != nil {
		return nil, err
	}
	wanted := e.config.UseEvaluators
	selector := strings.TrimSuffix(templating.EvaluatorLabel+"=true,"+wanted.Selector, ",")
	found, err := workload.Client{Core: pods.Client()}.Select(ctx, pods.Namespace(), selector)
	return slices.DeleteFunc(found, func(pod *corev1.Pod) bool {
		isUsable := podstate.Diagnose(pod).Stage == podstate.Ready && len(templating.Check(pod)) == 0
		return !isUsable || podspec.IsOurs(pod)
	}), err
}

func (e *engine) firstEvaluators(ctx context.Context) ([]*corev1.Pod, error) {
	if e.config.UseEvaluators == nil {
		return nil, nil
	}
	l := &e.evaluators
	l.once.Do(func() { l.pods, l.err = e.listEvaluators(ctx) })
	return l.pods, l.err
}

func (e *engine) UsesNetworkedEvaluators(ctx context.Context) bool {
	pods, _ := e.firstEvaluators(ctx) // the calls report it
	return slices.ContainsFunc(pods, podspec.HasNetwork)
}

// evaluatorsOf returns nil for a function that no evaluator serves.
func (e *engine) evaluatorsOf(ctx context.Context, key planKey) (*pool.Function, error) {
	all, err := e.firstEvaluators(ctx)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	// A pod that was rewritten knows its written name, so only the caller's own rules matter here.
	rewritten, err := e.config.Rewrites.Apply(key.ref)
	if err != nil {
		return nil, err
	}
	suits, err := e.suitsCommand(ctx, key)
	if err != nil {
		return nil, err
	}
	ofFunction := func(pods []*corev1.Pod) []*corev1.Pod {
		return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
			hasImage := serves(pod, key.ref) || serves(pod, rewritten)
			return !hasImage || podspec.ScriptEnvironment(pod) != key.script.ID() || !suits(pod)
		})
	}
	first := ofFunction(all)
	if len(first) == 0 {
		return nil, nil
	}
	pods, err := e.config.Pool()
	if err != nil {
		return nil, err
	}
	// The pool makes one listing at a time.
	find := func(ctx context.Context) ([]*corev1.Pod, error) {
		if found := first; found != nil {
			first = nil
			return found, nil
		}
		all, err := e.listEvaluators(ctx)
		if found := ofFunction(all); err != nil || len(found) > 0 {
			return found, err
		}
		return nil, errNoEvaluators
	}
	name := strings.TrimSpace("the evaluators of " + key.ref.String() + " " + key.script.ID())
	return pods.Attach(pool.Replicas{Name: name, Find: find}), nil
}

// suitsCommand returns the test of whether an evaluator gives a function all that the command
// asks for, and no more than the command's own pod would.
func (e *engine) suitsCommand(ctx context.Context, key planKey) (func(*corev1.Pod) bool, error) {
	p, err := e.plan(ctx, key)
	if err != nil {
		return nil, err
	}
	settings, _, err := e.settings(key)
	if err != nil {
		return nil, err
	}
	asked, _, err := podspec.Build(key.ref, podspec.Template{}, settings)
	if err != nil { // an overlay needs the template
		asked = p.spec
	}
	return func(pod *corev1.Pod) bool {
		has := sets.New(podspec.Grants(pod)...)
		return has.HasAll(asked.Grants()...) && sets.New(p.spec.Grants()...).IsSuperset(has)
	}, nil
}

func serves(pod *corev1.Pod, wanted image.Ref) bool {
	for _, name := range []string{podspec.Image(pod), podspec.WrittenImage(pod)} {
		if digest := podspec.Digest(pod); digest != "" && !strings.Contains(name, "@") {
			name += "@" + digest
		}
		if running, err := image.Parse(name); err == nil && wanted.IsServedBy(running) {
			return true
		}
	}
	return false
}
