package functions

import (
	"os"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// resolvedPath returns an absolute path with its links resolved, as far as it exists.
func resolvedPath(path string) string {
	if resolved := cli.RealPath(path); resolved != "" {
		return resolved
	}
	return resolveDirs(path)
}

// resolveDirs is like resolvedPath, but does not follow the path's last element.
func resolveDirs(path string) string {
	path, _ = filepath.Abs(path)
	if filepath.Dir(path) == path {
		return path
	}
	return filepath.Join(resolvedPath(filepath.Dir(path)), filepath.Base(path))
}

// passesLink reports whether one of a path's own elements is a symbolic link.
func passesLink(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	return resolved != filepath.Clean(path)
}

// isInside reports whether an absolute path is dir, or is below it.
func isInside(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(rel)
}

// fromWorkingDir makes a path relative to the working directory, if it can. The path's links must be resolved.
func fromWorkingDir(path string) string {
	rel, err := filepath.Rel(cli.RealPath("."), path)
	if err != nil {
		return path
	}
	return rel
}

// repositoryOf returns the root of the git checkout that holds a directory, or "".
func repositoryOf(dir string) string {
	if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
		return dir
	}
	if filepath.Dir(dir) == dir {
		return ""
	}
	return repositoryOf(filepath.Dir(dir))
}
