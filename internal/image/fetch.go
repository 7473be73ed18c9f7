package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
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
	maxPlatforms = 32
	maxLogins    = 16
	// maxArgv keeps the cache small. Linux refuses a longer single argument.
	maxArgv = 128 << 10
)

// digestOf costs a HEAD, which Docker Hub does not count as a pull.
func digestOf(ctx context.Context, puller *remote.Puller, ref name.Reference) (name.Digest, error) {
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

// mayLackHead holds for a registry that refuses the method, or answers it without a digest.
func mayLackHead(err error) bool {
	if reply, ok := errors.AsType[*transport.Error](err); ok {
		return reply.StatusCode == http.StatusMethodNotAllowed || reply.StatusCode == http.StatusNotImplemented
	}
	_, isUnanswered := errors.AsType[*url.Error](err)
	return !isUnanswered
}

func fetch(ctx context.Context, puller *remote.Puller, ref name.Digest, req Request) (Config, error) {
	top, err := puller.Get(ctx, ref)
	if err != nil {
		return Config{}, err
	}
	files, err := configFiles(top, req.Architecture)
	if err != nil {
		return Config{}, err
	}
	if len(files) == 0 {
		return Config{}, refusal(strings.TrimSuffix("it has no image for linux/"+req.Architecture, "/"))
	}
	first := files[0]
	config := Config{Digest: top.Digest.String(), Entrypoint: first.Config.Entrypoint, Cmd: first.Config.Cmd}
	if len(strings.Join(slices.Concat(config.Entrypoint, config.Cmd), " ")) > maxArgv {
		return Config{}, refusal(fmt.Sprintf("its ENTRYPOINT and CMD are over the limit of %d bytes", maxArgv))
	}
	for _, file := range files {
		if !slices.Equal(file.Config.Entrypoint, config.Entrypoint) || !slices.Equal(file.Config.Cmd, config.Cmd) {
			return Config{}, refusal(
				fmt.Sprintf("its platforms %.40q and %.40q differ in ENTRYPOINT or CMD; choose one with a kubernetes.io/arch node selector",
					file.Platform(), first.Platform()),
			)
		}
		if file.Architecture != "" {
			config.Architectures = append(config.Architectures, file.Architecture)
		}
	}
	config.NonRoot = !slices.ContainsFunc(files, mayBeRoot)
	config.UsesTmp = slices.ContainsFunc(files, usesTmp)
	slices.Sort(config.Architectures)
	config.Architectures = slices.Compact(config.Architectures)
	return config, nil
}

func mayBeRoot(file *v1.ConfigFile) bool {
	user, _, _ := strings.Cut(file.Config.User, ":")
	uid, err := strconv.ParseUint(user, 10, 31)
	return err != nil || uid == 0
}

// configFiles reads the config of each Linux platform.
func configFiles(top *remote.Descriptor, architecture string) ([]*v1.ConfigFile, error) {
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
		for _, entry := range manifest.Manifests {
			if isImageFor(entry, architecture) {
				images = append(images, func() (v1.Image, error) { return index.Image(entry.Digest) })
			}
		}
	} else {
		images = append(images, top.Image)
	}
	if len(images) > maxPlatforms {
		return nil, refusal(fmt.Sprintf("it has %d Linux platforms, over the limit of %d", len(images), maxPlatforms))
	}
	files := make([]*v1.ConfigFile, len(images))
	var group errgroup.Group
	group.SetLimit(8)
	for i, open := range images {
		group.Go(func() error {
			image, err := open()
			if err != nil {
				return err
			}
			files[i], err = image.ConfigFile()
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(files, func(f *v1.ConfigFile) bool { return !suits(f.OS, f.Architecture, architecture) }), nil
}

func isArtifact(entry v1.Descriptor) bool {
	return entry.ArtifactType != "" && !strings.Contains(entry.ArtifactType, ".image.")
}

func suits(os, architecture, wanted string) bool {
	return (os == "linux" || os == "") && (wanted == "" || architecture == "" || architecture == wanted)
}

func isImageFor(entry v1.Descriptor, architecture string) bool {
	// Signatures and SOCI indexes have an artifact type, and attestations the platform unknown/unknown.
	if !entry.MediaType.IsImage() || isArtifact(entry) {
		return false
	}
	if entry.Platform == nil {
		return true
	}
	return suits(entry.Platform.OS, entry.Platform.Architecture, architecture)
}
