// Package mount replaces Docker's read-only bind mounts, which cannot reach into a cluster.
//
// It packs the local files into a tar archive that is sent with each call. The pod has an empty volume at each
// target, which the wrapper fills. A mount inside another needs no volume: its files go into the outer one's.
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
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// maxSize bounds the files of one call.
const maxSize = 256 << 20

const tarHeaderSize = 512

// A bind is one parsed mount.
type bind struct {
	spec string
	// source is a local path with its links resolved, and target a clean path in the container.
	source, target string
	isFile         bool
}

// Pack reads mounts in the syntax of kpt and Docker. It returns the mounts that the pod needs, and the archive that fills them.
func Pack(specs []string) ([]podspec.Mount, []byte, error) {
	if len(specs) == 0 {
		return nil, nil, nil
	}
	if len(specs) > evaluator.MaxFileMounts {
		return nil, nil, fmt.Errorf("%d mounts are over the limit of %d", len(specs), evaluator.MaxFileMounts)
	}
	var packed bytes.Buffer
	p := packer{archive: tar.NewWriter(&packed)}
	for _, spec := range specs {
		b, err := resolve(spec)
		if err != nil {
			return nil, nil, fmt.Errorf("%q: %w", spec, err)
		}
		// Of two mounts at one target, the later one wins.
		p.binds = slices.DeleteFunc(p.binds, func(earlier bind) bool { return earlier.target == b.target })
		p.binds = append(p.binds, b)
	}
	for _, b := range p.binds {
		if !slices.ContainsFunc(p.binds, func(outer bind) bool { return isInside(b.target, outer.target) }) {
			p.mounts = append(p.mounts, podspec.Mount{Target: b.target, File: b.isFile})
		}
	}
	for _, b := range p.binds {
		if err := p.addBind(b); err != nil {
			return nil, nil, fmt.Errorf("%q: %w", b.spec, err)
		}
	}
	err := p.archive.Close()
	return p.mounts, packed.Bytes(), err
}

func isInside(name, dir string) bool { return strings.HasPrefix(name, dir+"/") }

func resolve(spec string) (bind, error) {
	source, target, err := parse(spec)
	if err != nil {
		return bind{}, err
	}
	source, err = filepath.EvalSymlinks(source)
	if err != nil {
		return bind{}, err
	}
	info, err := os.Stat(source)
	if err != nil {
		return bind{}, err
	}
	return bind{spec: spec, source: source, target: target, isFile: !info.IsDir()}, nil
}

// Sources returns the local paths of the mounts that are valid.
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

// A packer writes the files of all binds to one archive.
type packer struct {
	binds []bind
	// mounts holds the binds that are inside no other.
	mounts  []podspec.Mount
	archive *tar.Writer
	size    int64
}

// addBind adds a bind's files, except for those that a bind inside it hides.
func (p *packer) addBind(b bind) error {
	return filepath.WalkDir(b.source, func(local string, entry fs.DirEntry, walkErr error) error {
		relative, err := filepath.Rel(b.source, local)
		if err := errors.Join(walkErr, err); err != nil {
			return err
		}
		target := path.Join(b.target, filepath.ToSlash(relative))
		isHidden := target != b.target && slices.ContainsFunc(p.binds, func(inner bind) bool { return inner.target == target })
		if isHidden && entry.IsDir() {
			return filepath.SkipDir
		}
		if isHidden {
			return nil
		}
		inner := slices.IndexFunc(p.binds, func(inner bind) bool { return isInside(inner.target, target) })
		if inner >= 0 && !entry.IsDir() {
			return fmt.Errorf("cannot mount %s inside it, because %s is not a directory", p.binds[inner].target, local)
		}
		return p.addEntry(local, entry, p.archiveName(target))
	})
}

// archiveName returns the name in the archive of a path in the container.
func (p *packer) archiveName(target string) string {
	i := slices.IndexFunc(p.mounts, func(m podspec.Mount) bool { return target == m.Target || isInside(target, m.Target) })
	return evaluator.MountName(i, p.mounts[i].File) + strings.TrimPrefix(target, p.mounts[i].Target)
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
	case info.Mode()&fs.ModeSymlink != 0: // As on Docker, a link is resolved in the container.
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(local)
	case info.Mode().IsRegular():
		header.Size = info.Size()
	default:
		err = fmt.Errorf("%s is a socket, a pipe or a device, which cannot be uploaded", local)
	}
	return header, err
}

// Check returns an error if a mount's syntax is invalid.
func Check(spec string) error {
	_, _, err := parse(spec)
	return err
}
