package krm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/atomicwrite"
)

// A Tree is a directory of resources as it was read.
type Tree struct {
	atomicwrite.Dir
	Resources []*Resource
	// Packages lists the directories that hold a Kptfile, for ReadOptions.ByPackage.
	Packages []string

	files map[string]*file
}

// ReadOptions say how a tree is read.
type ReadOptions struct {
	// ByPackage reads as kpt's render does: each resource belongs to its nearest
	// package, and .krmignore hides no package. Otherwise the tree is one package, as for eval.
	ByPackage bool
	// SkipNonKRM leaves files that hold no resources alone, where they would be an error.
	SkipNonKRM bool
	// ToWrite is set by a command that will write to the tree. It undoes an
	// interrupted write first, of which any other only warns.
	ToWrite bool
	// Warn may be nil.
	Warn func(string)
}

// ReadTree reads a directory, or one file.
func ReadTree(ctx context.Context, name string, options ReadOptions) (*Tree, error) {
	if options.Warn == nil {
		options.Warn = func(string) {}
	}
	w, err := findFiles(name, options.ByPackage)
	if err != nil {
		return nil, err
	}
	if leftovers := w.dir.FindLeftovers(w.leftovers); !leftovers.IsEmpty() {
		settle := leftovers.Report
		if options.ToWrite {
			settle = leftovers.Recover
		}
		if err := settle(ctx, options.Warn); err != nil {
			return nil, err
		}
		// That write has ended or was undone, so files have come and gone.
		if w, err = findFiles(name, options.ByPackage); err != nil {
			return nil, err
		}
	}
	for _, warning := range w.warnings {
		options.Warn(warning)
	}
	if options.ByPackage && !slices.Contains(w.packages, "") {
		return nil, fmt.Errorf("no Kptfile found at %q; create one with `kpt pkg init`, "+
			"use `render --recursive` for the packages below it, or use eval", name)
	}
	tree := &Tree{Dir: w.dir, Packages: w.packages, files: map[string]*file{}}
	if err := tree.load(ctx, w.files, options); err != nil {
		return nil, err
	}
	return tree, nil
}

func findFiles(name string, byPackage bool) (*walker, error) {
	dir, err := atomicwrite.Resolve(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", name)
	}
	if err != nil {
		return nil, err
	}
	info, err := os.Stat(dir.Path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		w := &walker{dir: dir, byPackage: byPackage}
		return w, w.walk("", walkScope{})
	}
	if byPackage {
		return nil, fmt.Errorf("%s is a file; name the directory that holds the Kptfile", name)
	}
	w := &walker{dir: atomicwrite.Dir{Path: filepath.Dir(dir.Path), Shown: filepath.Dir(name)}}
	return w, w.walkFile(filepath.Base(dir.Path))
}

// Rel returns a local file's path from the root, or "" if it lies outside.
func (t *Tree) Rel(name string) string {
	dir, err := atomicwrite.Resolve(filepath.Dir(name))
	if err != nil {
		return ""
	}
	rel, err := filepath.Rel(t.Path, dir.Abs(filepath.Base(name)))
	if err != nil || !filepath.IsLocal(rel) {
		return ""
	}
	return filepath.ToSlash(rel)
}
