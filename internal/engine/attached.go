package engine

import (
	"context"
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// errNoEvaluators means that a function's evaluators have all gone, so that it needs pods of its own.
var errNoEvaluators = errors.New("no evaluator of the image is ready")

// An attachedFunction runs in pods that somebody else made.
type attachedFunction struct{ *pool.Function }

func (f attachedFunction) Prepare(context.Context, *yaml.Node) error {
	f.Function.Prepare(nil)
	return nil
}

// OpenPods returns the function that a pod, or the pods of a workload, run.
func (e *Engine) OpenPods(name workload.Name) (Function, error) {
	pods, err := e.config.Connect()
	if err != nil {
		return nil, err
	}
	find := func(ctx context.Context) ([]*corev1.Pod, error) {
		return workload.Client{Client: pods.Client()}.Replicas(ctx, pods.Namespace(), name)
	}
	replicas := pool.Replicas{Name: name.String(), Single: name.Kind == workload.Pod, Find: find}
	return attachedFunction{Function: pods.Attach(replicas)}, nil
}

// listEvaluators returns the ready ones that match the selector, whatever they run.
func (e *Engine) listEvaluators(ctx context.Context) ([]*corev1.Pod, error) {
	pods, err := e.config.Connect()
	if err != nil {
		return nil, err
	}
	found, err := pods.Client().ListPods(ctx, pods.Namespace(), e.config.Evaluators)
	return slices.DeleteFunc(found, func(pod *corev1.Pod) bool {
		isUsable := podstate.Diagnose(pod).Stage == podstate.Ready && len(templating.Check(pod)) == 0
		return !isUsable || podspec.IsOurs(pod)
	}), err
}

// firstEvaluators returns those that suit the Target, from the command's first listing.
func (b binder) firstEvaluators(ctx context.Context) ([]*corev1.Pod, error) {
	if b.engine.config.Evaluators == "" || b.plan.policy.Disposable || len(b.target.Files.Mounts) > 0 {
		return nil, nil
	}
	all, err := b.engine.evaluators.get(ctx, "", b.engine.listEvaluators)
	return b.suitable(all), err
}

// evaluatorsOf returns nil if no evaluator runs that digest.
func (b binder) evaluatorsOf(ctx context.Context, digest string) *pool.Function {
	withDigest := func(pods []*corev1.Pod) []*corev1.Pod {
		return slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return digest != "" && podspec.Digest(pod) != digest })
	}
	first, _ := b.firstEvaluators(ctx) // findRunning has reported it
	first = withDigest(first)
	if len(first) == 0 {
		return nil
	}
	// The pool makes one listing at a time.
	find := func(ctx context.Context) ([]*corev1.Pod, error) {
		if found := first; found != nil {
			first = nil
			return found, nil
		}
		all, err := b.engine.listEvaluators(ctx)
		if found := withDigest(b.suitable(all)); err != nil || len(found) > 0 {
			return found, err
		}
		return nil, errNoEvaluators
	}
	name := "the evaluators of " + b.target.Image.String()
	return b.pool.Attach(pool.Replicas{Name: name, Key: b.plan.Spec.Hash + digest, Find: find})
}

// suitable returns the evaluators that run the Target's image and argv, and that give
// a function all that the command asks for, and no more than the command's own pod would.
func (b binder) suitable(pods []*corev1.Pod) []*corev1.Pod {
	config := b.engine.config
	own := b.plan.Spec
	asked, err := NewPlan(b.target, podspec.Template{}, config.Settings, config.Scripts)
	if err != nil { // an overlay needs the template
		asked.Spec = own
	}
	// A pod that was rewritten knows its written name, so only the caller's own rules matter here.
	rewritten, _ := config.Settings.Rewrites.Apply(b.target.Image) // the plan has applied them
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		hasImage := serves(pod, b.target.Image) || serves(pod, rewritten)
		hasCode := hasImage && own.HasArgv(pod) && podspec.ScriptEnvironment(pod) == b.target.Script.ID()
		has := sets.New(podspec.Grants(pod)...)
		return !hasCode || !has.HasAll(asked.Spec.Grants()...) || !sets.New(own.Grants()...).IsSuperset(has)
	})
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
