// Package kube makes requests to the API server, and explains their errors.
//
// Request retries errors that pass by themselves. RetryThroughOutage also waits for an API server that is briefly
// unreachable, and runs the kubeconfig's credential plugin first. Every retry has a time limit. Explain rewords the
// final error and gives it a problem.Reason. The API server reports many causes only as English text, so this
// package is the one place that matches its messages.
package kube

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// webhookCallFailure matches the API server's error when one of fnrunner's webhooks does not answer.
var webhookCallFailure = regexp.MustCompile(`failed calling webhook "\w+\.fnrunner\.dev"`)

// SystemNamespace is where fnrunner is installed.
const SystemNamespace = "fnrunner-system"

// The webhook attaches these causes to the status with which it denies a pod.
const (
	// ReasonCause holds a problem.Reason.
	ReasonCause metav1.CauseType = "fnrunner.dev/reason"
	// DigestCause holds the digest of the pod's image. It answers a dry-run pod that was created only to resolve a tag.
	DigestCause metav1.CauseType = "fnrunner.dev/digest"
)

// An explained error replaces its cause's text. Functions such as apierrors.IsNotFound still see the cause.
type explained struct {
	text  string
	cause error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.cause }

var (
	rbacDenial = regexp.MustCompile(
		`User "([^"]*)" cannot (\w+) resource "([^"]+)" in API group "[^"]*"( in the namespace "[^"]+"| at the cluster scope)?`)
	webhookDenial = regexp.MustCompile(`(?s)admission webhook "\w+\.fnrunner\.dev" denied the request: (.*)`)
	// The quota plugin lists only the resources that are exceeded.
	podCountExceeded = regexp.MustCompile(`exceeded quota: .*requested: ((count/)?pods=\d+,?)+( |$)`)
)

func mentions(err error, phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// IsQuotaExceeded reports whether a ResourceQuota refused an object.
func IsQuotaExceeded(err error) bool {
	return apierrors.IsForbidden(err) && mentions(err, "exceeded quota")
}

// IsUIDRefused reports whether a pod was refused for setting runAsUser on a cluster that assigns uids, such as OpenShift.
func IsUIDRefused(err error) bool {
	isRefused := apierrors.IsForbidden(err) || apierrors.IsInvalid(err)
	return isRefused && mentions(err, "runAsUser") && mentions(err, "must be in the ranges")
}

// isTransient reports whether the same request may succeed in a moment.
func isTransient(err error) bool {
	// A new namespace gets its ServiceAccount, and a new quota its status, a moment late.
	if apierrors.IsForbidden(err) {
		return mentions(err, `serviceaccount "default" not found`, "status unknown for quota")
	}
	return apierrors.IsInternalError(err) || apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err) ||
		apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) || isConnectionLost(err) ||
		apierrors.IsServiceUnavailable(err)
}

func isConnectionLost(err error) bool {
	// IsProbableEOF overlooks a response that is cut off in its body.
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return true
	}
	return utilnet.IsConnectionReset(err) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

// isOutage reports whether the API server is down or unreachable.
func isOutage(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := status.Status().Code
		// A load balancer with no healthy backend answers with these codes.
		return code == 502 || code == 503
	}
	operation, ok := errors.AsType[*net.OpError](err)
	return (ok && operation.Op != "remote error") || isConnectionLost(err)
}

// Explain gives an API server's error a clearer text and a problem.Reason, where it knows them. It keeps nil.
func Explain(err error) error {
	if _, done := errors.AsType[explained](err); err == nil || done || problem.ReasonOf(err) != "" {
		return err
	}
	text, reason := explanation(err)
	if text != "" {
		err = explained{text: text, cause: err}
	}
	if reason == "" {
		return err
	}
	return &problem.Error{Reason: reason, Err: err}
}

// explanation returns an error's new text and its Reason. Either is "" if there is none.
func explanation(err error) (string, problem.Reason) {
	if m := rbacDenial.FindStringSubmatch(err.Error()); m != nil {
		text := fmt.Sprintf("the user %q lacks the RBAC verb %q on %s%s", m[1], m[2], m[3], m[4])
		if m[4] == " at the cluster scope" {
			return strings.TrimSuffix(text, m[4]) + " cluster-wide", problem.ClusterForbidden
		}
		if strings.HasPrefix(m[3], "pods") {
			return text, problem.PodsForbidden
		}
		return text, problem.Forbidden
	}
	if m := webhookDenial.FindStringSubmatch(err.Error()); m != nil {
		cause, _ := apierrors.StatusCause(err, ReasonCause)
		return m[1], problem.Reason(cause.Message)
	}
	if request, ok := errors.AsType[*url.Error](err); ok {
		server, parseErr := url.Parse(request.URL)
		if parseErr != nil {
			return "", problem.ClusterUnreachable
		}
		return fmt.Sprintf("cannot reach the cluster at %s: %v", server.Host, request.Err), problem.ClusterUnreachable
	}
	if apierrors.IsUnauthorized(err) {
		return "the cluster does not accept your credentials", problem.Unauthorized
	}
	return "", reasonOf(err)
}

func reasonOf(err error) problem.Reason {
	webhookFailed := webhookCallFailure.MatchString(err.Error())
	noReply := mentions(err, "deadline exceeded", "imeout exceeded", "i/o timeout", "Address is not allowed")
	switch {
	case webhookFailed && noReply:
		return problem.WebhookUnreachable
	case webhookFailed && mentions(err, "x509: certificate is valid for", "x509: certificate is not valid for"):
		return problem.WebhookPortTaken
	case webhookFailed:
		return problem.WebhookDown
	case isNamespaceNotFound(err):
		return problem.NamespaceNotFound
	case IsQuotaExceeded(err) && podCountExceeded.MatchString(err.Error()):
		return problem.PodCountQuota
	case IsQuotaExceeded(err) && mentions(err, "services="):
		return ""
	case apierrors.IsForbidden(err) && mentions(err, " quota", "usage per "):
		return problem.PodSizeQuota
	}
	return ""
}

func isNamespaceNotFound(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}

// IsPolicyRefusal reports whether admission refused an object, for a reason that this package does not recognize.
func IsPolicyRefusal(err error) bool {
	isRefusal := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
	return isRefusal && problem.ReasonOf(err) == ""
}
