package wrapper

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
)

// A seed is a copy of the image's files in a directory that a volume will hide. An init container saves
// the seeds by running `wrapper-server seed DIR...` in the function's image, without those volumes.

// seedsDir returns the directory of the seeds, which is next to the wrapper's binary.
func seedsDir() (string, error) {
	self, err := os.Executable()
	return filepath.Join(filepath.Dir(self), "seeds"), err
}

// saveSeeds copies the image's files from each directory, and replaces any earlier seeds.
func saveSeeds(dirs []string) error {
	seeds, err := seedsDir()
	if err != nil {
		return err
	}
	if err := removeAll(seeds); err != nil {
		return err
	}
	for _, dir := range dirs {
		seed := filepath.Join(seeds, url.PathEscape(dir))
		if err := os.MkdirAll(seed, 0o755); err != nil {
			return err
		}
		if err := copyEntries(resolved(dir), seed, readMountTable()); err != nil {
			return fmt.Errorf("cannot copy the image's files in %s: %w", dir, err)
		}
	}
	return nil
}

// readSeeds returns the seed of each directory that has one.
func readSeeds() map[string]string {
	seeds := map[string]string{}
	dir, _ := seedsDir()
	entries, _ := os.ReadDir(dir) // Most pods have no image files to copy, and so no such directory.
	for _, entry := range entries {
		if target, err := url.PathUnescape(entry.Name()); err == nil {
			seeds[resolved(target)] = filepath.Join(dir, entry.Name())
		}
	}
	return seeds
}

// copyEntries copies a directory's content. It skips other mounts, special files, and files that this user cannot read.
func copyEntries(from, to string, mounts mountTable) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		source := filepath.Join(from, entry.Name())
		target := filepath.Join(to, entry.Name())
		if mounts.has(source) || mounts.has(target) {
			continue
		}
		if err := copyEntry(source, target, mounts); err != nil && !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}

func copyEntry(source, target string, mounts mountTable) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	switch {
	case info.IsDir():
		err = errors.Join(os.MkdirAll(target, 0o700), copyEntries(source, target, mounts))
	case info.Mode().IsRegular():
		err = copyFile(source, target)
	case info.Mode().Type() == fs.ModeSymlink:
		link, err := os.Readlink(source)
		if err != nil {
			return err
		}
		return os.Symlink(link, target)
	default:
		return nil
	}
	if err != nil {
		return err
	}
	// This user owns the copy, so give the owner every permission that the group or others had on the original.
	mode := info.Mode() & (fs.ModePerm | fs.ModeSticky)
	mode |= (mode<<3 | mode<<6) & 0o700
	return errors.Join(os.Chmod(target, mode), os.Chtimes(target, info.ModTime(), info.ModTime()))
}

func copyFile(source, target string) error {
	in, err := os.Open(source)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = out.ReadFrom(in)
	return errors.Join(err, out.Close())
}
