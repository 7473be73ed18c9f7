package image

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// RewriteTo returns the rule for an image's copy below a repository. The copy's
// path begins with the original's registry, so that two registries' images cannot collide.
func RewriteTo(ref Ref, repository string) (Rewrite, error) {
	from := familiar(ref.Remote().Context().Name())
	path := strings.ToLower(strings.ReplaceAll(from, ":", "-"))
	return ParseRewrite(from + "=" + strings.TrimSuffix(repository, "/") + "/" + path)
}

// Digest returns the digest that a reference names now: its index's, if it has one.
func (r *Resolver) Digest(ctx context.Context, ref Ref) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchLimit)
	defer cancel()
	source := r.options.locate(ref.Remote())
	digest, err := withEach(r, source.Context(), nil, func(puller *remote.Puller) (name.Digest, error) {
		return digestOf(ctx, puller, source)
	})
	if err != nil {
		return "", explain(ref.String(), source.Context().RegistryStr(), err)
	}
	return digest.DigestStr(), nil
}

// Copy copies an image with all of its platforms, so that its digest stays the same.
func (r *Resolver) Copy(ctx context.Context, from, to Ref) error {
	keychain := r.options.Keychain
	if keychain == nil {
		keychain = authn.NewMultiKeychain()
	}
	options := []remote.Option{
		remote.WithContext(ctx),
		remote.WithTransport(r.options.Transport),
		remote.WithAuthFromKeychain(keychain),
	}
	source := r.options.locate(from.Remote())
	descriptor, err := remote.Get(source, options...)
	if err != nil {
		return explain(from.String(), source.Context().RegistryStr(), err)
	}
	// Registries collect what has no tag.
	if to.Tag() != "" {
		if to, err = to.WithTag(to.Tag()); err != nil {
			return err
		}
	}
	if err := remote.Push(r.options.locate(to.Remote()), descriptor, options...); err != nil {
		return fmt.Errorf("cannot push %s: %w; %s", to, err, PushRemedy(err))
	}
	return nil
}
