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
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// A Commit is one revision of a git repository, which has been fetched into the user's cache.
type Commit struct {
	ID string
	// repository holds only this commit.
	repository repository
}

var commitID = regexp.MustCompile(`^[0-9a-f]{40}$`)

// Fetch resolves a branch, a tag or a full commit ID, and fetches that commit unless it is cached.
// An empty ref means the default branch. Fetch runs the user's own git, and so has their credentials.
func Fetch(ctx context.Context, url, ref string) (Commit, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return Commit{}, fmt.Errorf("there is no place to cache the repository: %w", err)
	}
	if _, err := os.Stat(url); err == nil {
		url, _ = filepath.Abs(url)
	}
	env, err := gitEnvironment(ctx)
	if err != nil {
		return Commit{}, err
	}
	id := ref
	if !commitID.MatchString(ref) {
		// Naming a repository that does not exist keeps git from using the one in the working directory.
		none := repository{dir: filepath.Join(cache, "fnrunner", "git", "none"), env: env}
		if id, err = none.resolve(ctx, url, cmp.Or(ref, "HEAD")); err != nil {
			return Commit{}, err
		}
	}
	dir := filepath.Join(cache, "fnrunner", "git", fmt.Sprintf("%.8x-%s", sha256.Sum256([]byte(url)), id))
	c := Commit{ID: id, repository: repository{dir: dir, env: env}}
	if c.isCached(ctx) {
		return c, nil
	}
	return c, c.fetch(ctx, url)
}

// gitEnvironment returns this process's environment without the variables that tie git to one repository.
// git sets those for its hooks, and they would make it fetch into the user's repository.
func gitEnvironment(ctx context.Context) ([]string, error) {
	out, err := runGit(ctx, os.Environ(), "rev-parse", "--local-env-vars")
	if err != nil {
		return nil, err
	}
	// That list also has the variables that carry `git -c` settings, which may be the user's credentials.
	dropped := slices.DeleteFunc(strings.Fields(string(out)), func(name string) bool {
		return strings.HasPrefix(name, "GIT_CONFIG_")
	})
	// git's list omits these two variables, which it sets for server-side hooks.
	dropped = append(dropped, "GIT_QUARANTINE_PATH", "GIT_NAMESPACE")
	return slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(dropped, name)
	}), nil
}

func (c Commit) isCached(ctx context.Context) bool {
	_, err := c.repository.git(ctx, "cat-file", "-e", c.ID)
	return err == nil
}

// fetch fills a temporary repository and then renames it, so that the cache holds only whole commits.
func (c Commit) fetch(ctx context.Context, url string) error {
	dir := c.repository.dir
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	tempDir, err := os.MkdirTemp(filepath.Dir(dir), "fetch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tempDir)
	temp := repository{dir: tempDir, env: c.repository.env}
	if _, err := temp.git(ctx, "init", "--quiet", "--bare"); err != nil {
		return err
	}
	if _, err := temp.git(ctx, "fetch", "--quiet", "--depth=1", "--", url, c.ID); err != nil {
		return err
	}
	// If the name is taken, either another process was first, or the cached repository is damaged.
	if atomicwrite.Rename(tempDir, dir) == nil || c.isCached(ctx) {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return atomicwrite.Rename(tempDir, dir)
}

// Read returns a file of the commit.
func (c Commit) Read(ctx context.Context, file string) ([]byte, error) {
	object := c.ID + ":" + strings.TrimPrefix(path.Clean("/"+filepath.ToSlash(file)), "/")
	out, err := c.repository.git(ctx, "cat-file", "-s", object)
	if err != nil {
		return nil, fmt.Errorf("there is no file %s in the commit %s", file, c.ID)
	}
	if size, _ := strconv.Atoi(strings.TrimSpace(string(out))); size > maxSource {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", file, maxSource>>20)
	}
	return c.repository.git(ctx, "cat-file", "blob", object)
}

// A repository is a bare git repository, and the environment in which git is run on it.
type repository struct {
	dir string
	env []string
}

// resolve asks a remote repository for the commit ID of a branch or a tag.
func (r repository) resolve(ctx context.Context, url, ref string) (string, error) {
	out, err := r.git(ctx, "ls-remote", "--", url, ref, ref+"^{}")
	if err != nil {
		return "", err
	}
	ids := map[string]string{}
	for line := range strings.Lines(string(out)) {
		id, name, _ := strings.Cut(strings.TrimSpace(line), "\t")
		ids[name] = id
	}
	// This is git's own order. NAME^{} is the commit of an annotated tag.
	id := cmp.Or(ids[ref+"^{}"], ids[ref], ids["refs/tags/"+ref+"^{}"], ids["refs/tags/"+ref], ids["refs/heads/"+ref])
	if id == "" {
		return "", fmt.Errorf("the repository has no branch or tag %q; a commit needs all 40 digits", ref)
	}
	return id, nil
}

func (r repository) git(ctx context.Context, args ...string) ([]byte, error) {
	return runGit(ctx, r.env, slices.Concat([]string{"--git-dir", r.dir}, args)...)
}

func runGit(ctx context.Context, env []string, args ...string) ([]byte, error) {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Env = env
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("git: %s", bytes.TrimSpace(exit.Stderr))
	}
	return out, err
}
