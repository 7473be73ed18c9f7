package fnruntime

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// The errors of this package wrap one of these where it applies, so that callers can test for it with errors.Is.
var (
	ErrInvalidImage = errors.New("the image's name is invalid")
	// ErrImagePull means that a node, or this process, cannot read the image.
	ErrImagePull = errors.New("the image cannot be pulled")
	// ErrNoWebhook means that the webhook is not installed, does not answer, or does not act in the namespace.
	ErrNoWebhook = errors.New("no webhook fills in the pod")
	// ErrUnreachable means that the API server or the pod cannot be reached.
	ErrUnreachable = errors.New("the cluster cannot be reached")
	// ErrForbidden means that the API server refused the credentials, or that they lack an RBAC permission.
	ErrForbidden = errors.New("the request is forbidden")
	ErrQuota     = errors.New("a quota has no room for the pod")
	// ErrNoPodInTime means that no pod became ready, or free, within five minutes.
	ErrNoPodInTime = errors.New("no pod was available in time")
	ErrTimeout     = errors.New("the function ran out of time")
	ErrOutOfMemory = errors.New("the function ran out of memory")
	// ErrNoOutput means that the function exited with 0 and wrote no data: nothing, or only comments and nulls. Apply
	// and Filter also return it for a ResourceList with no items field.
	ErrNoOutput = errors.New("the function wrote no resources")
)

// An ExitError means that the function ran, and exited with a code other than 0.
type ExitError struct {
	Code   int
	Stderr string
}

func (e *ExitError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the function exited with code %d: %s", e.Code, strings.TrimSpace(e.Stderr)), ": ")
}

// A classifiedError has the text of an internal error, and also wraps the exported error of its class.
type classifiedError struct {
	error
	class error
}

func (e classifiedError) Unwrap() []error { return []error{e.error, e.class} }

// publicError makes an error wrap the exported error that fits it, if there is one.
func publicError(err error) error {
	for _, reason := range problem.Reasons(err) {
		if class := classOf(reason); class != nil {
			return classifiedError{error: err, class: class}
		}
	}
	if failure, ok := errors.AsType[*evaluator.Error](err); ok && failure.Kind == evaluator.TimedOut {
		return classifiedError{error: err, class: ErrTimeout}
	}
	return err
}

func classOf(reason problem.Reason) error {
	switch reason {
	case problem.InvalidImage:
		return ErrInvalidImage
	case problem.ImageNotFound, problem.ImageDenied, problem.ImageLookup,
		problem.ImagePull, problem.WrapperImagePull, problem.ImageNeverPull, problem.CatalogMoved:
		return ErrImagePull
	case problem.WebhookMissing, problem.WebhookSkipsNamespace, problem.WebhookDown, problem.WebhookUnreachable,
		problem.WebhookPortTaken, problem.WebhookTooOld:
		return ErrNoWebhook
	case problem.ClusterUnreachable, problem.ConnectionStalled, problem.Sandboxed, problem.UpgradeRefused:
		return ErrUnreachable
	case problem.Unauthorized, problem.CredentialPluginFailed, problem.CredentialPluginDenied,
		problem.Forbidden, problem.PodsForbidden:
		return ErrForbidden
	case problem.PodCountQuota, problem.PodSizeQuota:
		return ErrQuota
	case problem.PodNotReady, problem.PodBusy:
		return ErrNoPodInTime
	case problem.OutOfMemory:
		return ErrOutOfMemory
	}
	return nil
}

// A Result is one entry of a function's results. Its fields are those of the KRM function specification:
// Message, Severity, ResourceRef, Field, File and Tags. Its String method gives the line that kpt prints.
// IsError reports whether its severity is "error", or one that is unknown.
type Result = evaluator.Result

// A ResultsError means that a function failed, and gave results. It failed if one of them IsError, or if it exited
// with a code other than 0. In that case the ResultsError wraps an *ExitError.
type ResultsError struct {
	// Results holds all of the function's results, whatever their severity.
	Results []Result

	exit error
}

func (e *ResultsError) Error() string {
	lines := []string{"the function reported an error:"}
	if e.exit != nil {
		lines[0] = e.exit.Error()
	}
	for _, result := range e.Results {
		lines = append(lines, result.String())
	}
	return strings.Join(lines, "\n")
}

func (e *ResultsError) Unwrap() error { return e.exit }
