package admission

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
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

// webhookSource is the origin that is recorded for admission's own defaults.
const webhookSource = "webhook"

// A draft is a pod on its way through Admit.
type draft struct {
	in       Inputs
	pod      *corev1.Pod
	warnings []string
	// original is the pod before the steps. Its function's container can be found, but may not be renamed yet.
	original *corev1.Pod
	// authorsName is the name that the function's container arrived with.
	authorsName string
	// config is what the registry said about the function's image. It is empty if no lookup was needed.
	config image.Config
	// stages holds the pod after each step whose origin is recorded.
	stages []podspec.Stage
}

// Admit fills in what a pod lacks, or returns why it is refused. It does not change its argument, and a second
// pass over its result changes nothing. For a digest request the error is a *[DigestAnswer].
func Admit(ctx context.Context, pod *corev1.Pod, in Inputs) (Result, error) {
	d := &draft{in: in, pod: pod.DeepCopy()}
	d.nameAuthorsContainer()
	// The contract is checked first, so that a pod that will be refused anyway costs no registry lookup.
	if violations := templating.Check(d.pod).Violations(); len(violations) > 0 {
		return Result{}, violations
	}
	d.original = d.pod.DeepCopy()
	d.authorsName = cmp.Or(d.authorsName, templating.Function(d.pod).Name)
	d.resolveTrialImage()
	if err := d.addClusterTemplate(ctx); err != nil {
		return Result{}, err
	}
	if err := d.lookUpImage(ctx); err != nil {
		return Result{}, err
	}
	if err := d.addDefaults(ctx); err != nil {
		return Result{}, err
	}
	d.recordOrigins()
	if err := d.addContract(); err != nil {
		return Result{}, err
	}
	d.recordReplaced(pod)
	patch := merge.Diff(pod, d.pod)
	klog.FromContext(ctx).V(4).Info("Filled in the pod", "pod", pod.Name+pod.GenerateName,
		"image", podspec.Image(d.pod), "wrapperImage", in.Wrapper.Image, "operations", len(patch))
	return Result{Pod: d.pod, Patch: patch, Warnings: d.warnings}, nil
}

// creditTo notes that a source asked for the changes since the last stage.
func (d *draft) creditTo(source string) {
	d.stages = append(d.stages, podspec.Stage{Source: source, Pod: d.pod.DeepCopy()})
}

// recordOrigins annotates the pod with which source set which field, unless its creator has done so.
func (d *draft) recordOrigins() {
	if len(d.stages) == 0 || d.original.Annotations[podspec.OriginsAnnotation] != "" {
		return
	}
	if origins := podspec.TraceOrigins(d.original, d.stages); origins != "" {
		d.annotate(podspec.OriginsAnnotation, origins)
	}
}

func (d *draft) annotate(key, value string) {
	metav1.SetMetaDataAnnotation(&d.pod.ObjectMeta, key, value)
}

// hasEvaluatorLabel is false for Porch's pods, which Porch must be able to call and so are not isolated.
func hasEvaluatorLabel(pod *corev1.Pod) bool { return pod.Labels[templating.EvaluatorLabel] == "true" }

// isAuthored reports whether somebody wrote and labelled the pod, so that it is neither Porch's nor a pool's.
func isAuthored(pod *corev1.Pod) bool {
	return hasEvaluatorLabel(pod) && pod.Labels[podspec.HashLabel] == ""
}
