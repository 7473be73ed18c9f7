package atomicwrite

import (
	"fmt"
	"os"
	"path"
)

// undo restores the files that are as the write left them, removes the journal,
// and tells warn what it did. If it is itself interrupted, it can be run again.
func (w interruptedWrite) undo(warn func(string)) error {
	root, err := os.OpenRoot(w.dir.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	var paths, notes []string
	for _, f := range w.files {
		note, err := w.undoFile(root, f)
		if err != nil {
			return fmt.Errorf("cannot undo the interrupted write to %s: %w; %s is a tar archive of the files as they were",
				w.dir.Show(f.path), withoutPath(err), w.dir.Show(journalName))
		}
		if note != "" {
			notes = append(notes, note)
		}
		paths = append(paths, f.path)
	}
	if err := w.dir.closeJournal(root, paths); err != nil {
		return err
	}
	// These go last, since a staged file is the proof that its target was not replaced.
	for _, f := range w.files {
		if f.staged != "" && f.state != orphaned {
			_ = root.Remove(f.staged)
		}
	}
	removeEmptyDirs(root, w.madeDirs)
	warn(w.summary())
	for _, note := range notes {
		warn(note)
	}
	return nil
}

func (w interruptedWrite) summary() string {
	if w.isSuperseded() {
		return fmt.Sprintf("a write to %s was interrupted, but its files were replaced since, so they stay as they are",
			w.dir.Shown)
	}
	return fmt.Sprintf("an interrupted write to %s was undone, which restored %d file(s)", w.dir.Shown, w.counts[asWritten])
}

// undoFile returns a note for the user if the file could not be restored.
func (w interruptedWrite) undoFile(root *os.Root, f journaledFile) (note string, err error) {
	left := w.dir.Show(f.path) + " was left as it is, because "
	switch {
	case f.state == edited && f.removes:
		saved := f.path + savedSuffix
		for exists(root, saved) {
			saved += "~"
		}
		note = left + "it was edited since; the write took resources out of it, and " + w.dir.Show(saved) + " still has them"
		return note, f.writeBefore(root, saved)
	case w.isSuperseded():
		return "", nil
	case f.state == edited:
		return left + "it was edited since", nil
	case f.state == orphaned:
		return left + "its directory is gone, or is now a link", nil
	case f.state == asWritten:
		return "", f.restore(root)
	}
	return "", nil
}

func (e entry) restore(root *os.Root) error {
	switch {
	case e.created:
		return remove(root, e.path)
	case e.link != "":
		return root.Symlink(e.link, e.path)
	}
	return e.writeBefore(root, e.path)
}

func (e entry) writeBefore(root *os.Root, name string) error {
	staged := stagedName(path.Dir(name))
	defer root.Remove(staged) //nolint:errcheck // it is gone after the rename
	if err := createFile(root, staged, e.attrs, withContent(e.before)); err != nil {
		return err
	}
	return rename(root, staged, name)
}
