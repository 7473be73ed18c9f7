// Package payload finds what the plugin puts into a cluster: the wrapper, and the images.
//
// They come with a release or `make install`. After `go install` they are built from the same version of the source.
package payload

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// A Source finds the payload.
type Source struct {
	// Progress gets a line before each build, which takes minutes.
	Progress io.Writer
}

// Images returns the bundle beside the program, or else builds one for these architectures.
func (s Source) Images(ctx context.Context, architectures []string) (bundle.Bundle, error) {
	dir, err := ProgramDir()
	if err != nil {
		return nil, err
	}
	images, err := bundle.Read(filepath.Join(dir, bundle.DirName))
	if !errors.Is(err, fs.ErrNotExist) {
		return images, err
	}
	binaries, err := s.build(ctx, architectures, bundle.WrapperProgram, bundle.AllProgram)
	if err != nil {
		return nil, fmt.Errorf("there are no images in %s, and %w", filepath.Join(dir, bundle.DirName), err)
	}
	return bundle.Build(binaries, architectures)
}

// Wrappers returns an archive of the wrapper for each architecture. It builds them if none came with the program.
func (s Source) Wrappers(ctx context.Context) (map[string][]byte, error) {
	archives, err := installedWrappers()
	if err != nil || len(archives) > 0 {
		return archives, err
	}
	binaries, err := s.build(ctx, Architectures, bundle.WrapperProgram)
	if err != nil {
		return nil, fmt.Errorf("no wrapper came with this program, and %w", err)
	}
	for _, architecture := range Architectures {
		if archives[architecture], err = archiveOf(filepath.Join(binaries, architecture, bundle.WrapperProgram)); err != nil {
			return nil, err
		}
	}
	return archives, nil
}

// Architectures are those that a release has.
var Architectures = []string{"amd64", "arm64"}

// WrapperFiles returns the wrapper archives by file name. A copy of the plugin needs them beside it to work without a webhook.
func WrapperFiles() (map[string][]byte, error) {
	archives, err := installedWrappers()
	files := map[string][]byte{}
	for architecture, archive := range archives {
		files[wrapperFile(architecture)] = archive
	}
	return files, err
}

func wrapperFile(architecture string) string { return "fnrunner-wrapper-" + architecture + ".tar.gz" }

// installedWrappers returns the wrapper archives that need no build. It looks in the image bundle,
// then beside the program, and then in the container image that the program runs in.
func installedWrappers() (map[string][]byte, error) {
	dir, err := ProgramDir()
	if err != nil {
		return nil, err
	}
	images, err := bundle.Read(filepath.Join(dir, bundle.DirName))
	if err == nil {
		return images.WrapperArchives()
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	archives := map[string][]byte{}
	for _, architecture := range Architectures {
		if archive, err := os.ReadFile(filepath.Join(dir, wrapperFile(architecture))); err == nil {
			archives[architecture] = archive
		}
	}
	if archive, err := archiveOf(bundle.WrapperPath); err == nil && len(archives) == 0 {
		archives[runtime.GOARCH] = archive
	}
	return archives, nil
}

func archiveOf(wrapper string) ([]byte, error) {
	return bundle.Archive(bundle.File{Path: bundle.WrapperPath, Source: wrapper})
}

// ProgramDir returns the directory of this program, and not of a link to it, such as krew's or a shim's.
func ProgramDir() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	self, err = filepath.EvalSymlinks(self)
	return filepath.Dir(self), err
}
