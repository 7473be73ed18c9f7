package webhook

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An admitter holds what both steps of admission share.
type admitter struct {
	lookUp               func(ctx context.Context, namespace string, pod *corev1.Pod) (image.Config, error)
	template             func(ctx context.Context) (*podspec.Template, []string, error)
	allowed              image.Allowlist
	wrapperImage         string
	wrapperArchitectures []string
	log                  *slog.Logger
	verdicts             *prometheus.CounterVec
}

// A step mutates or validates a new evaluator pod. Its error is the refusal.
type step func(ctx context.Context, req admission.Request, pod *corev1.Pod) (admission.Response, error)

// handler lets all but the creation of an evaluator pass, whatever the configuration sends.
func (a *admitter) handler(name string, run step) admission.HandlerFunc {
	return func(ctx context.Context, req admission.Request) admission.Response {
		// Most of a pod is immutable, so a patch would make any update fail.
		if req.Operation != admissionv1.Create || req.SubResource != "" {
			return admission.Allowed("")
		}
		pod := new(corev1.Pod)
		if err := kjson.Unmarshal(req.Object.Raw, pod); err != nil {
			return admission.Errored(http.StatusBadRequest, fmt.Errorf("the object is not a pod: %w", err))
		}
		if !podspec.IsLabelled(pod) {
			return admission.Allowed("")
		}
		response, err := run(ctx, req, pod)
		if err != nil {
			a.verdicts.WithLabelValues(name, "refused").Inc()
			a.log.Info("refused", "step", name, "namespace", req.Namespace, "pod", pod.Name+pod.GenerateName,
				"reason", err.Error())
			return denied(err.Error(), kube.ReasonCause, string(problem.ReasonOf(err)))
		}
		if response.Allowed {
			a.verdicts.WithLabelValues(name, "admitted").Inc()
		}
		return response
	}
}

// denied returns a refusal with a cause that programs can read.
func denied(message string, cause metav1.CauseType, value string) admission.Response {
	response := admission.Denied(message)
	response.Result.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: cause, Message: value}}}
	return response
}

// checkImage makes room for the trials of install and doctor, which run no function.
func (a *admitter) checkImage(pod *corev1.Pod) error {
	name := podspec.Image(pod)
	isWrapper := name == a.wrapperImage || (a.isWrapper(name) && !templating.NeedsImage(pod))
	if len(a.allowed) == 0 || name == "" || isWrapper {
		return nil
	}
	return a.checkAllowed(name)
}

// isWrapper goes by the digest if there is one, since a policy may have changed the image's registry.
func (a *admitter) isWrapper(name string) bool {
	_, _, digest := image.Split(name)
	return name == a.wrapperImage || (digest != "" && strings.HasSuffix(a.wrapperImage, "@"+digest))
}

func (a *admitter) checkAllowed(name string) error {
	ref, err := image.Parse(name)
	if err != nil {
		return err
	}
	return a.allowed.Check(ref)
}

// validate sees the pod after every mutating webhook.
func (a *admitter) validate(_ context.Context, _ admission.Request, pod *corev1.Pod) (admission.Response, error) {
	if err := a.checkImage(pod); err != nil {
		return admission.Response{}, err
	}
	if found := templating.Check(pod); len(found) > 0 {
		return admission.Response{}, fmt.Errorf(
			"another webhook changed the pod after fnrunner's, or that one was not reached: %w", found)
	}
	if unlisted := podspec.UnlistedMounts(pod); len(unlisted) > 0 {
		return admission.Response{}, fmt.Errorf("another webhook mounted %s after fnrunner's, and the wrapper would reset that; "+
			"list it in the variable %s", strings.Join(unlisted, " and "), evaluator.EnvKeepMounts)
	}
	return admission.Allowed(""), nil
}

// withDeadline ends a request before the API server gives up on it, so that
// the pod's author reads our reason and not a bare time-out.
func withDeadline(ctx context.Context, req *http.Request) context.Context {
	limit, err := time.ParseDuration(req.URL.Query().Get("timeout"))
	if err != nil || limit <= 0 {
		limit = 10 * time.Second
	}
	// The API server rounds the parameter up to a whole second.
	ctx, cancel := context.WithTimeout(ctx, max(limit-2*time.Second, limit/2))
	context.AfterFunc(req.Context(), cancel)
	return ctx
}
