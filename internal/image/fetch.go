package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"golang.org/x/sync/errgroup"
)

const (
	// maxPlatforms bounds the configs that are read for one image.
	maxPlatforms = 32
	// maxArgv bounds ENTRYPOINT and CMD together, to keep the cache small. It is Linux's limit for one argument.
	maxArgv = 128 << 10
)

// headDigest returns the digest that a reference names. It sends a HEAD request, which Docker Hub
// does not count as a pull, and falls back to GET for a registry that does not support HEAD.
func headDigest(ctx context.Context, puller *remote.Puller, ref name.Reference) (name.Digest, error) {
	head, err := puller.Head(ctx, ref)
	if err == nil {
		return ref.Context().Digest(head.Digest.String()), nil
	}
	if !mayLackHead(err) {
		return name.Digest{}, err
	}
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return name.Digest{}, err
	}
	return ref.Context().Digest(top.Digest.String()), nil
}

// mayLackHead reports whether the registry refused the HEAD method, or answered it without a digest.
func mayLackHead(err error) bool {
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		return reply.StatusCode == http.StatusMethodNotAllowed || reply.StatusCode == http.StatusNotImplemented
	}
	_, isUnanswered := errors.AsType[*url.Error](err)
	return !isUnanswered
}

// fetchConfig reads the config of each Linux platform that a pod may run. The pod's node is not known
// yet, so it fails unless the platforms agree on ENTRYPOINT and CMD.
func (r *Resolver) fetchConfig(ctx context.Context, puller *remote.Puller, ref name.Digest, architecture string) (Config, error) {
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return Config{}, err
	}
	platforms, err := readPlatforms(top, architecture)
	if err != nil {
		return Config{}, err
	}
	if len(platforms) == 0 {
		return Config{}, safeError(strings.TrimSuffix("it has no image for linux/"+architecture, "/"))
	}
	first := platforms[0]
	config := Config{Digest: top.Digest.String(), Entrypoint: first.Config.Entrypoint, Cmd: first.Config.Cmd}
	if len(strings.Join(slices.Concat(config.Entrypoint, config.Cmd), " ")) > maxArgv {
		return Config{}, safeError(fmt.Sprintf("its ENTRYPOINT and CMD are over the limit of %d bytes", maxArgv))
	}
	for _, file := range platforms {
		if !slices.Equal(file.Config.Entrypoint, config.Entrypoint) || !slices.Equal(file.Config.Cmd, config.Cmd) {
			return Config{}, safeError(fmt.Sprintf("its platforms %.40q and %.40q differ in ENTRYPOINT or CMD; "+
				"choose one with a kubernetes.io/arch node selector", file.Platform(), first.Platform()))
		}
		if file.Architecture != "" {
			config.Architectures = append(config.Architectures, file.Architecture)
		}
	}
	config.NonRoot = !slices.ContainsFunc(platforms, mayBeRoot)
	config.UsesTmp = r.usesTmp(ctx, puller, ref.Context(), platforms)
	slices.Sort(config.Architectures)
	config.Architectures = slices.Compact(config.Architectures)
	return config, nil
}

// mayBeRoot reports whether USER is unset, 0, or a name, which only the image's /etc/passwd could resolve.
func mayBeRoot(p platform) bool {
	user, _, _ := strings.Cut(p.Config.User, ":")
	uid, err := strconv.ParseUint(user, 10, 31)
	return err != nil || uid == 0
}

// A platform is the config and the layers of an image for one architecture.
type platform struct {
	*v1.ConfigFile
	layers []v1.Descriptor
}

// readPlatforms reads the manifest and the config of each Linux platform.
func readPlatforms(top *remote.Descriptor, architecture string) ([]platform, error) {
	var images []func() (v1.Image, error)
	if top.MediaType.IsIndex() {
		index, err := top.ImageIndex()
		if err != nil {
			return nil, err
		}
		manifest, err := index.IndexManifest()
		if err != nil {
			return nil, err
		}
		for _, entry := range likelyEntries(manifest.Manifests, architecture) {
			images = append(images, func() (v1.Image, error) { return index.Image(entry.Digest) })
		}
	} else {
		images = append(images, top.Image)
	}
	if len(images) > maxPlatforms {
		return nil, safeError(fmt.Sprintf("it has %d Linux platforms, over the limit of %d", len(images), maxPlatforms))
	}
	platforms := make([]platform, len(images))
	var group errgroup.Group
	group.SetLimit(8)
	for i, open := range images {
		group.Go(func() error {
			image, err := open()
			if err != nil {
				return err
			}
			manifest, err := image.Manifest()
			if err != nil {
				return err
			}
			platforms[i].layers = manifest.Layers
			platforms[i].ConfigFile, err = image.ConfigFile()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	isForeign := func(p platform) bool { return !platformMatches(p.OS, p.Architecture, architecture) }
	return slices.DeleteFunc(platforms, isForeign), nil
}

// likelyEntries returns the entries of an index that a pod may run. Docker Hub counts a pull for each entry
// that is read, so this leaves out the architectures that have no wrapper, unless the image has no others.
// A release has wrappers for amd64 and arm64, and a build from source for its own architecture.
func likelyEntries(entries []v1.Descriptor, architecture string) []v1.Descriptor {
	var runnable, likely []v1.Descriptor
	for _, entry := range entries {
		if !isImageFor(entry, architecture) {
			continue
		}
		runnable = append(runnable, entry)
		wanted := []string{"", "amd64", "arm64", runtime.GOARCH, architecture}
		if entry.Platform == nil || slices.Contains(wanted, entry.Platform.Architecture) {
			likely = append(likely, entry)
		}
	}
	if len(likely) == 0 {
		return runnable
	}
	return likely
}

// platformMatches reports whether a platform is Linux on the wanted architecture. An empty value matches anything.
func platformMatches(os, architecture, wanted string) bool {
	return (os == "linux" || os == "") && (wanted == "" || architecture == "" || architecture == wanted)
}

// isImageFor reports whether an entry of an index is a runnable image for the architecture.
func isImageFor(entry v1.Descriptor, architecture string) bool {
	// Signatures and SOCI indexes have an artifact type, and attestations have the platform unknown/unknown.
	isArtifact := entry.ArtifactType != "" && !strings.Contains(entry.ArtifactType, ".image.")
	claimed := cmp.Or(entry.Platform, new(v1.Platform))
	return entry.MediaType.IsImage() && !isArtifact && platformMatches(claimed.OS, claimed.Architecture, architecture)
}
