package e2e

import (
	"errors"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

const (
	// probeImage has nothing but the probe, and runs as root unless told otherwise.
	probeImage   = registry + "/test/probe:v1.0.0"
	busyboxImage = registry + "/test/busybox:v1.0.0"
)

var probeBase v1.Image

func pushSharedImages() (err error) {
	probeBase, err = bundle.Image(runtime.GOARCH, v1.Config{Entrypoint: []string{"/probe"}},
		bundle.File{Path: "/probe", Source: filepath.Join(functions, "probe")},
		bundle.File{Path: "/etc/passwd", Text: "nobody:x:65534:65534::/nonexistent:\n"}) // Docker finds its user by name
	if err != nil {
		return err
	}
	files := []bundle.File{{Path: "/bin/busybox", Source: "/bin/busybox"}}
	for _, applet := range []string{"sh", "cat", "cp", "sleep", "tr", "true"} {
		files = append(files, bundle.File{Path: "/bin/" + applet, Link: "busybox"})
	}
	busybox, err := bundle.Image(runtime.GOARCH, v1.Config{Cmd: []string{"cat"}, Env: []string{"PATH=/bin"}}, files...)
	if err != nil {
		return err
	}
	return errors.Join(push(probeImage, probeBase), push(busyboxImage, busybox))
}

func push(ref string, image remote.Taggable, options ...remote.Option) error {
	parsed, err := name.ParseReference(ref)
	if err != nil {
		return err
	}
	return remote.Push(parsed, image, options...)
}

// probeWith returns the probe's image with another config.
func (u *user) probeWith(config v1.Config) v1.Image {
	u.Helper()
	image, err := mutate.Config(probeBase, config)
	u.must(err)
	return image
}

// pushProbe pushes the probe, with another config, under a name of the user's.
func (u *user) pushProbe(nameAndTag string, config v1.Config) (ref, digest string) {
	u.Helper()
	image := u.probeWith(config)
	hash, err := image.Digest()
	ref = registry + "/" + u.ns + "/" + nameAndTag
	u.must(errors.Join(err, push(ref, image)))
	return ref, hash.String()
}

// edition is a config by which the probe can tell which push it came from.
func edition(text string) v1.Config {
	return v1.Config{Entrypoint: []string{"/probe"}, Env: []string{"EDITION=" + text}}
}
