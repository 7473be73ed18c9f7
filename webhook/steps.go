package webhook

import (
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

// A step is what one of the webhook's paths does with an evaluator pod.
type step struct {
	// name is the step's label in metrics and in the audit line.
	name       string
	operations []admissionv1.Operation
	// subresource is empty for a step that gets requests about the pod itself.
	subresource string
	// isFinal is set for a step that has the last word on a pod, and so is audited even if it admits the pod.
	isFinal bool
	// run returns an error to refuse the pod.
	run func(ctx context.Context, r *review) (admission.Result, error)
}

var (
	onCreate = []admissionv1.Operation{admissionv1.Create}
	onUpdate = []admissionv1.Operation{admissionv1.Update}
)

// steps maps each path to its step. The webhook configurations choose among them by the namespace's labels,
// so the webhook needs no permission to read namespaces, and cannot act on a stale copy of one.
var steps = map[string]step{
	"/mutate":            {name: "mutate", operations: onCreate, run: mutate},
	"/mutate-restricted": {name: "mutate", operations: onCreate, run: mutateRestricted},
	"/reapply":           {name: "reapply", operations: onUpdate, run: reapply},
	"/validate":          {name: "validate", operations: onCreate, isFinal: true, run: validate},
	"/enforce":           {name: "enforce", operations: slices.Concat(onCreate, onUpdate), isFinal: true, run: enforce},
	"/warn":              {name: "warn", operations: onCreate, run: warn},
	"/start":             {name: "start", operations: onUpdate, subresource: "status", isFinal: true, run: start},
}

// A review is one request about an evaluator pod.
type review struct {
	ctrladmission.Request
	pod *corev1.Pod
	in  admission.Inputs
	// digest is that of the function's image, if it is known.
	digest string
	// violations is set by the steps that judge the final pod.
	violations []string
}

func mutate(ctx context.Context, r *review) (admission.Result, error) {
	return admission.Admit(ctx, r.pod, r.in)
}

// mutateRestricted is mutate for a namespace that enforces Pod Security's restricted level.
func mutateRestricted(ctx context.Context, r *review) (admission.Result, error) {
	r.in.IsRestricted = true
	return mutate(ctx, r)
}

// reapply lets the unchanged manifest of an evaluator be applied again.
func reapply(_ context.Context, r *review) (admission.Result, error) {
	stored := new(corev1.Pod)
	if err := kjson.Unmarshal(r.OldObject.Raw, stored); err != nil {
		return admission.Result{}, err
	}
	patch, err := admission.Reapply(stored, r.pod)
	return admission.Result{Patch: patch}, err
}

// validate judges the pod after every mutating webhook has seen it.
func validate(ctx context.Context, r *review) (admission.Result, error) {
	_ = r.findViolations(ctx) // They are only logged here, so an unreadable template must not refuse the pod.
	return admission.Result{}, admission.Validate(r.pod, r.in)
}

// enforce is validate for a namespace that admits only isolated functions.
func enforce(ctx context.Context, r *review) (admission.Result, error) {
	templateErr := r.findViolations(ctx)
	if err := admission.Validate(r.pod, r.in); err != nil || len(r.violations) == 0 {
		return admission.Result{}, err
	}
	// Without the template nothing is known to be allowed, so this refusal is no verdict on the pod.
	if templateErr != nil {
		return admission.Result{}, templateErr
	}
	return admission.Result{}, admission.NotIsolated(r.violations)
}

// warn admits any pod, and tells its author each reason for which enforce would refuse it.
func warn(ctx context.Context, r *review) (admission.Result, error) {
	var result admission.Result
	if err := r.findViolations(ctx); err != nil {
		result.Warnings = append(result.Warnings, plaintext.Escape(err.Error()))
	}
	for _, violation := range r.violations {
		result.Warnings = append(result.Warnings, "the function is not isolated: "+violation)
	}
	return result, nil
}

// start admits any change of a pod's status, and gives the audit line the digest that the pod's node reports.
func start(ctx context.Context, r *review) (admission.Result, error) {
	id := podstate.ImageID(r.pod)
	r.digest = id[strings.LastIndex(id, "@")+1:]
	_ = r.findViolations(ctx) // They are only logged here.
	return admission.Result{}, nil
}

func (r *review) findViolations(ctx context.Context) (err error) {
	r.in.UnknownFields = unknownFields(r.Object.Raw)
	r.violations, err = admission.Violations(ctx, r.pod, r.in)
	return err
}

// unknownFields returns the paths in a pod's spec that a newer API server knows, and this program does not.
func unknownFields(pod []byte) []string {
	var object struct {
		Spec map[string]any `json:"spec"`
	}
	_ = kjson.Unmarshal(pod, &object) // The handler has decoded the same text.
	err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Spec, new(corev1.PodSpec), true)
	strict, ok := runtime.AsStrictDecodingError(err)
	if !ok {
		return nil
	}
	var paths []string
	for _, err := range strict.Errors() {
		paths = append(paths, "spec."+strings.Trim(strings.TrimPrefix(err.Error(), "unknown field "), `"`))
	}
	return paths
}
