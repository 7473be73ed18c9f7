package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	ctrladmission "sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// An admitter turns admission requests into calls of package admission.
type admitter struct {
	// inputs holds what is the same for every request.
	inputs   admission.Inputs
	lookUp   func(ctx context.Context, namespace string, pod *corev1.Pod) (image.Config, error)
	log      *slog.Logger
	verdicts *prometheus.CounterVec
}

// A step mutates or validates a new evaluator pod. Its error is the reason for refusing the pod.
type step func(ctx context.Context, pod *corev1.Pod, in admission.Inputs) (admission.Result, error)

// mutateRestricted is admission.Admit for a namespace that enforces Pod Security's restricted level.
// The configuration's namespaceSelector picks this step, so the webhook needs no permission to read namespaces.
func mutateRestricted(ctx context.Context, pod *corev1.Pod, in admission.Inputs) (admission.Result, error) {
	in.IsRestricted = true
	return admission.Admit(ctx, pod, in)
}

// validate judges the pod after every mutating webhook has seen it.
func validate(_ context.Context, pod *corev1.Pod, in admission.Inputs) (admission.Result, error) {
	return admission.Result{}, admission.Validate(pod, in)
}

// handler runs a step for the creation of an evaluator. It allows any other request, whatever the configuration sends.
func (a *admitter) handler(name string, run step) ctrladmission.HandlerFunc {
	return func(ctx context.Context, req ctrladmission.Request) ctrladmission.Response {
		// Most of a pod is immutable, so a patch would make any update fail.
		if req.Operation != admissionv1.Create || req.SubResource != "" {
			return ctrladmission.Allowed("")
		}
		pod := new(corev1.Pod)
		if err := kjson.Unmarshal(req.Object.Raw, pod); err != nil {
			return ctrladmission.Errored(http.StatusBadRequest, fmt.Errorf("the object is not a pod: %w", err))
		}
		if !podspec.IsLabelled(pod) {
			return ctrladmission.Allowed("")
		}
		in := a.inputs
		in.IsDryRun = ptr.Deref(req.DryRun, false)
		in.LookUp = func(ctx context.Context, pod *corev1.Pod) (image.Config, error) {
			return a.lookUp(ctx, req.Namespace, pod)
		}
		result, err := run(ctx, pod, in)
		if answer, ok := errors.AsType[*admission.DigestAnswer](err); ok {
			return denied(err, kube.DigestCause, answer.Digest)
		}
		if err != nil {
			a.verdicts.WithLabelValues(name, "refused").Inc()
			a.log.Info("refused", "step", name, "namespace", req.Namespace, "pod", pod.Name+pod.GenerateName,
				"reason", err.Error())
			return denied(registryflags.Remedies.Add(err), kube.ReasonCause, string(problem.ReasonOf(err)))
		}
		a.verdicts.WithLabelValues(name, "admitted").Inc()
		return allowed(result)
	}
}

func allowed(result admission.Result) ctrladmission.Response {
	response := ctrladmission.Allowed("").WithWarnings(result.Warnings...)
	if len(result.Patch) == 0 {
		return response
	}
	patch, err := json.Marshal(result.Patch)
	if err != nil {
		return ctrladmission.Errored(http.StatusInternalServerError, err)
	}
	response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	response.Patch = patch
	return response
}

// denied returns a refusal with a cause that programs can read.
func denied(err error, cause metav1.CauseType, value string) ctrladmission.Response {
	response := ctrladmission.Denied(err.Error())
	response.Result.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: cause, Message: value}}}
	return response
}

// validateTemplate refuses an edit that would break the cluster's template.
func validateTemplate(_ context.Context, req ctrladmission.Request) ctrladmission.Response {
	edited := new(corev1.ConfigMap)
	if err := kjson.Unmarshal(req.Object.Raw, edited); err != nil {
		return ctrladmission.Errored(http.StatusBadRequest, fmt.Errorf("the object is not a ConfigMap: %w", err))
	}
	if req.Namespace != kube.SystemNamespace || edited.Name != templates.DefaultName {
		return ctrladmission.Allowed("")
	}
	template, err := templates.ParseCluster(edited)
	if err != nil {
		return ctrladmission.Denied(err.Error())
	}
	return ctrladmission.Allowed("").WithWarnings(template.Warnings...)
}

// withDeadline ends a request before the API server gives up on it, so that
// the pod's author reads the webhook's reason and not a bare timeout.
func withDeadline(ctx context.Context, req *http.Request) context.Context {
	limit, err := time.ParseDuration(req.URL.Query().Get("timeout"))
	if err != nil || limit <= 0 {
		limit = 10 * time.Second
	}
	// The margin is two seconds, because the API server rounds the parameter up to a whole second.
	ctx, cancel := context.WithTimeout(ctx, max(limit-2*time.Second, limit/2))
	context.AfterFunc(req.Context(), cancel)
	return ctx
}
