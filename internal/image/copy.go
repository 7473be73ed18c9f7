package image

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// RewriteTo returns the rule that leads to an image's copy below a repository. The copy's path
// begins with the original's registry, so that images from two registries cannot collide.
func RewriteTo(ref Ref, repository string) (Rewrite, error) {
	from := familiar(ref.Remote().Context().Name())
	path := strings.ToLower(strings.ReplaceAll(from, ":", "-"))
	return ParseRewrite(from + "=" + strings.TrimSuffix(repository, "/") + "/" + path)
}

// Copy copies an image with all of its platforms, so that its digest stays the same.
// Copying a reference that has a digest never changes what an existing tag names.
func (r *Resolver) Copy(ctx context.Context, from, to Ref) error {
	source := r.locate(from, nil)
	descriptor, err := remote.Get(source.ref, r.transferOptions(ctx)...)
	if err != nil {
		return r.explain(from.String(), source.registry(), err)
	}
	if from.Digest() != "" {
		if to, err = r.tagForPinnedCopy(ctx, from, to); err != nil {
			return err
		}
	}
	klog.FromContext(ctx).V(4).Info("Pushing the copy", "image", to.String(), "digest", descriptor.Digest.String())
	return r.Push(ctx, r.locate(to, nil).ref, descriptor)
}

// Push uploads an image or an index with the Keychain's credentials.
func (r *Resolver) Push(ctx context.Context, ref name.Reference, image remote.Taggable) error {
	if err := remote.Push(ref, image, r.transferOptions(ctx)...); err != nil {
		return pushError(ref.String(), fmt.Errorf("%w%s", err, r.keychain.note()))
	}
	return nil
}

// transferOptions are for requests that move layers, and so have none of a lookup's bounds on time and size.
func (r *Resolver) transferOptions(ctx context.Context) []remote.Option {
	return []remote.Option{
		remote.WithContext(ctx),
		remote.WithTransport(r.options.Transport),
		remote.WithAuthFromKeychain(r.keychain),
	}
}

// tagForPinnedCopy returns the name under which a pinned image is pushed. That name always has a tag,
// since registries delete untagged images.
//
// The image's own tag is used only if the source's tag still names the digest, and the target's tag
// names it too or does not exist. Otherwise a package that names that tag would run an old image.
func (r *Resolver) tagForPinnedCopy(ctx context.Context, from, to Ref) (Ref, error) {
	digest := from.Digest()
	if tag := from.Tag(); tag != "" {
		inTarget, err := r.digestOfTag(ctx, to, tag)
		if inTarget == digest {
			return to.WithTag(tag)
		}
		if problem.ReasonOf(err) == problem.ImageNotFound {
			// An error leaves the digest empty, and so the tag unused.
			if inSource, _ := r.digestOfTag(ctx, from, tag); inSource == digest {
				return to.WithTag(tag)
			}
		}
	}
	_, hex, _ := strings.Cut(digest, ":")
	return to.WithTag(fmt.Sprintf("pinned-%.64s", hex))
}

func (r *Resolver) digestOfTag(ctx context.Context, ref Ref, tag string) (string, error) {
	tagged, err := ref.WithTag(tag)
	if err != nil {
		return "", err
	}
	return r.Digest(ctx, tagged)
}
