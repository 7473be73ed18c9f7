package steps

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// Changes are what git says of a checkout. All paths are absolute, with no link among their directories.
type Changes struct {
	// Files were added, edited or deleted. A changed submodule is one entry.
	Files []string
	// Links are all the symbolic links, whether or not they changed.
	Links []string
}

// OnlyInPackages reports whether every changed file is a manifest of some package, and so cannot be a program or its data.
func (c *Changes) OnlyInPackages() bool {
	return !slices.ContainsFunc(c.Files, func(file string) bool { return !krm.IsInput(file) || outermostPackage(file) == "" })
}

// FormerPackages returns the directories that have lost their Kptfile, and are now in no package.
func (c *Changes) FormerPackages() []string {
	var dirs []string
	for _, file := range c.Files {
		_, err := os.Stat(filepath.Dir(file))
		if filepath.Base(file) == krm.Kptfile && err == nil && outermostPackage(file) == "" {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	return dirs
}

// changedPaths answers whether a directory may be affected by changes, without reading it.
type changedPaths struct {
	// holdsChange has every changed path, and every directory above one.
	holdsChange map[string]bool
	// changesAll has the paths below which everything counts as changed.
	changesAll map[string]bool
}

// index also counts a link as changed if anything on the way to its target is.
func (c *Changes) index() *changedPaths {
	changed := &changedPaths{holdsChange: map[string]bool{}, changesAll: map[string]bool{}}
	for _, file := range c.Files {
		changed.add(file)
	}
	// Repeat until nothing is added, since a link may lead to a directory that holds a changed link.
	links := slices.Clone(c.Links)
	for before := -1; len(links) != before; {
		before = len(links)
		links = slices.DeleteFunc(links, func(link string) bool {
			isChanged := slices.ContainsFunc(hopsOf(link), changed.mayAffect)
			if isChanged {
				changed.add(link)
			}
			return isChanged
		})
	}
	return changed
}

func (c *changedPaths) add(file string) {
	c.changesAll[file] = true
	// These two decide which of the packages below them are roots, and which are rendered.
	if name := filepath.Base(file); name == krm.Kptfile || name == ".krmignore" {
		c.changesAll[filepath.Dir(file)] = true
	}
	for path := file; !c.holdsChange[path]; path = filepath.Dir(path) {
		c.holdsChange[path] = true
	}
}

// mayAffect reports whether a path has changed, holds a change, or lies below a path that changes everything.
func (c *changedPaths) mayAffect(path string) bool {
	if c.holdsChange[path] {
		return true
	}
	for ; !c.changesAll[path]; path = filepath.Dir(path) {
		if filepath.Dir(path) == path {
			return false
		}
	}
	return true
}

// maxHops ends a loop of links.
const maxHops = 255

// hopsOf returns the links that opening a link passes through, and last the path that it ends at, which need not exist.
func hopsOf(link string) []string {
	var hops []string
	at := filepath.Dir(link)
	rest := []string{filepath.Base(link)}
	for len(rest) > 0 && len(hops) < maxHops {
		next := filepath.Join(at, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		hops = append(hops, next)
		if filepath.IsAbs(target) {
			volume := filepath.VolumeName(target)
			at = volume + string(filepath.Separator)
			target = target[len(volume):]
		}
		rest = append(strings.Split(filepath.ToSlash(target), "/"), rest...)
	}
	return append(hops, at)
}
