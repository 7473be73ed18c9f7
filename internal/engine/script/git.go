package script

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// A Commit is one revision of a git repository, in the user's cache.
type Commit struct {
	ID  string
	dir string
}

var commitID = regexp.MustCompile(`^[0-9a-f]{40}$`)

// Fetch resolves a branch, a tag or a full commit id; "" is the default branch. It runs
// the user's own git, and so has their credentials. A commit is fetched only once.
func Fetch(ctx context.Context, url, ref string) (Commit, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Commit{}, fmt.Errorf("there is no place to cache the repository: %w", err)
	}
	if _, err := os.Stat(url); err == nil {
		url, _ = filepath.Abs(url)
	}
	c := Commit{ID: ref}
	if !commitID.MatchString(ref) {
		if c.ID, err = resolve(ctx, url, cmp.Or(ref, "HEAD")); err != nil {
			return c, err
		}
	}
	c.dir = filepath.Join(cache, "fnrunner", "git", fmt.Sprintf("%.8x-%s", sha256.Sum256([]byte(url)), c.ID))
	if _, err := os.Stat(c.dir); err == nil {
		return c, nil
	}
	// It is fetched apart and renamed, so that the cache holds only whole commits.
	if err := os.MkdirAll(filepath.Dir(c.dir), 0o700); err != nil {
		return c, err
	}
	temp, err := os.MkdirTemp(filepath.Dir(c.dir), "fetch-")
	if err != nil {
		return c, err
	}
	defer os.RemoveAll(temp)
	if _, err := git(ctx, "init", "--quiet", "--bare", temp); err != nil {
		return c, err
	}
	if _, err := git(ctx, "--git-dir", temp, "fetch", "--quiet", "--depth=1", "--", url, c.ID); err != nil {
		return c, err
	}
	if atomicwrite.Rename(temp, c.dir) != nil {
		_, err = os.Stat(c.dir) // another process may have been first
	}
	return c, err
}

func resolve(ctx context.Context, url, ref string) (string, error) {
	out, err := git(ctx, "ls-remote", "--", url, ref, ref+"^{}")
	if err != nil {
		return "", err
	}
	ids := map[string]string{}
	for line := range strings.Lines(string(out)) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), "\t")
		ids[name] = id
	}
	// git's own order, with an annotated tag's commit before the tag itself.
	id := cmp.Or(ids[ref+"^{}"], ids[ref], ids["refs/tags/"+ref+"^{}"], ids["refs/tags/"+ref], ids["refs/heads/"+ref])
	if id != "" {
		return id, nil
	}
	return "", fmt.Errorf("the repository has no branch or tag %q; a commit needs all 40 digits", ref)
}

// Read returns a file of the commit.
func (c Commit) Read(ctx context.Context, file string) ([]byte, error) {
	object := c.ID + ":" + strings.TrimPrefix(path.Clean("/"+filepath.ToSlash(file)), "/")
	out, err := git(ctx, "--git-dir", c.dir, "cat-file", "-s", object)
	if err != nil {
		return nil, fmt.Errorf("there is no file %s in the commit %s", file, c.ID)
	}
	if size, _ := strconv.Atoi(strings.TrimSpace(string(out))); size > maxSource {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", file, maxSource>>20)
	}
	return git(ctx, "--git-dir", c.dir, "cat-file", "blob", object)
}

func git(ctx context.Context, args ...string) ([]byte, error) {
	out, err := exec.CommandContext(ctx, "git", args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("git: %s", bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}
