package atomicwrite

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// A Dir is a directory whose files can be changed atomically.
type Dir struct {
	// Path is absolute, with links resolved.
	Path string
	// Shown is the path as the user typed it, for messages.
	Shown string
}

// Abs returns the absolute form of a slash path below the directory.
func (d Dir) Abs(rel string) string { return filepath.Join(d.Path, filepath.FromSlash(rel)) }

// Show returns a slash path below the directory as the user would write it.
func (d Dir) Show(rel string) string { return filepath.Join(d.Shown, filepath.FromSlash(rel)) }

// A Change is what happens to one file. Before is nil for a new file, and After for a deleted one.
type Change struct {
	// Path is relative to the directory, uses slashes, and contains no symbolic link.
	Path   string
	Before []byte
	After  []byte
	// Mode is the mode of a new file. An existing file keeps its mode.
	Mode fs.FileMode
	// Removes says that Before has resources that After lacks, and that may have moved to another file.
	// An undo that cannot restore such a file saves a backup of Before.
	Removes bool
}

// parallelFiles is how many files or directories are synced at once, because each fsync waits for the disk.
const parallelFiles = 16

// Apply makes all of the changes or none. It fails if a file's content no longer equals its Before.
// Once it has begun to replace files, it ignores the cancellation of ctx.
func (d Dir) Apply(ctx context.Context, changes []Change) error {
	if len(changes) == 0 {
		return context.Cause(ctx)
	}
	unlock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	// A single change needs no journal, because one rename is atomic.
	w := &write{dir: d, root: root, changes: changes, journaled: len(changes) > 1}
	defer w.clean()
	if err := w.stage(ctx); err != nil {
		return err
	}
	if err := w.checkUnchanged(); err != nil {
		return err
	}
	if err := context.Cause(ctx); err != nil {
		return err
	}
	return w.commit()
}

// A write holds the state of one call to Apply.
type write struct {
	dir       Dir
	root      *os.Root
	changes   []Change
	journaled bool
	// staged has the temporary file with each change's new content, or "" for a deletion.
	staged        []string
	stagedJournal string
	// madeDirs are the directories that the write created, outermost first.
	madeDirs []string
}

func (w *write) stage(ctx context.Context) error {
	w.staged = make([]string, len(w.changes))
	for i, c := range w.changes {
		if c.After == nil {
			continue
		}
		w.staged[i] = stagedName(path.Dir(c.Path))
		if err := w.makeDir(path.Dir(c.Path)); err != nil {
			return w.stagingError(c.Path, err)
		}
	}
	files, staging := errgroup.WithContext(ctx)
	files.SetLimit(parallelFiles)
	if w.journaled {
		w.stagedJournal = stagedName(".")
		files.Go(func() error { return w.stagingError(journalName, w.stageJournal()) })
	}
	for i, c := range w.changes {
		if c.After != nil && staging.Err() == nil {
			files.Go(func() error { return w.stagingError(c.Path, w.stageChange(w.staged[i], c)) })
		}
	}
	if err := files.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}

func (w *write) stagingError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write %s, so no file was changed: %w", w.dir.Show(name), withoutPath(err))
}

func (w *write) stageChange(staged string, c Change) error {
	attrs := attributes{mode: c.Mode, owner: noOwner}
	if old, err := w.root.Stat(c.Path); err == nil {
		attrs = attributes{mode: old.Mode(), owner: ownerOf(old), exact: true}
	}
	return createFile(w.root, staged, attrs, withContent(c.After))
}

func (w *write) makeDir(dir string) error {
	if _, err := w.root.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := w.makeDir(path.Dir(dir)); err != nil {
		return err
	}
	w.madeDirs = append(w.madeDirs, dir)
	return mutate(func() error { return w.root.Mkdir(dir, 0o777) })
}

func (w *write) checkUnchanged() error {
	if w.journaled && exists(w.root, journalName) {
		return fmt.Errorf("another command was interrupted while it wrote to %s, so no file was written; try again",
			w.dir.Shown)
	}
	for _, c := range w.changes {
		now, err := limitio.ReadRegularFile(w.dir.Abs(c.Path), maxFileSize)
		gone := errors.Is(err, fs.ErrNotExist)
		if gone != (c.Before == nil) || !bytes.Equal(now, c.Before) {
			return fmt.Errorf("%s was changed by something else meanwhile, so no file was written; try again",
				w.dir.Show(c.Path))
		}
	}
	return nil
}

func (w *write) commit() error {
	if w.journaled {
		if err := w.openJournal(); err != nil {
			return w.stagingError(journalName, err)
		}
	}
	var written []string
	for i, c := range w.changes {
		if err := w.replace(w.staged[i], c); err != nil {
			return w.abort(i, withoutPath(err))
		}
		written = append(written, c.Path)
	}
	made := w.madeDirs
	w.staged = nil
	w.madeDirs = nil
	if !w.journaled {
		return nil
	}
	return w.dir.closeJournal(w.root, append(written, made...))
}

// errSameFile means that two new paths name one file, as paths that differ only in case do on macOS and Windows.
var errSameFile = errors.New("on this file system it is the same file as another new one; give each a name of its own")

func (w *write) replace(staged string, c Change) error {
	if c.After == nil {
		return remove(w.root, c.Path)
	}
	if c.Before == nil && exists(w.root, c.Path) {
		return errSameFile
	}
	return rename(w.root, staged, c.Path)
}

// abort undoes the changes that were made before the one at index made, which failed.
func (w *write) abort(made int, cause error) error {
	failed := w.changes[made]
	if w.journaled {
		if err := w.undo(made); err != nil {
			return fmt.Errorf("cannot write %s: %w; and the files before it are not restored until the next write: %w",
				w.dir.Show(failed.Path), cause, err)
		}
	}
	return w.stagingError(failed.Path, cause)
}

func (w *write) undo(made int) error {
	j, err := w.dir.examineJournal(nil)
	if err != nil {
		return err
	}
	// The remaining files were not written, even if one has the new content because it is an alias of an earlier file.
	for i := made; i < len(j.files); i++ {
		j.files[i].state = asBefore
	}
	j.superseded = false
	return j.undo(func(string) {})
}

// clean removes the staged files and the new directories of a write that did not complete.
func (w *write) clean() {
	for _, staged := range append(w.staged, w.stagedJournal) {
		if staged != "" {
			_ = w.root.Remove(staged)
		}
	}
	removeEmptyDirs(w.root, w.madeDirs)
}

// WriteFile creates or replaces one file atomically. It creates the directory if necessary.
func WriteFile(ctx context.Context, name string, content []byte) error {
	before, err := limitio.ReadRegularFile(name, maxFileSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		return err
	}
	dir, err := Resolve(filepath.Dir(name))
	if err != nil {
		return err
	}
	return dir.Apply(ctx, []Change{{Path: filepath.Base(name), Before: before, After: content, Mode: 0o666}})
}

// CheckFile returns an error if WriteFile would fail because of what exists at the path or above it. It changes nothing.
func CheckFile(name string) error {
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", name, withoutPath(err))
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, or a link to one; name another", name)
	}
	return nil
}

// Resolve returns the Dir for a path that exists.
func Resolve(name string) (Dir, error) {
	abs, err := filepath.Abs(name)
	if err != nil {
		return Dir{}, err
	}
	resolved, err := filepath.EvalSymlinks(abs)
	return Dir{Path: resolved, Shown: name}, err
}
