package wrapper

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// copySelf is the work of the copy container: it puts the wrapper into dir, and creates the paths that the
// function's container mounts. It can be repeated, and its files are usable under any other uid.
func copySelf(dir string) error {
	if err := makeStickyTmp(evaluator.TmpVolumeDir); err != nil {
		return fmt.Errorf("creating the function's /tmp: %w", err)
	}
	link := os.Symlink("wrapper-server", filepath.Join(dir, probeName))
	if errors.Is(link, fs.ErrExist) {
		link = nil
	}
	if err := errors.Join(link, copyExecutable(filepath.Join(dir, "wrapper-server")), makeMountPoints(dir)); err != nil {
		return fmt.Errorf("copying the wrapper to %s: %w", dir, err)
	}
	return nil
}

// makeStickyTmp creates the directory that becomes the function's /tmp. It does nothing if the volume is not mounted.
func makeStickyTmp(volume string) error {
	dir := filepath.Join(volume, evaluator.TmpSubPath)
	err := os.Mkdir(dir, 0o777)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(dir, fs.ModeSticky|0o777)
}

// cp implements the one cp command that Porch's pods run in the wrapper's image, which has no real cp.
func cp(args []string) error {
	if len(args) == 3 && args[0] == "-a" {
		if _, err := os.Stat(filepath.Join(args[1], "wrapper-server")); err == nil {
			return copySelf(args[2])
		}
	}
	return fmt.Errorf("this cp supports only `cp -a /wrapper-server/. DIR`, not %q", args)
}

func copyExecutable(target string) error {
	path, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := os.Open(path)
	if err != nil {
		return err
	}
	defer self.Close()
	// Write a new file and rename it, because an earlier run may have left a read-only one.
	temp, err := os.CreateTemp(filepath.Dir(target), ".wrapper-")
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	_, err = io.Copy(temp, self)
	if err := errors.Join(err, temp.Chmod(0o555), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), target)
}

// makeMountPoints creates the directory and the empty files that a call's uploads fill.
func makeMountPoints(volume string) error {
	dir := filepath.Join(volume, evaluator.MountsSubPath)
	errs := []error{os.MkdirAll(dir, 0o777), os.Chmod(dir, 0o777)}
	for n := range evaluator.MaxFileMounts {
		file := filepath.Join(dir, evaluator.MountName(n, true))
		errs = append(errs, os.WriteFile(file, nil, 0o777), os.Chmod(file, 0o777))
	}
	return errors.Join(errs...)
}
