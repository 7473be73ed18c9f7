package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// mutate fills in the contract.
func (a *admitter) mutate(
	ctx context.Context, req admission.Request, pod *corev1.Pod,
) (response admission.Response, err error) {
	// A pod that will be refused anyway costs no look-up.
	if violations := templating.Check(pod).Violations(); len(violations) > 0 {
		return response, violations
	}
	var config image.Config
	if templating.NeedsImage(pod) {
		if config, err = a.lookUp(ctx, req.Namespace, pod); err != nil {
			index := max(0,
				slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == templating.FunctionContainer }))
			return response, templating.Findings{{
				Point: 4, Field: fmt.Sprintf("spec.containers[%d].image", index), Problem: err.Error(),
				Remedy: "an image that only the nodes can reach needs an explicit command (kubectl fnrunner: --entrypoint)",
			}}
		}
	}
	ops, warnings, err := podspec.Patch(pod, a.wrapperImage, config)
	response = admission.Allowed("").WithWarnings(warnings...)
	if len(ops) > 0 && err == nil {
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch, err = json.Marshal(ops)
	}
	return response, err
}
