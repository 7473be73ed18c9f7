package atomicwrite

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// A fileState says what has happened to a file since its journal was written.
type fileState int

const (
	// asBefore means that the file has its old content.
	asBefore fileState = iota
	// asWritten means that the write put this file in place, or deleted it.
	asWritten
	// writtenByOther means that the file has its new content, but that another program, such as git, put it there.
	writtenByOther
	// edited means that the file has neither its old nor its new content.
	edited
	// orphaned means that the file's directory is gone, or is now a link.
	orphaned
)

// An interruptedWrite is a journal, together with the current state of each of its files.
type interruptedWrite struct {
	dir      Dir
	files    []journaledFile
	madeDirs []string
	// superseded is set if other programs have replaced files since, and no old content is left. An undo then
	// restores nothing, because that would bring old content back into a package that has moved on.
	superseded bool
}

type journaledFile struct {
	entry
	state fileState
	// reached is false if the write is known to have stopped before this file.
	reached bool
}

// examineJournal compares the directory with its journal. With a nil receipt, it judges each file by its content
// alone. The caller holds the lock.
func (d Dir) examineJournal(proof *receipt) (interruptedWrite, error) {
	entries, err := d.readJournal()
	if err != nil {
		return interruptedWrite{}, fmt.Errorf("cannot read %s: %w; if a write was interrupted here, it is a tar archive "+
			"of the files as they were, so restore what you need and delete it", d.Show(journalName), withoutPath(err))
	}
	w := interruptedWrite{dir: d}
	// A write makes its changes in order, so it stopped at the first one whose staged file still exists.
	reached := true
	for _, e := range entries {
		if e.isDir {
			w.madeDirs = append(w.madeDirs, e.path)
			continue
		}
		if e.staged != "" && d.has(e.staged) {
			reached = false
		}
		state := d.stateOf(e)
		if state == asWritten && proof != nil && (!reached || !proof.lists(d, e)) {
			state = writtenByOther
		}
		w.files = append(w.files, journaledFile{entry: e, state: state, reached: reached})
	}
	w.superseded = w.isSuperseded()
	return w, nil
}

func (d Dir) has(rel string) bool {
	_, err := os.Lstat(d.Abs(rel))
	return err == nil
}

// isOrphan reports whether a path's directory is gone, or is reached through a link. A journal must not act through
// a link, which could lead into .git.
func (d Dir) isOrphan(rel string) bool {
	parent := d.Abs(path.Dir(rel))
	resolved, err := filepath.EvalSymlinks(parent)
	return err != nil || resolved != parent
}

// stateOf compares a file's content with its journal entry.
func (d Dir) stateOf(e entry) fileState {
	present := d.has(e.path)
	if e.created && !present {
		return asBefore
	}
	if d.isOrphan(e.path) {
		return orphaned
	}
	if !present && e.isDeletion() {
		return asWritten
	}
	if present && e.link != "" {
		return asBefore
	}
	now, err := limitio.ReadRegularFile(d.Abs(e.path), maxFileSize)
	switch {
	case err != nil:
		return edited
	case !e.created && bytes.Equal(now, e.before):
		return asBefore
	case digest(now) == e.afterDigest:
		return asWritten
	}
	return edited
}

func (w interruptedWrite) count(state fileState) int {
	n := 0
	for _, f := range w.files {
		if f.state == state {
			n++
		}
	}
	return n
}

func (w interruptedWrite) isSuperseded() bool {
	written := w.count(asWritten)
	if w.count(asBefore) > 0 || written == len(w.files) {
		return false
	}
	// An edit to a file that the write never reached may be an edit of its old content.
	// The write's own files must then be restored to match it.
	mayBeOld := func(f journaledFile) bool { return f.state == edited && !f.reached }
	return written == 0 || !slices.ContainsFunc(w.files, mayBeOld)
}

// restores reports whether an undo gives the file its old content back.
func (w interruptedWrite) restores(f journaledFile) bool {
	return f.state == asWritten && !w.superseded
}

// atRisk returns the files whose old content must be saved before the journal is removed.
//
// This is the rule that keeps an undo from losing a resource. A resource that the write took out of a file is known to
// be in the package only if that file gets its old content back, or if every file keeps its new content.
func (w interruptedWrite) atRisk() []journaledFile {
	if w.superseded && w.count(asWritten)+w.count(writtenByOther) == len(w.files) {
		return nil
	}
	var files []journaledFile
	for _, f := range w.files {
		losesData := (f.removes || f.isDeletion()) && len(f.before) > 0
		if losesData && f.state != asBefore && !w.restores(f) {
			files = append(files, f)
		}
	}
	return files
}
