package runner

import (
	"context"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	// fullVersionTTLs multiplies --tag-ttl for a tag such as v1.2.3, which is not meant to move. A minute becomes a day.
	fullVersionTTLs = 24 * 60
	// minTagListAge keeps a very short --tag-ttl from listing a repository's tags for each call.
	minTagListAge = 2 * time.Second
	// maxRegistryWait is how long calls wait for a registry before they use its last answer.
	maxRegistryWait = 10 * time.Second
	// maxSecretWait is how long a registry lookup waits for the API server before it uses a pull secret's last content.
	maxSecretWait = time.Second
)

func isImageGone(err error) bool { return slices.Contains(problem.Reasons(err), problem.ImageNotFound) }

// A digestCache tells the engine which digest a tag names. It asks the registry again after --tag-ttl.
// It does not depend on the API server, whose outage must not stop warm calls.
type digestCache struct {
	opts        *options
	registry    *registry
	client      *kube.Client
	digests     *cache[string]
	pullSecrets *cache[[]image.Credential]
}

func newDigestCache(life context.Context, log *slog.Logger, opts *options, r *registry, client *kube.Client) *digestCache {
	return &digestCache{
		opts:        opts,
		registry:    r,
		client:      client,
		digests:     newCache[string](life, log, maxRegistryWait, isImageGone),
		pullSecrets: newCache[[]image.Credential](life, log, maxSecretWait, apierrors.IsNotFound),
	}
}

// Digest implements engine.DigestSource.
func (d *digestCache) Digest(ctx context.Context, request engine.DigestRequest) (engine.Resolution, error) {
	maxAge := d.opts.tagTTL
	if !request.IsChecked {
		maxAge *= fullVersionTTLs
	}
	digest, err := d.digests.get(ctx, query[string]{
		key:    request.Spec.LookUpKey(),
		maxAge: maxAge,
		load:   func(ctx context.Context) (string, error) { return d.lookUp(ctx, request.Spec) },
	})
	recordDigest(ctx, digest)
	return engine.Resolution{Digest: digest}, err
}

func (d *digestCache) lookUp(ctx context.Context, spec *podspec.Spec) (string, error) {
	pod := spec.Pod(podspec.PodOptions{Namespace: d.opts.namespace})
	ref, err := image.Parse(podspec.Image(pod))
	if err != nil {
		return "", err
	}
	return d.registry.Digest(ctx, ref, d.credentials(ctx, pod.Spec.ImagePullSecrets))
}

// credentials reads the pull secrets again for each lookup, and falls back on their last content.
func (d *digestCache) credentials(ctx context.Context, secrets []corev1.LocalObjectReference) []image.Credential {
	var all []image.Credential
	for _, secret := range secrets {
		load := func(ctx context.Context) ([]image.Credential, error) {
			ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
			defer cancel()
			return admission.PullCredentials(ctx, d.client, d.opts.namespace, []corev1.LocalObjectReference{secret})
		}
		// The kubelet too skips a pull secret that it cannot read.
		credentials, _ := d.pullSecrets.get(ctx, query[[]image.Credential]{key: "pull secret " + secret.Name, load: load})
		all = append(all, credentials...)
	}
	return all
}

// A tagCache lists a repository's tags for a semver range. It asks the registry again after --tag-ttl.
type tagCache struct {
	registry *registry
	maxAge   time.Duration
	lists    *cache[[]string]
}

func newTagCache(life context.Context, log *slog.Logger, opts *options, r *registry) *tagCache {
	return &tagCache{
		registry: r,
		maxAge:   max(opts.tagTTL, minTagListAge),
		lists:    newCache[[]string](life, log, maxRegistryWait, isImageGone),
	}
}

// Tags implements image.TagLister.
func (t *tagCache) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	return t.lists.get(ctx, query[[]string]{
		key:    ref.Repository(),
		maxAge: t.maxAge,
		load:   func(ctx context.Context) ([]string, error) { return t.registry.Tags(ctx, ref) },
	})
}
