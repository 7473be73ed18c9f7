package shim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	// Helm is the name of the stand-in for Helm.
	Helm = "helm"
	// helmMarker lies beside a helm that is a stand-in.
	helmMarker = "helm.fnrunner"
)

func standIns(withHelm bool) []string {
	if withHelm {
		return slices.Concat(runtimes, []string{Helm})
	}
	return runtimes
}

func markHelm(dir string) error {
	return os.WriteFile(filepath.Join(dir, helmMarker), []byte("The helm in this directory is fnrunner's stand-in.\n"), 0o644)
}

func isMarked(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, helmMarker))
	return err == nil
}

// prepareHelm makes room for the stand-in, or removes that of an earlier Install.
func prepareHelm(dir string, withHelm bool) error {
	program := filepath.Join(dir, programName(Helm))
	_, err := os.Lstat(program)
	exists := !errors.Is(err, fs.ErrNotExist)
	switch {
	case withHelm && exists && !isMarked(dir):
		return fmt.Errorf("%s has the real helm; choose a directory that comes before it on PATH", dir)
	case withHelm:
		return markHelm(dir)
	case isMarked(dir):
		return errors.Join(os.RemoveAll(program), os.Remove(filepath.Join(dir, helmMarker)))
	}
	return nil
}

// NextHelm returns the first helm on PATH that is no stand-in, and no link to one.
func NextHelm() (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		if !filepath.IsAbs(dir) || isMarked(dir) { // a relative one could be the chart's
			continue
		}
		program, err := exec.LookPath(filepath.Join(dir, Helm))
		if err != nil {
			continue
		}
		if target, err := filepath.EvalSymlinks(program); err == nil && !isMarked(filepath.Dir(target)) && !isSelf(target) {
			return program, nil
		}
	}
	return "", errors.New("this helm is fnrunner's stand-in, and there is no other on PATH; install Helm")
}

func isSelf(program string) bool {
	self, err := os.Executable()
	if err != nil {
		return false
	}
	own, ownErr := os.Stat(self)
	other, otherErr := os.Stat(program)
	return ownErr == nil && otherErr == nil && os.SameFile(own, other)
}

// BecomeHelm replaces this process by the command, or waits for it where the system cannot do that.
func (c Command) BecomeHelm(ctx context.Context) (int, error) {
	// Helm's plugins call it by this name, and so come back through the stand-in.
	_ = syscall.Exec(c.Argv[0], append([]string{Helm}, c.Argv[1:]...), os.Environ())
	return c.Wait(ctx)
}
