package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// A File is an entry of an image. It is a directory if Path ends in a slash. Otherwise it is a
// symbolic link to Link, a copy of the local file Source, or a file that contains Text.
type File struct{ Path, Source, Link, Text string }

// Image returns a Linux image with only these files. The same input gives the same digest.
// Each entry of the root directory is one layer, so that the history shows whether /tmp has files.
func Image(architecture string, config v1.Config, files ...File) (v1.Image, error) {
	byEntry := map[string][]File{}
	for _, file := range files {
		entry, _, _ := strings.Cut(strings.TrimPrefix(file.Path, "/"), "/")
		byEntry[entry] = append(byEntry[entry], file)
	}
	image, err := imageOf(architecture, config)
	if err != nil {
		return nil, err
	}
	var steps []mutate.Addendum
	for _, entry := range slices.Sorted(maps.Keys(byEntry)) {
		layer, err := newLayer(byEntry[entry]...)
		if err != nil {
			return nil, err
		}
		steps = append(steps, mutate.Addendum{Layer: layer, History: v1.History{CreatedBy: "COPY " + entry + " /" + entry}})
	}
	return mutate.Append(image, steps...)
}

func imageOf(architecture string, config v1.Config, layers ...v1.Layer) (v1.Image, error) {
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	file := &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	base, err := mutate.ConfigFile(base, file)
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layers...)
}

func newLayer(files ...File) (v1.Layer, error) {
	packed, err := Archive(files...)
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed)), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
}

// Archive returns the files as a gzipped tar archive.
func Archive(files ...File) ([]byte, error) {
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	dirs := map[string]bool{".": true}
	for _, file := range files {
		if err := addFile(archive, dirs, file); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), zipper.Close())
	return packed.Bytes(), err
}

func addFile(archive *tar.Writer, dirs map[string]bool, file File) error {
	name := strings.TrimPrefix(file.Path, "/")
	if err := addDir(archive, dirs, path.Dir(name)); err != nil {
		return err
	}
	if strings.HasSuffix(name, "/") {
		return nil
	}
	if file.Link != "" {
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: file.Link, Mode: 0o777})
	}
	content := []byte(file.Text)
	if file.Source != "" {
		var err error
		content, err = os.ReadFile(file.Source)
		if err != nil {
			return err
		}
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: 0o555}); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}

func addDir(archive *tar.Writer, dirs map[string]bool, dir string) error {
	if dirs[dir] {
		return nil
	}
	dirs[dir] = true
	if err := addDir(archive, dirs, path.Dir(dir)); err != nil {
		return err
	}
	mode := int64(0o755)
	if dir == "tmp" {
		mode = 0o1777
	}
	return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: mode})
}

// Index combines one image for each platform into a multi-platform image.
func Index(images ...v1.Image) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index,
			mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index, nil
}
