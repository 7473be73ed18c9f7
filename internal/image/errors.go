package image

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// IsDenied reports whether a registry refused a lookup because it lacked the right credentials.
func IsDenied(err error) bool { return slices.Contains(problem.Reasons(err), problem.ImageDenied) }

// formerCatalog is where kpt's functions were published before DefaultPrefix.
const formerCatalog = "gcr.io/kpt-fn"

// Hint returns text to append to a failure to read or pull an image in kpt's former catalog. For any other it returns "".
func Hint(name string) string {
	if !strings.HasPrefix(name, formerCatalog+"/") {
		return ""
	}
	return "; kpt's catalog has moved to " + DefaultPrefix
}

// A safeError is in our own words. It holds nothing that a registry sent, so anyone may see it.
type safeError string

func (e safeError) Error() string { return string(e) }

// explain turns the error of a lookup into one that is safe to show, and gives it a problem.Reason.
func (r *Resolver) explain(image, registry string, err error) error {
	reason := problem.ImageLookup
	switch status := httpStatus(err); status {
	case http.StatusNotFound:
		reason = problem.ImageNotFound
		err = fmt.Errorf("there is no such image as %s (HTTP 404); check its name and tag%s", image, r.keychain.note())
	case http.StatusUnauthorized, http.StatusForbidden:
		reason = problem.ImageDenied
		err = fmt.Errorf("there is no such image as %s, or it is private (HTTP %d)%s", image, status, r.keychain.note())
	default:
		err = fmt.Errorf("cannot read the image %s: %w", image, safeCause(registry, err))
	}
	if hint := Hint(image); hint != "" {
		err = problem.Errorf(problem.CatalogMoved, "%w%s", err, hint)
	}
	return &problem.Error{Reason: reason, Err: err}
}

// safeCause describes an error by its type alone. The text of a library's error
// can quote a response from a host that the reader is not allowed to reach.
func safeCause(registry string, err error) error {
	if own, ok := errors.AsType[safeError](err); ok {
		return own
	}
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return fmt.Errorf("its manifest or config is over the limit of %d bytes", tooLarge.Limit)
	}
	if errors.Is(err, errForbiddenAddress) {
		return errForbiddenAddress
	}
	if withheld, ok := errors.AsType[cleartextError](err); ok {
		return &problem.Error{Reason: problem.RegistryPlainHTTP, Err: withheld}
	}
	if limit, ok := errors.AsType[*rateLimit](err); ok {
		return problem.Errorf(problem.RegistryRateLimit, "%s: %w", registry, limit)
	}
	if status := httpStatus(err); status != 0 {
		return fmt.Errorf("%s answered HTTP %d", registry, status)
	}
	if isUntrusted(err) {
		return problem.Errorf(problem.RegistryCertificate, "the certificate of %s is not trusted", registry)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return problem.Errorf(problem.RegistryPlainHTTP, "%s speaks plain HTTP", registry)
	}
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return problem.Errorf(problem.RegistryUnreachable, "the name of the registry %s cannot be resolved", registry)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return problem.Errorf(problem.RegistryUnreachable, "cannot connect to %s (%w)", registry, op.Err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s has not answered in time", registry)
	}
	return fmt.Errorf("%s gave no valid answer", registry)
}

func isUntrusted(err error) bool {
	_, ok := errors.AsType[*tls.CertificateVerificationError](err)
	return ok
}

// pushError describes a failure to push an image. It quotes the registry, since only a user's own commands push.
func pushError(image string, err error) error {
	if isUntrusted(err) {
		return problem.Errorf(problem.RegistryCertificate, "cannot push %s: the registry's certificate is not trusted", image)
	}
	isUnknown := func(d transport.Diagnostic) bool { return d.Code == transport.NameUnknownErrorCode }
	if reply, ok := errors.AsType[*transport.Error](err); ok && slices.ContainsFunc(reply.Errors, isUnknown) {
		return fmt.Errorf("cannot push %s: %w; this registry, like Amazon ECR, "+
			"does not create a repository on a push, so create it first", image, err)
	}
	return problem.Errorf(problem.ImagePush, "cannot push %s: %w", image, err)
}
