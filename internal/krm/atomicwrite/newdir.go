package atomicwrite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// CheckNewDir returns an error if the path already exists.
func CheckNewDir(dir string) error {
	_, err := os.Lstat(dir)
	if err == nil {
		return fmt.Errorf("directory %q already exists; delete it, or name one that does not", dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// CreateDir atomically creates a directory with one file for each change, whose content is the change's After.
func CreateDir(ctx context.Context, name string, files []Change) error {
	name = filepath.Clean(name)
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return fmt.Errorf("cannot create %s: %w", name, withoutPath(err))
	}
	parent, err := Resolve(filepath.Dir(name))
	if err != nil {
		return err
	}
	staged := Dir{Path: parent.Abs(stagedName(".")), Shown: name}
	// This also locks the ancestors, so that a concurrent Settle does not delete the staged directory as a leftover.
	unlock, err := staged.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.Mkdir(staged.Path, 0o777); err != nil {
		return fmt.Errorf("cannot create %s: %w", name, withoutPath(err))
	}
	defer os.RemoveAll(staged.Path)
	for _, c := range files {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if err := staged.create(c); err != nil {
			return fmt.Errorf("cannot write %s, so no file was changed: %w", staged.Show(c.Path), withoutPath(err))
		}
	}
	if err := CheckNewDir(name); err != nil {
		return err
	}
	return Rename(staged.Path, name)
}

// create writes one file of a new directory. It does not sync, because a power cut can lose no old content here.
func (d Dir) create(c Change) error {
	name := d.Abs(c.Path)
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, c.Mode.Perm())
	if errors.Is(err, fs.ErrExist) {
		return errSameFile
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.Write(c.After); err != nil {
		return err
	}
	return file.Close()
}
