package engine

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/workload"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A workloadEvaluator runs calls in pods that the user has named.
type workloadEvaluator struct{ *pool.Group }

func (w workloadEvaluator) Prepare(ctx context.Context, _ *yaml.Node) error {
	w.StartAhead(context.WithoutCancel(ctx))
	return nil
}

// OpenPods returns an evaluator that calls a pod, or the pods of a workload, whatever image they run.
func (e *Engine) OpenPods(name workload.Name) PodEvaluator {
	pods := e.config.Pool
	find := func(ctx context.Context) ([]*corev1.Pod, error) {
		return workload.Client{Client: pods.Pods.Kube}.Replicas(ctx, pods.Pods.Namespace, name)
	}
	replicas := pool.Replicas{Name: name.String(), Single: name.Kind == workload.Pod, Find: find}
	return workloadEvaluator{Group: pods.Attach(replicas)}
}

// listEvaluators returns the ready evaluators that match Config.Evaluators, whatever image they run.
func (e *Engine) listEvaluators(ctx context.Context) ([]*corev1.Pod, error) {
	found, err := e.config.Pool.Pods.List(ctx, e.config.Evaluators)
	return slices.DeleteFunc(found, func(pod *corev1.Pod) bool {
		isUsable := podstate.Diagnose(pod).Stage == podstate.Ready && len(templating.Check(pod)) == 0
		return !isUsable || podspec.IsOurs(pod)
	}), err
}

// knownEvaluators returns the evaluators that suit a Plan, out of the Engine's first listing.
func (e *Engine) knownEvaluators(ctx context.Context, plan *Plan) ([]*corev1.Pod, error) {
	if e.config.Evaluators == "" || plan.policy.Disposable || len(plan.target.Files.Mounts) > 0 {
		return nil, nil
	}
	return e.evaluators.get(ctx, plan.Spec.Hash, func(ctx context.Context) ([]*corev1.Pod, error) {
		all, err := e.evaluators.get(ctx, "", e.listEvaluators)
		return e.suitableEvaluators(ctx, plan, all), err
	})
}

// attachEvaluators returns a group of the evaluators that suit a Plan and run a digest. It begins with the known ones.
// Once none is left, its calls go to the Plan's own pods.
func (e *Engine) attachEvaluators(plan *Plan, digest string, known []*corev1.Pod, own *pool.Group) *pool.Group {
	// This needs no lock, since a group makes one listing at a time.
	find := func(ctx context.Context) ([]*corev1.Pod, error) {
		if found := known; found != nil {
			known = nil
			return found, nil
		}
		all, err := e.listEvaluators(ctx)
		return withDigest(e.suitableEvaluators(ctx, plan, all), digest), err
	}
	return e.config.Pool.Attach(pool.Replicas{
		Name:     "the evaluators of " + plan.target.Image.String(),
		Key:      plan.Spec.Hash + digest,
		Find:     find,
		Fallback: own,
	})
}

// withDigest returns the pods that run a digest, or all of them if the digest is "".
func withDigest(pods []*corev1.Pod, digest string) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool {
		return digest != "" && podspec.Digest(pod) != digest
	})
}

// suitableEvaluators returns the evaluators that run the Plan's image and argv in its environment. An evaluator must also
// grant the function all that the settings ask for, such as the network, and nothing that the Plan's own pods would not.
func (e *Engine) suitableEvaluators(ctx context.Context, plan *Plan, pods []*corev1.Pod) []*corev1.Pod {
	asked, err := buildPlan(plan.target, podspec.Template{}, e.config.Settings, e.config.Scripts)
	if err != nil { // An overlay may be invalid without the template.
		asked.Spec = plan.Spec
	}
	required := sets.New(admission.Grants(asked.Spec.BasePod())...)
	allowed := sets.New(admission.Grants(plan.Spec.BasePod())...)
	log := klog.FromContext(ctx).V(4).WithValues("image", plan.target.Image.String())
	var suitable []*corev1.Pod
	for _, pod := range pods {
		granted := sets.New(admission.Grants(pod)...)
		switch {
		case !hasImage(pod, plan):
			log.Info("Skipping an evaluator of another image", "pod", pod.Name)
		case !plan.Spec.HasArgv(pod) || podspec.ScriptEnvironment(pod) != plan.target.Script.ID():
			log.Info("Skipping an evaluator with another argv", "pod", pod.Name)
		case !(podclient.Identity{Spec: plan.Spec}).HasEnvironment(pod):
			log.Info("Skipping an evaluator with other variables or another working directory", "pod", pod.Name)
		case !granted.IsSuperset(required) || !allowed.IsSuperset(granted):
			log.Info("Skipping an evaluator with other isolation", "pod", pod.Name)
		default:
			log.Info("Found a suitable evaluator", "pod", pod.Name)
			suitable = append(suitable, pod)
		}
	}
	return suitable
}

// hasImage reports whether a pod's container names the Plan's image, as written or as rewritten. It ignores the
// annotation with the written name, which stays behind when somebody changes a workload's image.
func hasImage(pod *corev1.Pod, plan *Plan) bool {
	// If the tag is never resolved, nothing shows that the digest to which a pod is pinned belongs to it.
	if !plan.IsPinned && podspec.Digest(pod) != plan.Spec.Image.Digest() {
		return false
	}
	running, err := image.Parse(podspec.Image(pod))
	return err == nil && (plan.target.Image.IsServedBy(running) || plan.Spec.RunningImage().IsServedBy(running))
}
