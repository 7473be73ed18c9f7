package admission

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// Inputs are all that admission depends on, apart from the pod.
type Inputs struct {
	Wrapper Wrapper
	// LookUp reads the image of a pod's function from its registry.
	LookUp func(ctx context.Context, pod *corev1.Pod) (image.Config, error)
	// ClusterTemplate is called only for a pod that does not have the cluster's template yet. It may be nil.
	ClusterTemplate func(ctx context.Context) (template *podspec.Template, warnings []string, err error)
	// AllowedImages limits the function's image. An empty list allows any.
	AllowedImages image.Allowlist
	// IsRestricted is set for a namespace that enforces Pod Security's restricted level.
	IsRestricted bool
	// IsDryRun is set if the pod will not be stored.
	IsDryRun bool
	// IsPrebuilt is set by a caller that has just built the pod with podspec, which gave it every default.
	IsPrebuilt bool
	// UnknownFields are the paths in the pod's spec that this program's API types lack. Each is one of its Violations.
	UnknownFields []string
}

// A Wrapper is the image from which a pod copies the wrapper.
type Wrapper struct {
	Image string
	// Architectures is empty if they are not known.
	Architectures []string
}

// A Result is a pod that has been filled in.
type Result struct {
	Pod *corev1.Pod
	// Patch turns the original pod into Pod. It is empty for a pod that lacked nothing.
	Patch []templating.Operation
	// Warnings are for the pod's author.
	Warnings []string
}

// Admit fills in what a pod lacks, or returns why it is refused. It does not change its argument, and a second
// pass over its result changes nothing. For a digest request the error is a *[DigestAnswer].
func Admit(ctx context.Context, pod *corev1.Pod, in Inputs) (Result, error) {
	d := &draft{Result: Result{Pod: pod}, in: in}
	if err := d.nameAuthorsContainer(); err != nil {
		return Result{}, err
	}
	// The contract is checked first, so that a pod that will be refused anyway costs no registry lookup.
	if violations := templating.Check(d.Pod).Violations(); len(violations) > 0 {
		return Result{}, violations
	}
	d.original = d.Pod
	d.authorsName = cmp.Or(d.authorsName, templating.Function(d.Pod).Name)
	steps := []func(context.Context) error{
		d.resolveTrialImage,
		d.addClusterTemplate,
		d.lookUpImage,
		d.addIsolation,
		d.addWorkspace,
		d.addReadinessProbe,
		d.addRestrictedSettings,
		d.recordOrigins,
		d.addContract,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return Result{}, err
		}
	}
	if err := d.recordReplaced(pod); err != nil {
		return Result{}, err
	}
	klog.FromContext(ctx).V(4).Info("Filled in the pod", "pod", pod.Name+pod.GenerateName,
		"image", podspec.Image(d.Pod), "wrapperImage", in.Wrapper.Image, "operations", len(d.Patch))
	return d.Result, nil
}

// hasEvaluatorLabel is false for Porch's pods, which Porch must be able to call and so are not isolated.
func hasEvaluatorLabel(pod *corev1.Pod) bool { return pod.Labels[templating.EvaluatorLabel] == "true" }

// isAuthored reports whether somebody wrote and labelled the pod, so that it is neither Porch's nor a pool's.
func isAuthored(pod *corev1.Pod) bool {
	return hasEvaluatorLabel(pod) && pod.Labels[podspec.HashLabel] == ""
}
