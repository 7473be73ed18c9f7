package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sync/singleflight"
	"k8s.io/utils/lru"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	cacheSize = 1024
	// fetchLimit bounds a look-up, which outlives its caller so that a retry finds the answer.
	fetchLimit = time.Minute
	maxFetches = 64
)

// Config is what an image says about starting it.
type Config struct {
	// Digest is that of the index, for an image that has one.
	Digest          string
	Entrypoint, Cmd []string
	// Architectures lists the Linux platforms that the image has, sorted.
	Architectures []string
	// NonRoot is set if every platform's USER is a number other than 0, as runAsNonRoot requires.
	NonRoot bool
	// UsesTmp is false only if the image's history shows that the image has no files in /tmp.
	UsesTmp bool
	// Warning is set if this is an earlier answer, because the registry is rate limiting.
	Warning string
}

// Options say how registries are reached.
type Options struct {
	Mirrors []Mirror
	// PlainHTTP names registries that may be read without TLS.
	PlainHTTP []string
	// Keychain holds this program's own credentials. Nil means none.
	Keychain authn.Keychain
	// Transport is nil for the default one.
	Transport http.RoundTripper
	// TagTTL is how long the answer for a tag is used.
	TagTTL time.Duration
}

// A Request names an image.
type Request struct {
	Image Ref
	// Architecture narrows a multi-platform image to one, if set.
	Architecture string
	// Fresh asks the registry now, and accepts no earlier answer.
	Fresh bool
	// KnownDigest is set by a caller that only asks whether the tag has moved from it. If not, the Config may hold nothing else.
	KnownDigest string
	// Credentials are tried in turn, before the Keychain's or none.
	Credentials []Credential
}

// A Resolver looks images up. It is safe for concurrent use.
type Resolver struct {
	options Options
	// answers holds an answer for each name and set of logins, and configs a Config for each digest.
	answers *lru.Cache
	configs *lru.Cache
	// sessions holds a *remote.Puller for each repository and identity, and pauses a *rateLimit for each registry and identity.
	sessions *lru.Cache
	pauses   *lru.Cache
	merged   singleflight.Group
	fetches  chan struct{}
}

type answer struct {
	config Config
	at     time.Time
}

// NewResolver returns a Resolver with an empty cache.
func NewResolver(options Options) *Resolver {
	options.Transport = options.RoundTripper()
	return &Resolver{
		options:  options,
		answers:  lru.New(cacheSize),
		configs:  lru.New(cacheSize),
		sessions: lru.New(cacheSize),
		pauses:   lru.New(cacheSize),
		fetches:  make(chan struct{}, maxFetches),
	}
}

// Resolve returns an image's Config. Failures are not cached, so a retry after
// the cause is fixed works at once.
func (r *Resolver) Resolve(ctx context.Context, req Request) (Config, error) {
	ref := req.Image.Remote()
	source := r.options.locate(ref)
	logins := logins(req.Credentials, ref, source)
	// An answer is shared only among callers with the same credentials.
	keyOf := func(ref name.Reference) string {
		return fmt.Sprintln(ref.Name(), req.Architecture, fingerprint(logins...))
	}

	cached, _ := r.answers.Get(keyOf(ref))
	last, hasLast := cached.(answer)
	isRecent := !req.Fresh && time.Since(last.at) < r.options.TagTTL
	if hasLast && (isRecent || req.Image.Digest() != "") {
		return last.config, nil
	}

	flight := keyOf(ref) + req.KnownDigest
	if req.Fresh { // a look-up that is under way may have begun before a push
		r.merged.Forget(flight)
	}
	result := r.merged.DoChan(flight, func() (any, error) {
		begun := time.Now()
		config, err := r.lookUp(context.WithoutCancel(ctx), source, logins, req)
		switch {
		case err != nil:
		case config.Architectures != nil || req.KnownDigest == "":
			r.answers.Add(keyOf(ref), answer{config: config, at: begun})
			r.answers.Add(keyOf(ref.Context().Digest(config.Digest)), answer{config: config, at: begun})
		case last.config.Digest != config.Digest:
			r.answers.Remove(keyOf(ref))
		}
		return config, err
	})

	select {
	case done := <-result:
		if done.Err == nil {
			return done.Val.(Config), nil
		}
		err := explain(req.Image.String(), source.Context().RegistryStr(), done.Err)
		if _, isLimited := errors.AsType[*rateLimit](done.Err); isLimited && hasLast && !req.Fresh {
			last.config.Warning = "using the digest of " + last.at.UTC().Format(time.RFC3339) + ": " + err.Error()
			return last.config, nil
		}
		return Config{}, err
	case <-ctx.Done():
		return Config{}, problem.Errorf(problem.ImageLookup,
			"cannot read the image %s: %s has not answered in time; the look-up goes on, so try again",
			req.Image, source.Context().RegistryStr())
	}
}

// lookUp asks the registry for the digest, and so for the right to read it. It fetches the rest only once.
func (r *Resolver) lookUp(ctx context.Context, source name.Reference, logins []authn.AuthConfig, req Request) (Config, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	select {
	case r.fetches <- struct{}{}:
		defer func() { <-r.fetches }()
	case <-ctx.Done():
		return Config{}, refusal("too many look-ups are under way; try again")
	}

	return withEach(r, source.Context(), logins, func(puller *remote.Puller) (Config, error) {
		digest, err := digestOf(ctx, puller, source)
		if err != nil {
			return Config{}, err
		}
		key := digest.Name() + " " + req.Architecture
		if cached, ok := r.configs.Get(key); ok {
			return cached.(Config), nil
		}
		if digest.DigestStr() == req.KnownDigest {
			return Config{Digest: req.KnownDigest}, nil
		}
		config, err := fetch(ctx, puller, digest, req)
		if err == nil {
			r.configs.Add(key, config)
		}
		return config, err
	})
}

// Tags lists a repository's tags.
func (r *Resolver) Tags(ctx context.Context, image Ref, credentials ...Credential) ([]string, error) {
	ref := image.Remote()
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	source := r.options.locate(ref)
	tags, err := withEach(r, source.Context(), logins(credentials, ref, source), func(puller *remote.Puller) ([]string, error) {
		return puller.List(ctx, source.Context())
	})
	if err != nil {
		return nil, explain(image.Repository(), source.Context().RegistryStr(), err)
	}
	return tags, nil
}
