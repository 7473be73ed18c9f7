package image

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"k8s.io/klog/v2"
)

// maxCredentials bounds the credentials that are tried for one image.
const maxCredentials = 16

// A location is where an image is read, after any mirror, and the credentials that apply there.
type location struct {
	ref         name.Reference
	credentials []authn.AuthConfig
}

func (l location) registry() string { return l.ref.Context().RegistryStr() }

// key returns the cache key of a name at the location. Only callers with the same credentials share what it stands for.
func (l location) key(ref name.Reference) string {
	return ref.Name() + " " + fingerprint(l.credentials...)
}

// locate returns an image's location. A credential applies if it covers the image's own name or its mirror's.
func (r *Resolver) locate(ref Ref, credentials []Credential) location {
	l := location{ref: r.options.mirrored(ref.Remote())}
	for _, c := range credentials {
		applies := c.covers(ref.Remote().Context().Name()) || c.covers(l.ref.Context().Name())
		if applies && len(l.credentials) < maxCredentials && !slices.Contains(l.credentials, c.Auth) {
			l.credentials = append(l.credentials, c.Auth)
		}
	}
	return l
}

// fingerprint returns a cache key for credentials that does not contain them.
func fingerprint(credentials ...authn.AuthConfig) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", credentials)))
}

// An identity is one way to authenticate to a registry.
type identity struct {
	// key identifies these credentials in caches. Only label may be logged.
	key   string
	label string
	auth  remote.Option
}

// identities returns the location's credentials in order, then this program's own, then anonymous access.
func (r *Resolver) identities(l location) []identity {
	var all []identity
	for i, credential := range l.credentials {
		all = append(all, identity{
			key:   fingerprint(credential),
			label: fmt.Sprint("credential ", i+1),
			auth:  remote.WithAuth(authn.FromConfig(credential)),
		})
	}
	if r.options.Keychain != nil {
		all = append(all, identity{key: "keychain", label: "keychain", auth: remote.WithAuthFromKeychain(r.keychain)})
	}
	return append(all, identity{key: "anonymous", label: "anonymous", auth: remote.WithAuth(authn.Anonymous)})
}

// A session reads one repository as one identity.
type session struct {
	puller *remote.Puller
	// identity is the key of the identity that the puller authenticates as.
	identity string
}

// A readFunc makes the requests of one registry lookup.
type readFunc[T any] func(context.Context, session) (T, error)

// read runs a lookup within maxLookups and lookupTimeout. Like the kubelet, it tries each
// identity until the registry accepts one.
func read[T any](ctx context.Context, r *Resolver, l location, do readFunc[T]) (T, error) {
	var none T
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return none, safeError("too many registry lookups are under way; try again")
	}

	var refused error
	for _, who := range r.identities(l) {
		klog.FromContext(ctx).V(4).Info("Reading the registry", "image", l.ref.Name(), "as", who.label)
		result, err := readAs(ctx, r, l.ref.Context(), who, do)
		// The credentials were not sent, but the image may be public.
		if _, isWithheld := errors.AsType[cleartextError](err); isWithheld {
			refused = err
			continue
		}
		status := httpStatus(err)
		if status == 0 || status >= http.StatusInternalServerError {
			return result, err
		}
		// Report the first refusal, but prefer "no such image", which comes from an identity that was accepted.
		if refused == nil || status == http.StatusNotFound {
			refused = err
		}
	}
	return none, refused
}

// readAs runs a lookup as one identity. It reuses the identity's token for the repository until
// a lookup fails, and sends nothing while the identity is rate limited.
func readAs[T any](ctx context.Context, r *Resolver, repository name.Repository, who identity, do readFunc[T]) (T, error) {
	var none T
	account := repository.RegistryStr() + " " + who.key
	if limit, ok := r.rateLimits.Get(account); ok && time.Now().Before(limit.(*rateLimit).until) {
		return none, limit.(*rateLimit)
	}
	key := repository.Name() + " " + who.key
	cached, _ := r.pullers.Get(key)
	puller, isReused := cached.(*remote.Puller)
	if !isReused {
		var err error
		if puller, err = r.newPuller(who); err != nil {
			return none, err
		}
	}
	result, err := do(ctx, session{puller: puller, identity: who.key})
	if limit, ok := errors.AsType[*rateLimit](err); ok {
		r.rateLimits.Add(account, limit)
		return none, limit
	}
	if err == nil {
		r.pullers.Add(key, puller)
		return result, nil
	}
	r.pullers.Remove(key)
	// Authenticate again, since the keychain may have a newer password.
	if isReused && httpStatus(err) == http.StatusUnauthorized {
		return readAs(ctx, r, repository, who, do)
	}
	return none, err
}

func (r *Resolver) newPuller(who identity) (*remote.Puller, error) {
	return remote.NewPuller(
		who.auth,
		remote.WithTransport(limitedTransport{next: r.options.Transport}),
		// Retry quickly: the library's default delays would outlast the API server's timeout for a webhook.
		remote.WithRetryBackoff(remote.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Steps: 2}),
	)
}

// httpStatus returns the status of a registry's error response, or 0 for any other error.
//
// At a private address, the library tries plain HTTP as well as HTTPS, and returns both errors. If the
// certificate was at fault, the status is only the TLS port's answer to plain HTTP, and is ignored.
func httpStatus(err error) int {
	if reply, ok := errors.AsType[*transport.Error](err); ok && !isUntrusted(err) {
		return reply.StatusCode
	}
	return 0
}
