package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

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
	inputs  admission.Inputs
	lookUp  func(ctx context.Context, namespace string, pod *corev1.Pod) (image.Config, error)
	log     *slog.Logger
	metrics *counters
}

// handler runs a step for an evaluator pod. It allows any other request, whatever the configuration sends.
func (a *admitter) handler(s step) ctrladmission.HandlerFunc {
	return func(ctx context.Context, req ctrladmission.Request) ctrladmission.Response {
		if !slices.Contains(s.operations, req.Operation) || req.SubResource != s.subresource {
			return ctrladmission.Allowed("")
		}
		r := &review{Request: req, pod: new(corev1.Pod), in: a.inputs}
		if err := kjson.Unmarshal(req.Object.Raw, r.pod); err != nil {
			return ctrladmission.Errored(http.StatusBadRequest, fmt.Errorf("the object is not a pod: %w", err))
		}
		if _, isPools := r.pod.Labels[podspec.HashLabel]; !isPools && !podspec.IsLabelled(r.pod) {
			return ctrladmission.Allowed("")
		}
		r.digest = podspec.Digest(r.pod)
		r.in.IsDryRun = ptr.Deref(req.DryRun, false)
		r.in.LookUp = func(ctx context.Context, pod *corev1.Pod) (image.Config, error) {
			return a.lookUp(ctx, req.Namespace, pod)
		}

		result, err := s.run(ctx, r)
		if answer, ok := errors.AsType[*admission.DigestAnswer](err); ok {
			return denied(err, kube.DigestCause, answer.Digest)
		}
		response := allowed(result)
		if err != nil {
			response = denied(registryflags.WebhookRemedies.Add(err), kube.ReasonCause, string(problem.ReasonOf(err)))
		}
		a.metrics.count(s, result, err)
		if err != nil || s.isFinal {
			response.AuditAnnotations = a.audit(ctx, s, r, err)
		}
		return response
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
