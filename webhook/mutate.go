package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"k8s.io/utils/ptr"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// userLookUpLimit bounds the look-ups that only ask for an image's USER.
const userLookUpLimit = 3 * time.Second

// mutate fills in the contract.
func (a *admitter) mutate(ctx context.Context, req admission.Request, pod *corev1.Pod) (admission.Response, error) {
	return a.fillIn(ctx, req, pod, false)
}

// mutateRestricted is mutate for a namespace that enforces Pod Security's restricted level.
// The configuration's namespaceSelector chooses it, so the webhook needs no right to read namespaces.
func (a *admitter) mutateRestricted(ctx context.Context, req admission.Request, pod *corev1.Pod) (admission.Response, error) {
	return a.fillIn(ctx, req, pod, true)
}

func (a *admitter) fillIn(
	ctx context.Context, req admission.Request, pod *corev1.Pod, restrict bool,
) (admission.Response, error) {
	// A pod that will be refused anyway costs no look-up.
	findings := templating.Check(pod)
	if violations := findings.Violations(); len(violations) > 0 {
		return admission.Response{}, violations
	}
	completion := podspec.Complete(pod)
	if ptr.Deref(req.DryRun, false) {
		if err := completion.ResolveTrial(a.wrapperImage); err != nil {
			return admission.Response{}, err
		}
	}
	warnings, err := a.addClusterTemplate(ctx, completion)
	if err != nil {
		return admission.Response{}, err
	}
	if err := a.checkImage(completion.Pod); err != nil {
		return admission.Response{}, err
	}
	config, err := a.lookUpImage(ctx, req.Namespace, completion.Pod)
	if err != nil {
		return admission.Response{}, err
	}
	if podspec.AsksForDigest(pod) {
		return denied("the pod only asks for its image's digest", kube.DigestCause, config.Digest), nil
	}
	if err := completion.Isolate(); err != nil {
		return admission.Response{}, err
	}
	if len(findings) > 0 && podspec.GetsDefaults(pod) {
		if err := a.addDefaults(ctx, req.Namespace, completion, restrict); err != nil {
			return admission.Response{}, err
		}
	}
	if err := completion.RecordOrigins(); err != nil {
		return admission.Response{}, err
	}
	wrapper := podspec.Wrapper{Image: a.wrapperImage, Architectures: a.wrapperArchitectures}
	ops, contractWarnings, err := podspec.Patch(completion.Pod, wrapper, config)
	if err != nil {
		return admission.Response{}, err
	}
	return patched(slices.Concat(completion.Operations, ops), slices.Concat(warnings, contractWarnings))
}

func (a *admitter) addClusterTemplate(ctx context.Context, completion *podspec.Completion) ([]string, error) {
	pod := completion.Pod
	isPorchs := pod.Labels[templating.EvaluatorLabel] != "true"
	// A trial's function is the wrapper's image, which no rule may redirect.
	if isPorchs || podspec.HasClusterTemplate(pod) || a.isWrapper(podspec.Image(pod)) {
		return nil, nil
	}
	template, warnings, err := a.template(ctx)
	if err != nil {
		return nil, err
	}
	return warnings, completion.AddClusterTemplate(template)
}

func (a *admitter) lookUpImage(ctx context.Context, namespace string, pod *corev1.Pod) (image.Config, error) {
	if !templating.NeedsImage(pod) && !podspec.AsksForDigest(pod) {
		return image.Config{}, nil
	}
	config, err := a.lookUp(ctx, namespace, pod)
	// The plugin adds a remedy of its own.
	if problem.ReasonOf(err) == problem.ImageLookup && pod.Labels[podspec.HashLabel] == "" {
		return config, fmt.Errorf("%w; an image that only the nodes can reach needs an explicit command", err)
	}
	return config, err
}

func (a *admitter) addDefaults(ctx context.Context, namespace string, completion *podspec.Completion, restrict bool) error {
	if err := completion.AddReadinessProbe(); err != nil || !restrict {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, userLookUpLimit)
	defer cancel()
	// An image that cannot be read runs as nobody, which is safe whatever its USER.
	return completion.Restrict(func(name string) bool {
		if a.checkAllowed(name) != nil {
			return false
		}
		pod := completion.Pod.DeepCopy()
		templating.Function(pod).Image = name
		config, err := a.lookUp(ctx, namespace, pod)
		return err == nil && config.NonRoot
	})
}

func patched(ops []templating.Operation, warnings []string) (admission.Response, error) {
	response := admission.Allowed("").WithWarnings(warnings...)
	if len(ops) == 0 {
		return response, nil
	}
	patch, err := json.Marshal(ops)
	if err != nil {
		return admission.Response{}, err
	}
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	response.Patch = patch
	return response, nil
}
