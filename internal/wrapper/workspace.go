package wrapper

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A workspace is the places where a function can write, which no call may find
// as an earlier one left them.
type workspace struct {
	scratch string
	mounts  string
	shared  bool
	// keepHome is set when the image has a home directory of its own.
	keepHome bool
	// foreign holds the mount points of other volumes, which are never emptied.
	foreign map[string]bool
}

func newWorkspace(c config) *workspace {
	w := &workspace{scratch: c.scratchDir, mounts: c.mountsDir, shared: c.concurrency != 1, foreign: mountPoints()}
	// The runtime makes HOME "/" or "/nonexistent" for a user who has none.
	if home := os.Getenv("HOME"); home != "/" {
		_, err := os.Stat(home)
		w.keepHome = err == nil
	}
	return w
}

// prepare readies a clean workspace for one call. It returns the environment that
// leads to it, and what removes the call's files.
func (w *workspace) prepare(files []byte) (env []string, remove func() error, err error) {
	if len(files) > 0 && w.mounts == "" {
		return nil, nil, errors.New("this pod was not created with mounts")
	}
	if len(files) > 0 {
		if err := unpack(files, w.mounts); err != nil {
			return nil, nil, err
		}
	}
	if w.scratch == "" {
		return nil, w.clean, nil
	}
	if w.shared {
		return w.prepareOwnDir()
	}
	env = []string{"TMPDIR=" + w.scratch}
	if !w.keepHome {
		env = append(env, "HOME="+w.scratch)
	}
	return env, w.clean, nil
}

func (w *workspace) prepareOwnDir() (env []string, remove func() error, err error) {
	dir, err := os.MkdirTemp(w.scratch, "call-")
	if err != nil {
		return nil, nil, err
	}
	remove = func() error {
		_, err := w.remove(dir, true)
		if errors.Is(err, fs.ErrNotExist) { // the function did that itself
			return nil
		}
		return err
	}
	return []string{"TMPDIR=" + dir, "HOME=" + dir}, remove, nil
}

// clean empties the workspace, unless calls share it.
func (w *workspace) clean() error {
	if w.scratch != "" && !w.shared {
		if _, err := w.empty(w.scratch); err != nil {
			return err
		}
	}
	if w.mounts == "" {
		return nil
	}
	entries, err := os.ReadDir(w.mounts)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := w.emptyMount(entry); err != nil {
			return err
		}
	}
	return nil
}

// emptyMount keeps the entry's inode, which is mounted elsewhere.
func (w *workspace) emptyMount(entry fs.DirEntry) error {
	path := filepath.Join(w.mounts, entry.Name())
	switch {
	case entry.IsDir():
		_, err := w.empty(path)
		return err
	case entry.Type().IsRegular():
		return os.Truncate(path, 0)
	}
	return os.Remove(path)
}

// empty removes all below dir but other volumes, and reports whether it met one.
func (w *workspace) empty(dir string) (kept bool, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	for _, entry := range entries {
		keptEntry, err := w.remove(filepath.Join(dir, entry.Name()), entry.IsDir())
		if err != nil {
			return false, err
		}
		kept = kept || keptEntry
	}
	return kept, nil
}

// remove is empty, and removes the path too.
func (w *workspace) remove(path string, isDir bool) (kept bool, err error) {
	if w.foreign[path] {
		return true, nil
	}
	if isDir {
		_ = os.Chmod(path, 0o700) // a function may have made it read-only
		if kept, err := w.empty(path); kept || err != nil {
			return kept, err
		}
	}
	return false, os.Remove(path)
}

func mountPoints() map[string]bool {
	points := map[string]bool{}
	table, _ := os.ReadFile("/proc/self/mountinfo")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 4 {
			// The kernel writes spaces and backslashes as octal escapes, as Go does.
			path, _ := strconv.Unquote(`"` + strings.ReplaceAll(fields[4], `"`, `\"`) + `"`)
			points[path] = true
		}
	}
	return points
}

func unpack(archive []byte, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	files := tar.NewReader(bytes.NewReader(archive))
	for {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		switch header.Typeflag {
		case tar.TypeDir:
			err = root.MkdirAll(header.Name, 0o755)
		case tar.TypeSymlink:
			err = root.Symlink(header.Linkname, header.Name)
		case tar.TypeReg:
			err = unpackFile(root, header.Name, header.FileInfo().Mode().Perm()|0o400, files)
		default:
			err = fmt.Errorf("%s is not a file, directory or link", header.Name)
		}
		if err != nil {
			return err
		}
	}
}

func unpackFile(root *os.Root, name string, mode fs.FileMode, content io.Reader) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}
