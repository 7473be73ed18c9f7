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

// A registry reads images with the runner's own credentials, as well as those of a pod's pull secrets.
type registry struct {
	opts     *options
	resolver *image.Resolver
	allowed  image.Allowlist
}

func newRegistry(opts *options) (*registry, error) {
	reach, allowed, err := opts.registryFlags.ServerOptions()
	if err != nil {
		return nil, err
	}
	reach.Keychain = authn.DefaultKeychain
	if opts.registryFlags.CloudCredentials {
		reach.Keychain = authn.NewMultiKeychain(reach.Keychain, cloudauth.Keychain())
	}
	return &registry{opts: opts, resolver: image.NewResolver(reach), allowed: allowed}, nil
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

func (r *registry) Tags(ctx context.Context, ref image.Ref) ([]string, error) {
	return withCredentials(r, func(credentials []image.Credential) ([]string, error) {
		return r.resolver.Tags(ctx, ref, credentials...)
	})
}

func (r *registry) Digest(ctx context.Context, ref image.Ref, pullSecrets []image.Credential) (string, error) {
	return withCredentials(r, func(credentials []image.Credential) (string, error) {
		return r.resolver.Digest(ctx, ref, slices.Concat(credentials, pullSecrets)...)
	})
}

// Resolve implements admission.ImageResolver.
func (r *registry) Resolve(ctx context.Context, req image.Request) (image.Config, error) {
	pullSecrets := req.Credentials
	return withCredentials(r, func(credentials []image.Credential) (image.Config, error) {
		req.Credentials = slices.Concat(credentials, pullSecrets)
		return r.resolver.Resolve(ctx, req)
	})
}
