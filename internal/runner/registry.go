package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/lru"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/cloudauth"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	// fullVersionTTLs multiplies --tag-ttl for a tag such as v1.2.3, which is not meant to move. A minute becomes a day.
	fullVersionTTLs = 24 * 60
	// minTagListAge keeps a very short --tag-ttl from listing a repository's tags for each call.
	minTagListAge = 2 * time.Second
	// maxSecretWait is how long a registry lookup waits for the API server before it uses a pull secret's last content.
	maxSecretWait = 2 * time.Second
)

// A registry reads images with the runner's own credentials, as well as those of a pod's pull secrets.
// It asks about a tag again after --tag-ttl. That needs no API server, whose outage must not stop warm calls.
type registry struct {
	opts *options
	log  *slog.Logger
	// cluster may be nil if pods are disabled. No digest is needed then.
	cluster  *cluster
	resolver *image.Resolver
	allowed  image.Allowlist

	// digests is for the tags that may move, and versions for full versions.
	digests  *tagCache[string]
	versions *tagCache[string]
	tagLists *tagCache[[]string]
	// pullSecrets holds the last credentials of each pull secret, by its name.
	pullSecrets *lru.Cache
}

func newRegistry(life context.Context, opts *options, c *cluster, log *slog.Logger) (*registry, error) {
	reach, allowed, err := opts.registryFlags.ServerOptions()
	if err != nil {
		return nil, err
	}
	reach.Keychain = authn.DefaultKeychain
	if opts.registryFlags.CloudCredentials {
		reach.Keychain = authn.NewMultiKeychain(reach.Keychain, cloudauth.Keychain())
	}
	versions := newTagCache[string](life)
	versions.keepsLast = true
	return &registry{
		opts:        opts,
		log:         log,
		cluster:     c,
		resolver:    image.NewResolver(reach),
		allowed:     allowed,
		digests:     newTagCache[string](life),
		versions:    versions,
		tagLists:    newTagCache[[]string](life),
		pullSecrets: lru.New(cacheSize),
	}, nil
}

// dockerConfig reads the mounted Docker config, if private registries are enabled.
// It reads the file each time, because the kubelet updates it.
func (r *registry) dockerConfig() (text []byte, credentials []image.Credential, err error) {
	if !r.opts.privateRegistries {
		return nil, nil, nil
	}
	text, err = os.ReadFile(r.opts.authSecretPath)
	if err != nil {
		return nil, nil, fmt.Errorf("--registry-auth-secret-path: %w", err)
	}
	credentials, err = image.ParseDockerConfig(text)
	if err != nil {
		return nil, nil, fmt.Errorf("--registry-auth-secret-path: %w", err)
	}
	return text, credentials, nil
}

// withCredentials runs a lookup with the Docker config. If the registry denies it, it tries
// once more, because a token may have expired or the password may just have changed.
func withCredentials[T any](r *registry, read func([]image.Credential) (T, error)) (result T, err error) {
	for range 2 {
		_, credentials, configErr := r.dockerConfig()
		if result, err = read(credentials); !image.IsDenied(err) {
			break
		}
		err = errors.Join(err, configErr)
	}
	return result, err
}

// Resolve implements admission.ImageResolver.
func (r *registry) Resolve(ctx context.Context, req image.Request) (image.Config, error) {
	pullSecrets := req.Credentials
	return withCredentials(r, func(credentials []image.Credential) (image.Config, error) {
		req.Credentials = slices.Concat(credentials, pullSecrets)
		return r.resolver.Resolve(ctx, req)
	})
}

// Tags implements image.TagLister.
func (r *registry) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	return r.tagLists.get(ctx, ref.Repository(), max(r.opts.tagTTL, minTagListAge), func(ctx context.Context) ([]string, error) {
		return withCredentials(r, func(credentials []image.Credential) ([]string, error) {
			return r.resolver.Tags(ctx, ref, credentials...)
		})
	})
}

// Digest implements engine.DigestSource.
func (r *registry) Digest(ctx context.Context, request engine.DigestRequest) (engine.Resolution, error) {
	cache := r.digests
	maxAge := r.opts.tagTTL
	if !request.IsChecked {
		cache = r.versions
		maxAge *= fullVersionTTLs
	}
	digest, err := cache.get(ctx, request.Spec.LookUpKey(), maxAge, func(ctx context.Context) (string, error) {
		return r.lookUpDigest(ctx, request.Spec.Pod(podspec.PodOptions{Namespace: r.opts.namespace}))
	})
	recordDigest(ctx, digest)
	return engine.Resolution{Digest: digest}, err
}

func (r *registry) lookUpDigest(ctx context.Context, pod *corev1.Pod) (string, error) {
	ref, err := image.Parse(podspec.Image(pod))
	if err != nil {
		return "", err
	}
	var pullSecrets []image.Credential
	for _, secret := range pod.Spec.ImagePullSecrets {
		pullSecrets = append(pullSecrets, r.readPullSecret(ctx, secret)...)
	}
	return withCredentials(r, func(credentials []image.Credential) (string, error) {
		return r.resolver.Digest(ctx, ref, slices.Concat(credentials, pullSecrets)...)
	})
}

// readPullSecret falls back on the Secret's last content. Like the kubelet, it skips one that it has never been able to read.
func (r *registry) readPullSecret(ctx context.Context, secret corev1.LocalObjectReference) []image.Credential {
	last, wasRead := r.pullSecrets.Get(secret.Name)
	timeout := kube.RequestLimit
	if wasRead {
		timeout = maxSecretWait
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	credentials, err := admission.PullCredentials(ctx, r.cluster.core, r.opts.namespace, []corev1.LocalObjectReference{secret})
	if err != nil && wasRead && !apierrors.IsNotFound(err) {
		r.log.Warn("keeping the last content of a pull secret", "name", secret.Name, "error", remedies.Add(err).Error())
		return last.([]image.Credential)
	}
	r.pullSecrets.Add(secret.Name, credentials)
	return credentials
}
