package atomicwrite

import (
	"fmt"
	"os"
	"path"
	"slices"
)

// undo restores the files that the write changed, removes the journal, and tells warn what it did.
// It never overwrites a later edit. If it is interrupted, it can be run again.
func (w interruptedWrite) undo(warn func(string)) error {
	root, err := os.OpenRoot(w.dir.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	var changed, notes []string
	for _, f := range w.files {
		if note := w.whyNotRestored(f); note != "" {
			notes = append(notes, note)
		}
		if !w.restores(f) {
			continue
		}
		if err := f.restore(root); err != nil {
			return w.undoError(f, err)
		}
		changed = append(changed, f.path)
	}
	for _, f := range w.atRisk() {
		backup := f.backupName(root)
		if err := f.writeBefore(root, backup); err != nil {
			return w.undoError(f, err)
		}
		changed = append(changed, backup)
		notes = append(notes, fmt.Sprintf("the write took resources out of %s, and %s still has them; "+
			"copy back any that the package lacks", w.dir.Show(f.path), w.dir.Show(backup)))
	}
	if err := w.dir.closeJournal(root, changed); err != nil {
		return err
	}
	// The staged files are removed last, because they show how far the write got.
	for _, f := range w.files {
		if f.staged != "" && !w.dir.isOrphan(f.staged) {
			_ = remove(root, f.staged)
		}
	}
	removeEmptyDirs(root, slices.DeleteFunc(w.madeDirs, w.dir.isOrphan))
	warn(w.summary())
	for _, note := range notes {
		warn(note)
	}
	return nil
}

func (w interruptedWrite) undoError(f journaledFile, err error) error {
	return fmt.Errorf("cannot undo the interrupted write to %s: %w; %s is a tar archive of the files as they were",
		w.dir.Show(f.path), withoutPath(err), w.dir.Show(journalName))
}

func (w interruptedWrite) summary() string {
	if w.superseded {
		return fmt.Sprintf("a write to %s was interrupted, but its files were replaced since, so they stay as they are",
			w.dir.Shown)
	}
	return fmt.Sprintf("an interrupted write to %s was undone, which restored %d file(s)", w.dir.Shown, w.count(asWritten))
}

// whyNotRestored returns a note for the user about a file that the undo has to skip, or "".
func (w interruptedWrite) whyNotRestored(f journaledFile) string {
	switch {
	case w.superseded: // The summary covers all files.
	case f.state == edited:
		return w.dir.Show(f.path) + " was left as it is, because it was edited since"
	case f.state == orphaned:
		return w.dir.Show(f.path) + " was left as it is, because its directory is gone, or is now a link"
	}
	return ""
}

// backupName returns an unused name for a copy of the file's old content. The copy goes beside the file, or beside the
// journal if the file's directory is gone.
func (f journaledFile) backupName(root *os.Root) string {
	name := f.path + backupSuffix
	if f.state == orphaned {
		name = path.Base(name)
	}
	for exists(root, name) {
		name += "~"
	}
	return name
}

func (e entry) restore(root *os.Root) error {
	switch {
	case e.created:
		return remove(root, e.path)
	case e.link != "":
		return mutate(func() error { return root.Symlink(e.link, e.path) })
	}
	return e.writeBefore(root, e.path)
}

// writeBefore writes the entry's old content to the named file, atomically.
func (e entry) writeBefore(root *os.Root, name string) error {
	staged := stagedName(path.Dir(name))
	defer root.Remove(staged) //nolint:errcheck // After a successful rename, there is nothing to remove.
	if err := createFile(root, staged, e.attrs, withContent(e.before)); err != nil {
		return err
	}
	return rename(root, staged, name)
}
