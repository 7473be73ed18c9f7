package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/sync/singleflight"
	"k8s.io/klog/v2"
	"k8s.io/utils/lru"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	// cacheSize bounds each of a Resolver's caches.
	cacheSize = 1024
	// lookupTimeout bounds one registry lookup.
	lookupTimeout = time.Minute
	// maxLookups bounds the registry lookups that run at once.
	maxLookups = 64
)

// Config is what a pod needs to know about an image in order to start it.
type Config struct {
	// Digest is the index's digest for a multi-platform image, and otherwise the manifest's.
	Digest          string
	Entrypoint, Cmd []string
	// Architectures lists the Linux platforms that were read, sorted. See likelyEntries.
	Architectures []string
	// NonRoot is set if every platform's USER is a number other than 0, as runAsNonRoot requires.
	NonRoot bool
	// UsesTmp is false only if the image's history shows that the image has no files in /tmp.
	UsesTmp bool
	// Warning is set if the registry is rate limiting, and this Config is the result of an earlier lookup.
	Warning string
}

// Options say how to reach registries.
type Options struct {
	Mirrors []Mirror
	// PlainHTTP names registries that may be read without TLS.
	PlainHTTP []string
	// Keychain holds this program's own credentials. Nil means none.
	Keychain authn.Keychain
	// Transport sends the requests. Nil means the default transport.
	Transport http.RoundTripper
	// TagTTL is how long a tag's digest is cached.
	TagTTL time.Duration
}

// A Request asks for the Config of one image.
type Request struct {
	Image Ref
	// Architecture, if set, narrows a multi-platform image to one platform.
	Architecture string
	// Fresh makes the Resolver ask the registry which digest the tag names now. No earlier lookup is reused.
	Fresh bool
	// KnownDigest is for a caller that only wants to know whether the tag has moved.
	// If the tag still names this digest, only the Config's Digest need be set.
	KnownDigest string
	// Credentials are tried in order, before the Keychain and before anonymous access.
	Credentials []Credential
}

// A Resolver reads images from registries, and caches what it has read. It is safe for concurrent use.
type Resolver struct {
	options  Options
	keychain *lenientKeychain

	// results holds a lookupResult for each image name and set of credentials. resultsMu orders its updates.
	results   *lru.Cache
	resultsMu sync.Mutex
	// configs holds a Config for each digest. A caller gets one only after the registry has accepted its credentials.
	configs *lru.Cache
	// pullers holds a *remote.Puller, and so a token, for each repository and identity.
	pullers *lru.Cache
	// rateLimits holds a *rateLimit for each registry and identity.
	rateLimits *lru.Cache

	// lookups merges concurrent lookups of one name, and downloads merges those of one digest's config.
	lookups   singleflight.Group
	downloads singleflight.Group
	// slots is a semaphore of size maxLookups.
	slots chan struct{}
}

// A lookupResult is what a name stood for when a lookup began.
type lookupResult struct {
	config Config
	begun  time.Time
	// isPartial is set if the config has only its Digest.
	isPartial bool
}

// NewResolver returns a Resolver with empty caches.
func NewResolver(options Options) *Resolver {
	options.Transport = options.RoundTripper()
	return &Resolver{
		options:    options,
		keychain:   &lenientKeychain{next: options.Keychain},
		results:    lru.New(cacheSize),
		configs:    lru.New(cacheSize),
		pullers:    lru.New(cacheSize),
		rateLimits: lru.New(cacheSize),
		slots:      make(chan struct{}, maxLookups),
	}
}

// Resolve returns an image's Config. The lookup continues if ctx ends, so that a retry finds the config
// downloaded. Failures are not cached, so a retry works as soon as their cause is fixed.
func (r *Resolver) Resolve(ctx context.Context, req Request) (Config, error) {
	log := klog.FromContext(ctx).V(4)
	ref := req.Image.Remote()
	source := r.locate(req.Image, req.Credentials)
	// Only callers with the same credentials share a result.
	keyOf := func(ref name.Reference) string {
		return fmt.Sprintln(ref.Name(), req.Architecture, fingerprint(source.credentials...))
	}

	last, hasLast := r.cachedResult(keyOf(ref))
	hasLast = hasLast && !last.isPartial
	isRecent := !req.Fresh && time.Since(last.begun) < r.options.TagTTL
	if hasLast && (isRecent || req.Image.Digest() != "") {
		log.Info("Using the cached image config", "image", req.Image.String(), "digest", last.config.Digest)
		return last.config, nil
	}

	flight := keyOf(ref) + req.KnownDigest
	if req.Fresh { // A lookup that is under way may have begun before a push.
		r.lookups.Forget(flight)
	}
	finished := r.lookups.DoChan(flight, func() (any, error) {
		result, err := r.lookUp(context.WithoutCancel(ctx), source, req)
		if err != nil {
			return nil, err
		}
		log.Info("Looked up the image", "image", req.Image.String(), "digest", result.config.Digest)
		r.cacheResult(keyOf(ref), result)
		r.cacheResult(keyOf(ref.Context().Digest(result.config.Digest)), result)
		return result.config, nil
	})

	var outcome singleflight.Result
	select {
	case outcome = <-finished:
	case <-ctx.Done():
		return Config{}, problem.Errorf(problem.ImageLookup,
			"cannot read the image %s: %s has not answered in time; the lookup continues in the background, so try again",
			req.Image, source.registry())
	}
	if outcome.Err == nil {
		return outcome.Val.(Config), nil
	}
	err := r.explain(req.Image.String(), source.registry(), outcome.Err)
	if _, isLimited := errors.AsType[*rateLimit](outcome.Err); isLimited && hasLast && !req.Fresh {
		log.Info("Using the last digest, since the registry is rate limiting", "image", req.Image.String())
		last.config.Warning = "using the digest of " + last.begun.UTC().Format(time.RFC3339) + ": " + err.Error()
		return last.config, nil
	}
	return Config{}, err
}

func (r *Resolver) cachedResult(key string) (lookupResult, bool) {
	cached, _ := r.results.Get(key)
	result, ok := cached.(lookupResult)
	return result, ok
}

// cacheResult stores a result, unless the cache has a better one. A slow lookup that began before a push
// must not replace the result of one that began after it.
func (r *Resolver) cacheResult(key string, result lookupResult) {
	r.resultsMu.Lock()
	defer r.resultsMu.Unlock()
	last, ok := r.cachedResult(key)
	if ok && last.begun.After(result.begun) {
		return
	}
	if ok && !last.isPartial && last.config.Digest == result.config.Digest {
		result.config = last.config
		result.isPartial = false
	}
	r.results.Add(key, result)
}

// lookUp asks the registry for the image's digest, and downloads its config unless that is cached.
// It always makes a request, which proves that the caller may read the image.
func (r *Resolver) lookUp(ctx context.Context, source location, req Request) (lookupResult, error) {
	begun := time.Now()
	return read(ctx, r, source, func(ctx context.Context, s session) (lookupResult, error) {
		// For an uncached digest, skip the HEAD request: the download itself checks the credentials.
		if ref, isDigest := source.ref.(name.Digest); isDigest && req.KnownDigest == "" {
			if _, isCached := r.configs.Get(configKey(ref, req.Architecture)); !isCached {
				config, err := r.download(ctx, s, ref, req.Architecture)
				return lookupResult{config: config, begun: begun}, err
			}
		}
		ref, err := headDigest(ctx, s.puller, source.ref)
		if err != nil {
			return lookupResult{}, err
		}
		if cached, ok := r.configs.Get(configKey(ref, req.Architecture)); ok {
			return lookupResult{config: cached.(Config), begun: begun}, nil
		}
		if ref.DigestStr() == req.KnownDigest {
			return lookupResult{config: Config{Digest: req.KnownDigest, UsesTmp: true}, begun: begun, isPartial: true}, nil
		}
		config, err := r.download(ctx, s, ref, req.Architecture)
		return lookupResult{config: config, begun: begun}, err
	})
}

func configKey(ref name.Digest, architecture string) string { return ref.Name() + " " + architecture }

// download reads a digest's config and caches it. Concurrent callers with one identity share the
// requests, since Docker Hub counts each as a pull.
func (r *Resolver) download(ctx context.Context, s session, ref name.Digest, architecture string) (Config, error) {
	key := configKey(ref, architecture)
	downloaded, err, _ := r.downloads.Do(key+" "+s.identity, func() (any, error) {
		config, err := fetchConfig(ctx, s.puller, ref, architecture)
		if err != nil {
			return nil, err
		}
		klog.FromContext(ctx).V(4).Info("Downloaded the image config",
			"image", ref.Name(), "architectures", config.Architectures, "usesTmp", config.UsesTmp)
		r.configs.Add(key, config)
		return config, nil
	})
	if err != nil {
		return Config{}, err
	}
	return downloaded.(Config), nil
}

// Digest returns the digest that a reference names now. It uses no cache, and does not read the image's config.
func (r *Resolver) Digest(ctx context.Context, ref Ref, credentials ...Credential) (string, error) {
	source := r.locate(ref, credentials)
	digest, err := read(ctx, r, source, func(ctx context.Context, s session) (name.Digest, error) {
		return headDigest(ctx, s.puller, source.ref)
	})
	if err != nil {
		return "", r.explain(ref.String(), source.registry(), err)
	}
	klog.FromContext(ctx).V(4).Info("Looked up the image", "image", ref.String(), "digest", digest.DigestStr())
	return digest.DigestStr(), nil
}

// Tags lists the tags of a reference's repository. It uses no cache.
func (r *Resolver) Tags(ctx context.Context, ref Ref, credentials ...Credential) ([]string, error) {
	source := r.locate(ref, credentials)
	tags, err := read(ctx, r, source, func(ctx context.Context, s session) ([]string, error) {
		return s.puller.List(ctx, source.ref.Context())
	})
	if err != nil {
		return nil, r.explain(ref.Repository(), source.registry(), err)
	}
	return tags, nil
}
