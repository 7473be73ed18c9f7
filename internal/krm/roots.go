package krm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	gitignore "github.com/monochromegane/go-gitignore"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// FindRoots returns the root packages at or below a directory, in lexical order. A root package is one that
// is not inside another. The search skips .git, links to directories, and whatever a .krmignore on its way lists.
func FindRoots(dir string) ([]string, error) {
	info, err := os.Stat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", dir)
	}
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is a file; name a directory", dir)
	}
	var roots []string
	// ignores holds the rules of each directory that was entered.
	ignores := map[string]gitignore.IgnoreMatcher{}
	isIgnored := func(rel string) bool {
		for parent := rel; parent != "."; {
			parent = path.Dir(parent)
			if ignores[parent].Match(filepath.Join(dir, rel), true) {
				return true
			}
		}
		return false
	}
	err = fs.WalkDir(os.DirFS(dir), ".", func(rel string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if entry.Name() == ".git" || atomicwrite.IsLeftover(entry.Name()) || isIgnored(rel) {
			return fs.SkipDir
		}
		name := filepath.Join(dir, filepath.FromSlash(rel))
		if info, err := os.Lstat(filepath.Join(name, Kptfile)); err == nil && !info.IsDir() {
			roots = append(roots, name)
			return fs.SkipDir
		}
		ignores[rel], err = readIgnore(name, filepath.Join(name, ignoreFile))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	if len(roots) == 0 {
		return nil, fmt.Errorf("there is no Kptfile in or below %s; check the path, or create one with `kpt pkg init`", dir)
	}
	return roots, nil
}
