package shim

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const (
	// Helm is the name of the helm shim.
	Helm = "helm"
	// helmMarker is a file that marks the helm in its directory as a shim, so that NextHelm skips it.
	helmMarker = "helm.fnrunner"
)

func shimNames(withHelm bool) []string {
	if withHelm {
		return slices.Concat(runtimes, []string{Helm})
	}
	return runtimes
}

func markHelm(dir string) error {
	return os.WriteFile(filepath.Join(dir, helmMarker), []byte("The helm in this directory is fnrunner's shim.\n"), 0o644)
}

func isMarked(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, helmMarker))
	return err == nil
}

// prepareHelm marks the directory for a helm shim. Without withHelm, it removes the helm shim of an earlier Install.
func prepareHelm(dir string, withHelm bool) error {
	program := filepath.Join(dir, programName(Helm))
	switch {
	case withHelm && isForeign(program):
		return fmt.Errorf("%s has the real helm; choose a directory that comes before it on PATH", dir)
	case withHelm:
		return markHelm(dir)
	case !isMarked(dir):
		return nil
	case !isForeign(program):
		if err := os.RemoveAll(program); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(dir, helmMarker))
}

// NextHelm returns the first helm on PATH that is neither a shim nor a link to one.
func NextHelm() (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		// Skip relative directories, where a chart could supply its own helm.
		if !filepath.IsAbs(dir) || isMarked(dir) {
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
	return "", errors.New("this helm is fnrunner's shim, and there is no other on PATH; install Helm")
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

// BecomeHelm replaces this process with the command. Where exec is not available, it runs the command and waits.
func (c Command) BecomeHelm(ctx context.Context) (int, error) {
	// Helm passes its argv[0] to its plugins. With the bare name, their calls go through PATH, and so through the shim.
	_ = syscall.Exec(c.Argv[0], append([]string{Helm}, c.Argv[1:]...), os.Environ())
	return c.Wait(ctx)
}
