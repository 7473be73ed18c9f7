// Package mount stands in for Docker's read-only bind mounts: it packs the
// local files, which then travel with each call.
package mount

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// maxSize bounds the files of one call.
const maxSize = 256 << 20

const tarHeaderSize = 512

// Pack reads mounts as kpt and Docker write them. It returns the places that a
// pod needs for them, and the archive that fills those.
func Pack(specs []string) ([]podspec.Mount, []byte, error) {
	if len(specs) == 0 {
		return nil, nil, nil
	}
	if len(specs) > evaluator.MaxFileMounts {
		return nil, nil, fmt.Errorf("%d mounts are over the limit of %d", len(specs), evaluator.MaxFileMounts)
	}
	var mounts []podspec.Mount
	var packed bytes.Buffer
	p := packer{archive: tar.NewWriter(&packed)}
	for i, spec := range specs {
		mount, err := p.addMount(i, spec)
		if err != nil {
			return nil, nil, fmt.Errorf("%q: %w", spec, err)
		}
		mounts = append(mounts, mount)
	}
	err := p.archive.Close()
	return mounts, packed.Bytes(), err
}

// Sources returns the local paths of the mounts that are well written.
func Sources(specs []string) []string {
	var sources []string
	for _, spec := range specs {
		if source, _, err := parse(spec); err == nil {
			sources = append(sources, source)
		}
	}
	return sources
}

func parse(spec string) (source, target string, err error) {
	for field := range strings.SplitSeq(spec, ",") {
		key, value, valued := strings.Cut(field, "=")
		on, _ := strconv.ParseBool(value)
		on = on || !valued
		switch key {
		case "type":
			if value != "bind" {
				return "", "", fmt.Errorf("type=%s is not supported, only type=bind; add other volumes with --pod-spec", value)
			}
		case "src", "source":
			source = value
		case "dst", "target", "destination":
			target = value
		case "rw", "readonly", "ro":
			if on == (key == "rw") {
				return "", "", errors.New("rw=true is not supported: the files are uploaded, and nothing is copied back")
			}
		}
	}
	if source == "" || !path.IsAbs(target) || path.Clean(target) == "/" {
		return "", "", errors.New("write type=bind,src=LOCAL_PATH,dst=ABSOLUTE_PATH")
	}
	return source, path.Clean(target), nil
}

type packer struct {
	archive *tar.Writer
	size    int64
}

func (p *packer) addMount(index int, spec string) (podspec.Mount, error) {
	source, target, err := parse(spec)
	if err != nil {
		return podspec.Mount{}, err
	}
	source, err = filepath.EvalSymlinks(source)
	if err != nil {
		return podspec.Mount{}, err
	}
	info, err := os.Stat(source)
	if err != nil {
		return podspec.Mount{}, err
	}
	mount := podspec.Mount{Target: target, File: !info.IsDir()}
	return mount, filepath.WalkDir(source, func(local string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		rel, err := filepath.Rel(source, local)
		if err != nil {
			return err
		}
		return p.addEntry(local, entry, path.Join(evaluator.MountName(index, mount.File), filepath.ToSlash(rel)))
	})
}

func (p *packer) addEntry(local string, entry fs.DirEntry, name string) error {
	header, err := headerOf(local, entry)
	if err != nil {
		return err
	}
	header.Name = name
	p.size += tarHeaderSize + header.Size
	if p.size > maxSize {
		return fmt.Errorf("the mounted files are over the limit of %d MiB", maxSize>>20)
	}
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	if header.Size == 0 {
		return nil
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyN(p.archive, file, header.Size)
	return err
}

func headerOf(local string, entry fs.DirEntry) (*tar.Header, error) {
	info, err := entry.Info()
	if err != nil {
		return nil, err
	}
	header := &tar.Header{Mode: int64(info.Mode().Perm())}
	switch {
	case info.IsDir():
		header.Typeflag = tar.TypeDir
	case info.Mode()&fs.ModeSymlink != 0: // as under Docker, it is resolved in the container
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(local)
	case info.Mode().IsRegular():
		header.Size = info.Size()
	default:
		err = fmt.Errorf("%s is a socket, a pipe or a device, which cannot be uploaded", local)
	}
	return header, err
}

// Check reports a mount that is badly written.
func Check(spec string) error {
	_, _, err := parse(spec)
	return err
}
