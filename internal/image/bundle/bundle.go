// Package bundle builds fnrunner's images from static binaries, with no Docker,
// and keeps them in an OCI layout beside the plugin, for `install` to push.
package bundle

import (
	"errors"
	"fmt"
	"os"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// These are the images' names, in the bundle and below the repository that they are pushed to.
const (
	Webhook = "fnrunner-webhook"
	Wrapper = "fnrunner-wrapper"
	Runner  = "fnrunner-server"
	// CLI has the plugin and its docker shims, for CI.
	CLI = "fnrunner-cli"
)

// Names lists all the images.
var Names = []string{Webhook, Wrapper, Runner, CLI}

// DirName is the bundle's directory, beside the plugin's binary.
const DirName = "fnrunner-images"

const nameAnnotation = "org.opencontainers.image.ref.name"

// A Bundle holds a multi-platform image for each of Names.
type Bundle map[string]v1.ImageIndex

// Write replaces a directory with the bundle's OCI layout.
func (b Bundle) Write(dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	for _, name := range Names {
		if err := path.AppendIndex(b[name], layout.WithAnnotations(map[string]string{nameAnnotation: name})); err != nil {
			return err
		}
	}
	return nil
}

// Read opens the bundle in a directory. Its error wraps fs.ErrNotExist if there is none.
func Read(dir string) (Bundle, error) {
	b, err := readLayout(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the images in %s: %w", dir, err)
	}
	return b, nil
}

func readLayout(dir string) (Bundle, error) {
	top, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, err
	}
	manifest, err := top.IndexManifest()
	if err != nil {
		return nil, err
	}
	b := Bundle{}
	for _, entry := range manifest.Manifests {
		b[entry.Annotations[nameAnnotation]], err = top.ImageIndex(entry.Digest)
		if err != nil {
			return nil, err
		}
	}
	if slices.ContainsFunc(Names, func(name string) bool { return b[name] == nil }) {
		return nil, errors.New("an image is missing")
	}
	return b, nil
}

// Architectures returns the architectures of the servers' images. The wrapper's image may have more.
func (b Bundle) Architectures() ([]string, error) {
	manifest, err := b[Webhook].IndexManifest()
	if err != nil {
		return nil, err
	}
	var architectures []string
	for _, entry := range manifest.Manifests {
		if entry.Platform != nil {
			architectures = append(architectures, entry.Platform.Architecture)
		}
	}
	return architectures, nil
}
