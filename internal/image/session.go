package image

import (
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
)

// logins returns the credentials for an image, under its own name or its mirror's.
func logins(credentials []Credential, ref, source name.Reference) []authn.AuthConfig {
	var logins []authn.AuthConfig
	for _, c := range credentials {
		isForImage := c.covers(ref.Context().Name()) || c.covers(source.Context().Name())
		if isForImage && len(logins) < maxLogins && !slices.Contains(logins, c.Auth) {
			logins = append(logins, c.Auth)
		}
	}
	return logins
}

func fingerprint(logins ...authn.AuthConfig) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", logins)))
}

// An identity is one way to log in. Its id tells it from the others.
type identity struct {
	id   string
	auth remote.Option
}

// withEach tries every login, as the kubelet does, then this program's own, then none.
func withEach[T any](
	r *Resolver, repository name.Repository, logins []authn.AuthConfig, read func(*remote.Puller) (T, error),
) (result T, err error) {
	var identities []identity
	for _, login := range logins {
		identities = append(identities, identity{id: fingerprint(login), auth: remote.WithAuth(authn.FromConfig(login))})
	}
	if r.options.Keychain != nil {
		identities = append(identities, identity{id: "keychain", auth: remote.WithAuthFromKeychain(r.options.Keychain)})
	}
	identities = append(identities, identity{id: "anonymous", auth: remote.WithAuth(authn.Anonymous)})
	var refused error
	for _, who := range identities {
		result, err = inSession(r, repository, who, read)
		// The image may be public.
		if _, isWithheld := errors.AsType[cleartextError](err); isWithheld {
			refused = err
			continue
		}
		reply, answered := errors.AsType[*transport.Error](err)
		if !answered || reply.StatusCode >= http.StatusInternalServerError {
			return result, err
		}
		// "No such image" from a login that worked says more than a refusal of the next.
		if refused == nil || reply.StatusCode == http.StatusNotFound {
			refused = err
		}
	}
	return result, refused
}

// inSession reuses the token that an identity has for a repository, until a read fails with it.
func inSession[T any](r *Resolver, repository name.Repository, who identity, read func(*remote.Puller) (T, error)) (T, error) {
	var none T
	account := repository.RegistryStr() + " " + who.id
	if paused, ok := r.pauses.Get(account); ok && time.Now().Before(paused.(*rateLimit).until) {
		return none, paused.(*rateLimit)
	}
	key := repository.Name() + " " + who.id
	cached, _ := r.sessions.Get(key)
	puller, isReused := cached.(*remote.Puller)
	if !isReused {
		var err error
		if puller, err = r.newPuller(who); err != nil {
			return none, err
		}
	}
	result, err := read(puller)
	if limit, ok := errors.AsType[*rateLimit](err); ok {
		r.pauses.Add(account, limit)
		return none, limit
	}
	if err == nil {
		r.sessions.Add(key, puller)
		return result, nil
	}
	r.sessions.Remove(key)
	// The keychain may have a newer password.
	if reply, ok := errors.AsType[*transport.Error](err); ok && isReused && reply.StatusCode == http.StatusUnauthorized {
		return inSession(r, repository, who, read)
	}
	return none, err
}

func (r *Resolver) newPuller(who identity) (*remote.Puller, error) {
	return remote.NewPuller(
		who.auth,
		remote.WithTransport(limitedTransport{next: r.options.Transport}),
		// The default pauses alone would use up the API server's patience.
		remote.WithRetryBackoff(remote.Backoff{Duration: 100 * time.Millisecond, Factor: 3, Steps: 2}),
	)
}
