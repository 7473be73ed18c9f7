package main

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// stamp is the modification time of every file. It is not the epoch, which some programs read as no time at all.
var stamp = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// writeArchive writes one platform's archive, and returns its SHA-256.
func (r release) writeArchive(name string, p platform) (string, error) {
	others, err := r.notices(p)
	if err != nil {
		return "", err
	}
	file, err := os.Create(name)
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	zipper := gzip.NewWriter(io.MultiWriter(file, hash))
	archive := tar.NewWriter(zipper)
	err = errors.Join(
		addFile(archive, p.Program(), filepath.Join(r.binaries, p.OS, p.Arch, p.Program()), 0o755),
		addFile(archive, "LICENSE", r.licence, 0o644),
		addContent(archive, "THIRD-PARTY-LICENSES", others, 0o644),
		addTree(archive, bundle.DirName, r.images),
		archive.Close(), zipper.Close(), file.Close())
	return hex.EncodeToString(hash.Sum(nil)), err
}

func addTree(archive *tar.Writer, prefix, dir string) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return addContent(archive, path.Join(prefix, name)+"/", nil, 0o755) // tar takes the slash to mean a directory.
		}
		return addFile(archive, path.Join(prefix, name), filepath.Join(dir, name), 0o644)
	})
}

func addFile(archive *tar.Writer, name, source string, mode int64) error {
	content, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	return addContent(archive, name, content, mode)
}

func addContent(archive *tar.Writer, name string, content []byte, mode int64) error {
	err := archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(content)), Mode: mode, ModTime: stamp})
	if err != nil {
		return err
	}
	_, err = archive.Write(content)
	return err
}
