package bundle_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// contents maps the files of a tar archive to their text, and its links to "-> TARGET".
func contents(r io.Reader) map[string]string {
	files := map[string]string{}
	archive := tar.NewReader(r)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		switch must(header, err).Typeflag {
		case tar.TypeSymlink:
			files[header.Name] = "-> " + header.Linkname
		case tar.TypeReg:
			files[header.Name] = string(must(io.ReadAll(archive)))
		}
	}
}

func TestBuildWriteAndRead(t *testing.T) {
	binaries := t.TempDir()
	architectures := []string{"amd64", "arm64"}
	for _, architecture := range architectures {
		must(0, os.Mkdir(filepath.Join(binaries, architecture), 0o700))
		for _, program := range []string{bundle.AllProgram, bundle.WrapperProgram} {
			must(0, os.WriteFile(filepath.Join(binaries, architecture, program), []byte(program+" for "+architecture), 0o600))
		}
	}
	dir := filepath.Join(t.TempDir(), bundle.DirName)
	if _, err := bundle.Read(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before the first write, got %v", err)
	}
	must(0, must(bundle.Build(binaries, architectures)).Write(dir))
	read := must(bundle.Read(dir))

	for name, rebuilt := range must(bundle.Build(binaries, architectures)) {
		if must(read[name].Digest()) != must(rebuilt.Digest()) {
			t.Errorf("a second build of %s has another digest", name)
		}
	}
	if diff := cmp.Diff(architectures, must(read.Architectures())); diff != "" {
		t.Errorf("architectures (-want +got):\n%s", diff)
	}
	archive := must(gzip.NewReader(bytes.NewReader(must(read.WrapperArchives())["arm64"])))
	want := map[string]string{"wrapper-server/wrapper-server": "wrapper-server for arm64"}
	if diff := cmp.Diff(want, contents(archive)); diff != "" {
		t.Errorf("the wrapper's archive (-want +got):\n%s", diff)
	}

	// Porch's pods copy this directory with this cp.
	wrapper := read[bundle.Wrapper]
	image := must(wrapper.Image(must(wrapper.IndexManifest()).Manifests[1].Digest))
	want["wrapper-server/grpc-health-probe"] = "-> wrapper-server"
	want["home/nonroot/wrapper-server"] = "-> /wrapper-server"
	want["bin/cp"] = "-> /wrapper-server/wrapper-server"
	if diff := cmp.Diff(want, contents(mutate.Extract(image))); diff != "" {
		t.Errorf("the wrapper's image (-want +got):\n%s", diff)
	}
}
