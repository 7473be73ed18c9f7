package atomicwrite

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// An undoReport says what became of an interrupted write's files.
type undoReport struct {
	restored int
	// notes has a line for each file that was edited since, and so left alone.
	notes []string
}

// undo restores the files of the directory's journal, and removes it. The caller
// holds the lock. If undo is itself interrupted, it can be run again.
func (d Dir) undo() (undoReport, error) {
	entries, err := d.readJournal()
	if err != nil {
		return undoReport{}, err
	}
	root, err := os.OpenRoot(d.Path)
	if err != nil {
		return undoReport{}, err
	}
	defer root.Close()
	u := undoer{dir: d, root: root}
	var files, madeDirs []string
	for _, e := range entries {
		if e.isDir {
			madeDirs = append(madeDirs, e.path)
			continue
		}
		if err := u.undo(e); err != nil {
			return undoReport{}, fmt.Errorf("%s: %w", d.Show(e.path), withoutPath(err))
		}
		files = append(files, e.path)
	}
	if err := closeJournal(root, files); err != nil {
		return undoReport{}, err
	}
	// These go last, since a staged file is the proof that its target was not replaced.
	for _, e := range entries {
		if e.staged != "" {
			_ = root.Remove(e.staged)
		}
	}
	removeEmptyDirs(root, madeDirs)
	return u.report, nil
}

type undoer struct {
	dir    Dir
	root   *os.Root
	report undoReport
}

func (u *undoer) undo(e entry) error {
	if e.staged != "" && exists(u.root, e.staged) {
		return nil
	}
	parent := u.dir.Abs(path.Dir(e.path))
	if resolved, err := filepath.EvalSymlinks(parent); err != nil || resolved != parent {
		u.note(e, "its directory is gone, or is now a link")
		return nil //nolint:nilerr // that is the user's edit
	}
	now, err := os.ReadFile(u.dir.Abs(e.path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	present := exists(u.root, e.path)
	asWritten := present && digest(now) == e.afterDigest
	asBefore := present && (e.link != "" || bytes.Equal(now, e.before))
	if e.afterDigest == "" {
		asWritten = !present
	}
	if e.created {
		asBefore = !present
	}
	switch {
	case asBefore:
		return nil
	case asWritten:
		u.report.restored++
		return u.restore(e)
	case e.removes:
		return u.saveCopy(e)
	}
	u.note(e, "it was edited since")
	return nil
}

func (u *undoer) restore(e entry) error {
	switch {
	case e.created:
		return u.root.Remove(e.path)
	case e.link != "":
		return u.root.Symlink(e.link, e.path)
	}
	return u.writeBefore(e, e.path)
}

func (u *undoer) saveCopy(e entry) error {
	saved := e.path + savedSuffix
	for exists(u.root, saved) {
		saved += "~"
	}
	u.note(e, "it was edited since; the write took resources out of it, and "+u.dir.Show(saved)+" still has them")
	return u.writeBefore(e, saved)
}

func (u *undoer) writeBefore(e entry, name string) error {
	staged := stagedName(path.Dir(name))
	defer u.root.Remove(staged) //nolint:errcheck // it is gone after the rename
	if err := createFile(u.root, staged, e.attrs, withContent(e.before)); err != nil {
		return err
	}
	return u.root.Rename(staged, name)
}

func (u *undoer) note(e entry, why string) {
	u.report.notes = append(u.report.notes, fmt.Sprintf("%s was left as it is, because %s", u.dir.Show(e.path), why))
}
