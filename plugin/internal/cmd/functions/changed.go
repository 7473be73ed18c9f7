package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// changesSince asks git what differs from the merge base of ref and HEAD, in the checkout that holds the directories.
// That includes uncommitted, untracked and deleted files, and both names of a renamed one.
func changesSince(ctx context.Context, ref string, dirs []string) (*steps.Changes, error) {
	checkout, err := checkoutOf(dirs)
	if err != nil {
		return nil, err
	}
	var changed, listed []string
	var commands errgroup.Group
	commands.Go(func() error {
		base, err := checkout.git(ctx, "merge-base", "--end-of-options", ref, "HEAD")
		if err != nil {
			return fmt.Errorf("cannot find the merge base of %s and HEAD; fetch both, with their history: %w", ref, err)
		}
		changed, err = checkout.git(ctx, "diff", "-z", "--name-only", "--no-renames", "--ignore-submodules=none",
			strings.TrimSpace(base[0]), "--")
		return err
	})
	commands.Go(func() (err error) {
		listed, err = checkout.git(ctx, "ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
		return err
	})
	if err := commands.Wait(); err != nil {
		return nil, err
	}
	changes := new(steps.Changes)
	for _, name := range changed {
		changes.Files = append(changes.Files, checkout.abs(name))
	}
	// An untracked file is listed as "? NAME", and a tracked one as "TAG MODE OBJECT STAGE<tab>NAME".
	for _, line := range listed {
		if name, isUntracked := strings.CutPrefix(line, "? "); isUntracked {
			changes.Files = append(changes.Files, checkout.abs(name))
		} else if fields, name, _ := strings.Cut(line, "\t"); strings.Contains(fields, " 120000 ") {
			changes.Links = append(changes.Links, checkout.abs(name))
		}
	}
	return changes, nil
}

// A checkout is the top directory of a git working tree.
type checkout string

// checkoutOf returns the one checkout that holds all of the directories. It prefers that of the working directory,
// because a ref means nothing in its submodules.
func checkoutOf(dirs []string) (checkout, error) {
	holdsAll := func(top string) bool {
		return top != "" && !slices.ContainsFunc(dirs, func(dir string) bool { return !isInside(top, resolvedPath(dir)) })
	}
	for _, dir := range append([]string{"."}, dirs...) {
		if top := repositoryOf(resolvedPath(dir)); holdsAll(top) {
			return checkout(top), nil
		}
	}
	return "", errors.New("the packages must be in one git checkout")
}

// resolvedPath returns an absolute path with its links resolved, as far as it exists.
func resolvedPath(name string) string { return filepath.Dir(resolveDirs(filepath.Join(name, "child"))) }

// isInside reports whether an absolute path is dir, or is below it.
func isInside(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

func (c checkout) abs(name string) string { return filepath.Join(string(c), filepath.FromSlash(name)) }

// git runs a command in the checkout, and splits its output at NUL bytes.
func (c checkout) git(ctx context.Context, args ...string) ([]string, error) {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-optional-locks"}, args...)...)
	cmd.Dir = string(c)
	// In a hook, these variables may be relative to another directory, or describe another checkout.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains([]string{"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}, name)
	})
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("git %s: %s", args[0], cmp.Or(string(bytes.TrimSpace(exit.Stderr)), exit.String()))
	}
	return strings.FieldsFunc(string(out), func(char rune) bool { return char == 0 }), err
}
