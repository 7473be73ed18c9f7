package atomicwrite

import (
	"bytes"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// A fileState is how a file stands to the write that a journal records.
type fileState int

const (
	// asBefore is a file that the write did not reach, or that is as it was again.
	asBefore fileState = iota
	// asWritten is the very file that the write put there, or the absence of one that it deleted.
	asWritten
	// lookalike has what the write was to put there, but from somebody else, such as git.
	lookalike
	// edited has other content.
	edited
	// orphaned is a file whose directory is gone, or is now a link.
	orphaned
)

// An interruptedWrite is a journal, with the state that each of its files is in now.
type interruptedWrite struct {
	dir      Dir
	files    []journaledFile
	madeDirs []string
	counts   map[fileState]int
}

type journaledFile struct {
	entry
	state fileState
}

// examineJournal compares the directory with its journal. With no receipt, a file's
// content alone counts. The caller holds the lock.
func (d Dir) examineJournal(proof *receipt) (interruptedWrite, error) {
	entries, err := d.readJournal()
	if err != nil {
		return interruptedWrite{}, fmt.Errorf("cannot read %s: %w; if a write was interrupted here, it is a tar archive "+
			"of the files as they were, so restore what you need and delete it", d.Show(journalName), withoutPath(err))
	}
	w := interruptedWrite{dir: d, counts: map[fileState]int{}}
	// The changes were made in order, so none was made after one whose staged file is still there.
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
			state = lookalike
		}
		w.files = append(w.files, journaledFile{entry: e, state: state})
		w.counts[state]++
	}
	return w, nil
}

func (d Dir) has(rel string) bool {
	_, err := os.Lstat(d.Abs(rel))
	return err == nil
}

// stateOf goes by a file's content.
func (d Dir) stateOf(e entry) fileState {
	present := d.has(e.path)
	if e.created && !present {
		return asBefore
	}
	parent := d.Abs(path.Dir(e.path))
	if resolved, err := filepath.EvalSymlinks(parent); err != nil || resolved != parent {
		return orphaned
	}
	if !present && e.afterDigest == "" {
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

// lists reports whether an entry's file is the one that was staged for it. A deletion has none.
func (r *receipt) lists(d Dir, e entry) bool {
	if e.afterDigest == "" {
		return true
	}
	info, err := os.Lstat(d.Abs(e.path))
	return err == nil && stampOf(info) == r.Files[e.path]
}

// isSuperseded holds if somebody has replaced files since, and no old one is left.
// Restoring the others would bring old content back into a package that has none.
func (w interruptedWrite) isSuperseded() bool {
	return w.counts[asBefore] == 0 && w.counts[asWritten] < len(w.files)
}

// isEntangled holds if an undo would leave new content that is not the write's own beside old content.
func (w interruptedWrite) isEntangled() bool {
	return w.counts[lookalike] > 0 && !w.isSuperseded()
}
