package image

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sync/singleflight"
	"k8s.io/utils/lru"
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
	// Fresh bypasses the cache.
	Fresh bool
	// Credentials are tried in turn, before the Keychain's or none.
	Credentials []Credential
}

// A Resolver looks images up. It is safe for concurrent use.
type Resolver struct {
	options Options
	cache   *lru.Cache
	merged  singleflight.Group
	fetches chan struct{}
}

type answer struct {
	config Config
	at     time.Time
}

// NewResolver returns a Resolver with an empty cache.
func NewResolver(options Options) *Resolver {
	if options.Transport == nil {
		options.Transport = remote.DefaultTransport
	}
	return &Resolver{options: options, cache: lru.New(cacheSize), fetches: make(chan struct{}, maxFetches)}
}

// Resolve returns an image's Config. Failures are not cached, so a retry after
// the cause is fixed works at once.
func (r *Resolver) Resolve(ctx context.Context, req Request) (Config, error) {
	ref := req.Image.Remote()
	source := r.options.locate(ref)
	logins := logins(req.Credentials, ref, source)
	// An answer is shared only among callers with the same credentials.
	key := fmt.Sprintf("%s %s %x", ref.Name(), req.Architecture, sha256.Sum256(fmt.Appendf(nil, "%q", logins)))
	// A digest's content never changes, but the right to read it may.
	_, pinned := ref.(name.Digest)
	pinned = pinned && len(logins) == 0
	if cached, ok := r.cache.Get(key); ok {
		a := cached.(answer)
		if pinned || (!req.Fresh && time.Since(a.at) < r.options.TagTTL) {
			return a.config, nil
		}
	}
	result := r.merged.DoChan(key, func() (any, error) {
		select {
		case r.fetches <- struct{}{}:
			defer func() { <-r.fetches }()
		default:
			return nil, refusal("too many look-ups are under way; try again")
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchLimit)
		defer cancel()
		begun := time.Now()
		config, err := withEach(ctx, r, logins, func(options []remote.Option) (Config, error) {
			return fetch(source, req, options)
		})
		if err != nil {
			return Config{}, err
		}
		r.cache.Add(key, answer{config: config, at: begun})
		return config, nil
	})
	select {
	case done := <-result:
		if done.Err != nil {
			return Config{}, explain(req.Image.String(), source.Context().RegistryStr(), done.Err)
		}
		return done.Val.(Config), nil
	case <-ctx.Done():
		return Config{}, fmt.Errorf("cannot read the image %s: %s has not answered in time; the look-up goes on, so try again",
			req.Image, source.Context().RegistryStr())
	}
}

// Tags lists a repository's tags.
func (r *Resolver) Tags(ctx context.Context, image Ref, credentials ...Credential) ([]string, error) {
	ref := image.Remote()
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	source := r.options.locate(ref)
	tags, err := withEach(ctx, r, logins(credentials, ref, source), func(options []remote.Option) ([]string, error) {
		return remote.List(source.Context(), options...)
	})
	if err != nil {
		return nil, explain(image.Repository(), source.Context().RegistryStr(), err)
	}
	return tags, nil
}
