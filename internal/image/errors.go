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

// IsDenied reports whether the registry wants credentials that were not at hand.
func IsDenied(err error) bool { return slices.Contains(problem.Reasons(err), problem.ImageDenied) }

// formerCatalog is where kpt's functions were before DefaultPrefix.
const formerCatalog = "gcr.io/kpt-fn"

// Hint returns what to add to a failure to read or pull an image, or "".
func Hint(name string) string {
	if !strings.HasPrefix(name, formerCatalog+"/") {
		return ""
	}
	return "; kpt's catalog has moved, so try --image-rewrite " + formerCatalog + "=" + DefaultPrefix
}

// A safeError is a reason in our own words, and so safe to show.
type safeError string

func (r safeError) Error() string { return string(r) }

// explain describes a failure by its type alone. The text of a library's error
// can hold a response from a host that the reader may not be allowed to see.
func explain(image, registry string, err error) error {
	status := 0
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		status = reply.StatusCode
	}
	switch status {
	case http.StatusNotFound:
		return problem.Errorf(problem.ImageNotFound, "there is no such image as %s (HTTP 404); check its name and tag%s",
			image, Hint(image))
	case http.StatusUnauthorized, http.StatusForbidden:
		return problem.Errorf(problem.ImageDenied, "there is no such image as %s, or it is private (HTTP %d)%s",
			image, status, Hint(image))
	}
	return problem.Errorf(problem.ImageLookup, "cannot read the image %s: %w%s", image, reason(registry, err), Hint(image))
}

func reason(registry string, err error) error {
	if own, ok := errors.AsType[safeError](err); ok {
		return own
	}
	if host, ok := errors.AsType[cleartextError](err); ok {
		return host
	}
	if limit, ok := errors.AsType[*rateLimit](err); ok {
		return fmt.Errorf("%s: %w", registry, limit)
	}
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		return fmt.Errorf("%s answered HTTP %d", registry, reply.StatusCode)
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("the certificate of %s is not trusted; give its CA with --registry-ca-file", registry)
	}
	if errors.Is(err, http.ErrSchemeMismatch) {
		return fmt.Errorf("%s speaks plain HTTP, which must be allowed with --plain-http", registry)
	}
	const mirror = "to use a copy in another registry, add a rewrite rule (--image-rewrite); " +
		"if it only has another address from here, set --registry-mirror"
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Errorf("the name of the registry %s cannot be resolved; %s", registry, mirror)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return fmt.Errorf("cannot connect to %s (%w); %s", registry, op.Err, mirror)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s has not answered in time", registry)
	}
	return fmt.Errorf("%s gave no valid answer", registry)
}

// PushRemedy says what to do about a push that failed.
func PushRemedy(err error) string {
	isUnknown := func(d transport.Diagnostic) bool { return d.Code == transport.NameUnknownErrorCode }
	if reply, ok := errors.AsType[*transport.Error](err); ok && slices.ContainsFunc(reply.Errors, isUnknown) {
		return "this registry, like Amazon ECR, does not create a repository on a push, so create it first"
	}
	return "check the address, log in as for Docker, or allow the registry with --plain-http"
}
