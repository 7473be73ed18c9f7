package image

import (
	"context"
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
	// UsesTmp is false only if the image is known to have no files in /tmp.
	UsesTmp bool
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
	// CacheDir, if set, keeps what was found in base layers from one process to the next.
	CacheDir string
}

// A Request asks for the Config of one image.
type Request struct {
	Image Ref
	// Architecture, if set, narrows a multi-platform image to one platform.
	Architecture string
	// Fresh makes the Resolver ask the registry which digest the tag names now. No earlier lookup is reused.
	Fresh bool
	// KeepsLast accepts the last answer if the registry gives none now. It is for a tag that is not meant to move.
	KeepsLast bool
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

	// names holds a resolvedName for each image name and set of credentials. namesMu orders its updates.
	names   *lru.Cache
	namesMu sync.Mutex
	// configs holds a Config for each digest. A caller gets one only after the registry has accepted its credentials.
	configs *lru.Cache
	// layers holds, for the digest of each base layer that was read, whether it uses /tmp.
	layers *lru.Cache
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

// A resolvedName is the digest that a name stood for when a lookup began.
type resolvedName struct {
	digest name.Digest
	begun  time.Time
}

// NewResolver returns a Resolver with empty caches.
func NewResolver(options Options) *Resolver {
	options.Transport = newRegistryTransport(options)
	return &Resolver{
		options:    options,
		keychain:   &lenientKeychain{next: options.Keychain},
		names:      lru.New(cacheSize),
		layers:     lru.New(cacheSize),
		configs:    lru.New(cacheSize),
		pullers:    lru.New(cacheSize),
		rateLimits: lru.New(cacheSize),
		slots:      make(chan struct{}, maxLookups),
	}
}

// Resolve returns an image's Config. If the registry must be asked and gives no answer, Resolve fails unless KeepsLast
// is set: an earlier answer may be older than a push. The lookup continues if ctx ends, so that a retry finds the config
// downloaded. Failures are not cached, so a retry works as soon as their cause is fixed.
func (r *Resolver) Resolve(ctx context.Context, req Request) (Config, error) {
	log := klog.FromContext(ctx).V(4).WithValues("image", req.Image.String())
	source := r.locate(req.Image, req.Credentials)
	last := r.lastResolved(source.key(source.ref))
	isRecent := !req.Fresh && time.Since(last.begun) < r.options.TagTTL
	cached, isCached := r.cachedConfig(last.digest, req.Architecture)
	if isCached && (isRecent || req.Image.Digest() != "") {
		log.Info("Using the cached image config", "digest", cached.Digest)
		return cached, nil
	}
	config, err := r.askRegistry(ctx, source, req)
	if isCached && req.KeepsLast && problem.ReasonOf(err) == problem.ImageLookup {
		log.Info("Using a full version's last digest, since the registry gives no answer", "digest", cached.Digest)
		return cached, nil
	}
	return config, err
}

// askRegistry starts a lookup or joins one, and waits for it until ctx ends.
func (r *Resolver) askRegistry(ctx context.Context, source location, req Request) (Config, error) {
	log := klog.FromContext(ctx).V(4).WithValues("image", req.Image.String())
	flight := fmt.Sprintln(source.key(source.ref), req.Architecture, req.KnownDigest)
	if req.Fresh { // A lookup that is under way may have begun before a push.
		r.lookups.Forget(flight)
	}
	finished := r.lookups.DoChan(flight, func() (any, error) {
		begun := time.Now()
		config, err := read(context.WithoutCancel(ctx), r, source, func(ctx context.Context, s session) (Config, error) {
			return r.lookUp(ctx, s, source.ref, req)
		})
		if err != nil {
			return config, err
		}
		log.Info("Looked up the image", "digest", config.Digest)
		resolved := resolvedName{digest: source.ref.Context().Digest(config.Digest), begun: begun}
		r.remember(source.key(source.ref), resolved)
		r.remember(source.key(resolved.digest), resolved)
		return config, nil
	})
	select {
	case outcome := <-finished:
		if outcome.Err != nil {
			return Config{}, r.explain(req.Image.String(), source.registry(), outcome.Err)
		}
		return outcome.Val.(Config), nil
	case <-ctx.Done():
		return Config{}, problem.Errorf(problem.ImageLookup,
			"cannot read the image %s: %s has not answered in time; the lookup continues in the background, so try again",
			req.Image, source.registry())
	}
}

// lastResolved returns the zero value for a name that is not cached.
func (r *Resolver) lastResolved(key string) resolvedName {
	cached, _ := r.names.Get(key)
	last, _ := cached.(resolvedName)
	return last
}

// remember caches a name's digest. A slow lookup that began before a push must not replace one that began after it.
func (r *Resolver) remember(key string, resolved resolvedName) {
	r.namesMu.Lock()
	defer r.namesMu.Unlock()
	if !r.lastResolved(key).begun.After(resolved.begun) {
		r.names.Add(key, resolved)
	}
}

func (r *Resolver) cachedConfig(ref name.Digest, architecture string) (Config, bool) {
	cached, _ := r.configs.Get(configKey(ref, architecture))
	config, ok := cached.(Config)
	return config, ok
}

// lookUp asks the registry for the image's digest, and downloads its config unless that is cached.
// It always makes a request, which proves that the caller may read the image.
func (r *Resolver) lookUp(ctx context.Context, s session, ref name.Reference, req Request) (Config, error) {
	// For an uncached digest, skip the HEAD request: the download itself checks the credentials.
	if digest, isDigest := ref.(name.Digest); isDigest && req.KnownDigest == "" {
		if _, isCached := r.cachedConfig(digest, req.Architecture); !isCached {
			return r.download(ctx, s, digest, req.Architecture)
		}
	}
	digest, err := headDigest(ctx, s.puller, ref)
	if err != nil {
		return Config{}, err
	}
	if config, ok := r.cachedConfig(digest, req.Architecture); ok {
		return config, nil
	}
	if digest.DigestStr() == req.KnownDigest {
		return Config{Digest: req.KnownDigest, UsesTmp: true}, nil
	}
	return r.download(ctx, s, digest, req.Architecture)
}

func configKey(ref name.Digest, architecture string) string { return ref.Name() + " " + architecture }

// download reads a digest's config and caches it. Concurrent callers with one identity share the
// requests, since Docker Hub counts each as a pull.
func (r *Resolver) download(ctx context.Context, s session, ref name.Digest, architecture string) (Config, error) {
	key := configKey(ref, architecture)
	downloaded, err, _ := r.downloads.Do(key+" "+s.identity, func() (any, error) {
		config, err := r.fetchConfig(ctx, s.puller, ref, architecture)
		if err != nil {
			return Config{}, err
		}
		klog.FromContext(ctx).V(4).Info("Downloaded the image config",
			"image", ref.Name(), "architectures", config.Architectures, "usesTmp", config.UsesTmp)
		r.configs.Add(key, config)
		return config, nil
	})
	return downloaded.(Config), err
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
