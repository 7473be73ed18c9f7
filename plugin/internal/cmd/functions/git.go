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
)

// A checkout is the top directory of a git working tree.
type checkout string

// checkoutOf returns the one checkout that holds all of the directories. It prefers that of the working directory,
// because a ref means nothing in its submodules.
func checkoutOf(dirs []string) (checkout, error) {
	for _, dir := range append([]string{"."}, dirs...) {
		c := checkout(repositoryOf(resolvedPath(dir)))
		if c != "" && !slices.ContainsFunc(dirs, c.lacks) {
			return c, nil
		}
	}
	return "", errors.New("the packages must be in one git checkout")
}

// lacks reports whether a path leads out of the checkout.
func (c checkout) lacks(path string) bool { return !isInside(string(c), resolvedPath(path)) }

func (c checkout) abs(name string) string { return filepath.Join(string(c), filepath.FromSlash(name)) }

// diff returns the tracked files that differ from the merge base of ref and HEAD. That includes uncommitted changes,
// deleted files, and both names of a renamed one.
func (c checkout) diff(ctx context.Context, ref string) ([]string, error) {
	base, err := c.git(ctx, "merge-base", "--end-of-options", ref, "HEAD")
	if err != nil {
		return nil, fmt.Errorf("cannot find the merge base of %s and HEAD; fetch both, with their history: %w", ref, err)
	}
	names, err := c.git(ctx, "diff", "-z", "--name-only", "--no-renames", "--ignore-submodules=none",
		strings.TrimSpace(base[0]), "--")
	for i, name := range names {
		names[i] = c.abs(name)
	}
	return names, err
}

// A gitFile is a file of a checkout.
type gitFile struct {
	path   string
	isLink bool
	// isCompared is false for a file whose changes git does not show: an untracked or ignored one, a nested checkout,
	// or one that is marked as assume-unchanged or skip-worktree.
	isCompared bool
}

// files returns all files of the checkout and of its submodules.
func (c checkout) files(ctx context.Context) ([]gitFile, error) {
	lines, err := c.git(ctx, "ls-files", "-z", "-v", "--stage", "--others")
	if err != nil {
		return nil, err
	}
	var files []gitFile
	// An untracked file is listed as "? NAME", and a tracked one as "TAG MODE OBJECT STAGE<tab>NAME".
	for _, line := range lines {
		if name, isUntracked := strings.CutPrefix(line, "? "); isUntracked {
			files = append(files, gitFile{path: c.abs(name)})
			continue
		}
		fields, name, _ := strings.Cut(line, "\t")
		file := gitFile{path: c.abs(name), isLink: strings.Contains(fields, " 120000 "), isCompared: fields[0] == 'H'}
		files = append(files, file)
		if strings.Contains(fields, " 160000 ") && repositoryOf(file.path) == file.path {
			inSubmodule, err := checkout(file.path).files(ctx)
			if err != nil {
				return nil, err
			}
			files = append(files, inSubmodule...)
		}
	}
	return files, nil
}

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
