package krm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	gitignore "github.com/monochromegane/go-gitignore"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// A Root is a package that is not inside another.
type Root struct {
	Dir string
	// Ignored is set if a .krmignore above the package lists it, or Dir is a link to it.
	Ignored bool
}

// A RootSearch finds root packages. It skips .git, and does not search below a link.
type RootSearch struct {
	// WithIgnored finds the ignored packages too.
	WithIgnored bool
	// Enter, if set, says whether to look at a directory, given its path from where the search started.
	Enter func(rel string) bool
}

// Find returns the root packages at or below a directory, in lexical order.
// It fails if there are none, but not if Enter has only left them all out.
func (s RootSearch) Find(dir string) ([]Root, error) {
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
	roots, err := s.find(Root{Dir: filepath.Clean(dir)}, ".", nil)
	switch {
	case err != nil || len(roots) > 0:
		return roots, err
	case s.Enter != nil:
		_, err := RootSearch{WithIgnored: s.WithIgnored}.Find(dir)
		return nil, err
	}
	return nil, fmt.Errorf("there is no Kptfile in or below %s; check the path, or create one with `kpt pkg init`", dir)
}

// find searches one directory, under the .krmignore rules of those above it.
func (s RootSearch) find(at Root, rel string, ignores []gitignore.IgnoreMatcher) ([]Root, error) {
	if (at.Ignored && !s.WithIgnored) || (s.Enter != nil && !s.Enter(rel)) {
		return nil, nil
	}
	if isPackage(at.Dir) {
		return []Root{at}, nil
	}
	entries, err := os.ReadDir(at.Dir)
	if err != nil && !at.Ignored {
		return nil, err
	}
	if !at.Ignored {
		own, err := readIgnore(at.Dir, filepath.Join(at.Dir, ignoreFile))
		if err != nil {
			return nil, err
		}
		ignores = append(slices.Clip(ignores), own)
	}
	var roots []Root
	for _, entry := range entries {
		below := Root{Dir: filepath.Join(at.Dir, entry.Name())}
		isLinkedPackage := entry.Type() == fs.ModeSymlink && isPackage(below.Dir)
		if (!entry.IsDir() && !isLinkedPackage) || entry.Name() == ".git" {
			continue
		}
		isListed := slices.ContainsFunc(ignores, func(rules gitignore.IgnoreMatcher) bool { return rules.Match(below.Dir, true) })
		below.Ignored = at.Ignored || isListed || isLinkedPackage || atomicwrite.IsLeftover(entry.Name())
		found, err := s.find(below, filepath.Join(rel, entry.Name()), ignores)
		if err != nil {
			return nil, err
		}
		roots = append(roots, found...)
	}
	return roots, nil
}

// isPackage reports whether a directory has a Kptfile. A dangling link counts, so that reading the package reports it.
func isPackage(dir string) bool {
	info, err := os.Lstat(filepath.Join(dir, Kptfile))
	return err == nil && !info.IsDir()
}
