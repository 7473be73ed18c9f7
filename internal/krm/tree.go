package krm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// A Tree is a directory of resources as it was read.
type Tree struct {
	atomicwrite.Dir
	Resources []*Resource
	// Hidden has the resources of hidden files, which are never written. ReadsHidden is set if those were looked for.
	Hidden      []*Resource
	ReadsHidden bool
	// SkippedLinks lead to directories outside the tree, or to nothing. They are not followed.
	SkippedLinks []string
	// Packages lists the directories that hold a Kptfile, for ReadOptions.ByPackage.
	Packages []string
	// Size is the total size of its files, in bytes.
	Size int64

	files map[string]*file
}

// ReadOptions say how a tree is read.
type ReadOptions struct {
	// ByPackage reads as kpt's render does: each resource belongs to its nearest
	// package, and .krmignore hides no package. Otherwise the tree is one package, as for eval.
	ByPackage bool
	// SkipNonKRM skips the files that hold no resources. Without it they are an error.
	SkipNonKRM bool
	// ToWrite is set by a command that will write to the tree. ReadTree then first undoes
	// this user's interrupted write, if there is one. Without it, an interrupted write is an error.
	ToWrite bool
	// Hidden is set for a policy, from which no file may hide.
	Hidden HiddenFiles
	// Skip has directories that are not read, as absolute paths with their links resolved.
	Skip []string
	// Warn may be nil.
	Warn func(string)
}

// maxReads is how many times ReadTree tries, if the tree keeps changing while it is read.
const maxReads = 5

// ReadTree reads a directory, or one file. It never returns a tree that a write has half changed.
func ReadTree(ctx context.Context, name string, options ReadOptions) (*Tree, error) {
	if options.Warn == nil {
		options.Warn = func(string) {}
	}
	for range maxReads {
		before, err := findSettledFiles(ctx, name, options)
		if err != nil {
			return nil, err
		}
		readErr := before.readFiles()
		// Readers take no lock, so a write may have begun since the files were found.
		after, err := findFiles(name, options)
		if err != nil {
			return nil, err
		}
		if !before.sameFiles(after) || after.dir.FindLeftovers(after.leftovers).HasJournal() {
			continue
		}
		if readErr != nil {
			return nil, readErr
		}
		return before.load(ctx, name, options)
	}
	return nil, fmt.Errorf("%s keeps changing while it is read; try again when nothing writes to it", name)
}

// findSettledFiles waits for a write in progress, or deals with an interrupted one, and then finds the files.
func findSettledFiles(ctx context.Context, name string, options ReadOptions) (*walker, error) {
	w, err := findFiles(name, options)
	if err != nil {
		return nil, err
	}
	leftovers := w.dir.FindLeftovers(w.leftovers)
	if leftovers.IsEmpty() {
		return w, nil
	}
	recovery := atomicwrite.UndoNone
	if options.ToWrite {
		recovery = atomicwrite.UndoOwn
	}
	if err := leftovers.Settle(ctx, recovery, options.Warn); err != nil {
		return nil, err
	}
	// Walk again, because the write that ended or was undone may have added and removed files.
	return findFiles(name, options)
}

func findFiles(name string, options ReadOptions) (*walker, error) {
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
		w := &walker{dir: dir, byPackage: options.ByPackage, readsHidden: options.Hidden != SkipHidden, skip: options.Skip}
		return w, w.walk("", walkScope{hidden: options.Hidden == OnlyHidden})
	}
	if options.ByPackage {
		return nil, fmt.Errorf("%s is a file; name the directory that holds the Kptfile", name)
	}
	w := &walker{dir: atomicwrite.Dir{Path: filepath.Dir(dir.Path), Shown: filepath.Dir(name)}}
	return w, w.walkFile(filepath.Base(dir.Path))
}

// Rel returns a local file's slash path relative to the tree's root, or "" if it lies outside.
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
