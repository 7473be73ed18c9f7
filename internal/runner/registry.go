package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/cloudauth"
)

// A registry reads images with the runner's own credentials too.
type registry struct {
	opts     *options
	resolver *image.Resolver
}

func newRegistry(opts *options) (*registry, error) {
	images, err := opts.registries.Options()
	if err != nil {
		return nil, err
	}
	images.Keychain = authn.DefaultKeychain
	if opts.registries.CloudCredentials {
		images.Keychain = authn.NewMultiKeychain(images.Keychain, cloudauth.Keychain())
	}
	return &registry{opts: opts, resolver: image.NewResolver(images)}, nil
}

// dockerConfig reads the mounted file anew, since the kubelet replaces it.
func (r *registry) dockerConfig() (text []byte, credentials []image.Credential, err error) {
	if !r.opts.private {
		return nil, nil, nil
	}
	text, err = os.ReadFile(r.opts.authPath)
	if err != nil {
		return nil, nil, fmt.Errorf("--registry-auth-secret-path: %w", err)
	}
	credentials, err = image.ParseDockerConfig(text)
	if err != nil {
		return nil, nil, fmt.Errorf("--registry-auth-secret-path: %w", err)
	}
	return text, credentials, nil
}

// authorized tries once more after a refusal: a token may have expired, or a password just changed.
func authorized[T any](r *registry, read func([]image.Credential) (T, error)) (result T, err error) {
	for range 2 {
		_, credentials, configErr := r.dockerConfig()
		if result, err = read(credentials); !image.IsDenied(err) {
			break
		}
		err = errors.Join(err, configErr)
	}
	return result, err
}

func (r *registry) Tags(ctx context.Context, ref image.Ref, _ ...image.Credential) ([]string, error) {
	return authorized(r, func(credentials []image.Credential) ([]string, error) {
		return r.resolver.Tags(ctx, ref, credentials...)
	})
}

func (r *registry) Resolve(ctx context.Context, req image.Request) (image.Config, error) {
	pullSecrets := req.Credentials
	return authorized(r, func(credentials []image.Credential) (image.Config, error) {
		req.Credentials = slices.Concat(credentials, pullSecrets)
		return r.resolver.Resolve(ctx, req)
	})
}
