package atomicwrite

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
)

// Leftovers are the journals and temporary files of writes that affect a directory. Each of those writes is either
// still running or was interrupted. Only taking its lock shows which.
type Leftovers struct {
	dir Dir
	// journals are the directories that hold a journal. They may be dir, its ancestors or its subdirectories.
	journals []Dir
	// temporary has the other leftover files, as slash paths below dir.
	temporary []string
}

// FindLeftovers returns the directory's leftovers. The caller has walked the directory, and passes the slash paths whose
// names satisfy IsLeftover. FindLeftovers adds any journal of an ancestor that names a file in this directory.
func (d Dir) FindLeftovers(found []string) Leftovers {
	leftovers := Leftovers{dir: d}
	for _, above := range ancestors(d.Path) {
		if outer := (Dir{Path: above, Shown: above}); outer.hasJournalFor(d) {
			leftovers.journals = append(leftovers.journals, outer)
		}
	}
	for _, name := range found {
		if dir := path.Dir(name); path.Base(name) == journalName {
			leftovers.journals = append(leftovers.journals, Dir{Path: d.Abs(dir), Shown: d.Show(dir)})
		} else {
			leftovers.temporary = append(leftovers.temporary, name)
		}
	}
	return leftovers
}

func (d Dir) hasJournalFor(inner Dir) bool {
	journal, err := os.Lstat(d.Abs(journalName))
	if err != nil || !journal.Mode().IsRegular() {
		return false
	}
	// Ignore a stranger's journal, because anybody can put one into an ancestor such as /tmp.
	info, err := os.Stat(inner.Path)
	author := ownerOf(journal).uid
	if err != nil || (author != os.Geteuid() && author != ownerOf(info).uid) {
		return false
	}
	entries, _ := d.readJournal() // An unreadable journal is treated as naming no file.
	return slices.ContainsFunc(entries, func(e entry) bool {
		return strings.HasPrefix(d.Abs(e.path), inner.Path+string(filepath.Separator))
	})
}

// HasJournal reports whether one of the writes may have begun to replace files.
func (l Leftovers) HasJournal() bool { return len(l.journals) > 0 }

// IsEmpty reports whether there are no leftovers.
func (l Leftovers) IsEmpty() bool { return len(l.journals) == 0 && len(l.temporary) == 0 }

// A Recovery says which interrupted writes may be undone.
type Recovery int

const (
	// UndoNone undoes nothing. It is for commands that only read.
	UndoNone Recovery = iota
	// UndoOwn undoes a write that has a receipt, if that leaves the package whole.
	UndoOwn
	// undoAny undoes any write. It restores each file that has the content which the journal expects.
	undoAny
)

// Recover undoes the write whose journal is in this directory, whoever wrote that journal.
// Call it only at the user's explicit request.
func (d Dir) Recover(ctx context.Context, warn func(string)) error {
	if !d.has(journalName) {
		return fmt.Errorf("there is no %s, so no write to this directory is to be undone; "+
			"name the directory that the message about the write gave", d.Show(journalName))
	}
	return d.recoverJournal(ctx, undoAny, warn)
}

// Settle waits for running writes to end, and undoes interrupted ones. It fails if recovery does not allow one of them
// to be undone. It tells warn what it did.
func (l Leftovers) Settle(ctx context.Context, recovery Recovery, warn func(string)) error {
	for _, d := range l.journals {
		if err := d.recoverJournal(ctx, recovery, warn); err != nil {
			return err
		}
	}
	return l.removeStagedFiles(ctx, recovery, warn)
}

func (d Dir) recoverJournal(ctx context.Context, recovery Recovery, warn func(string)) error {
	unlock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if !d.has(journalName) { // The write ended while we waited for the lock.
		return nil
	}
	var proof *receipt
	if recovery != undoAny {
		proof = d.loadReceipt()
	}
	w, err := d.examineJournal(proof)
	if err != nil {
		return err
	}
	switch {
	case recovery == undoAny:
	case proof == nil:
		return fmt.Errorf("%s records an interrupted write, but nothing shows that you made it on this machine, "+
			"and it may have come with a checkout. It names:%s\nIf the write was yours, undo it with %s; "+
			"otherwise delete that file", d.Show(journalName), w.listing(), d.recoverCommand())
	case recovery == UndoNone:
		return fmt.Errorf("a write to %s was interrupted, so its files may be half changed; undo it with %s",
			d.Shown, d.recoverCommand())
	case w.count(writtenByOther) > 0 && !w.superseded:
		return fmt.Errorf("a write to %s was interrupted, and since then something else has made %d of its changes, "+
			"but not all; put the old files back with %s, or delete %s to keep them as they are",
			d.Shown, w.count(writtenByOther), d.recoverCommand(), d.Show(journalName))
	case len(w.atRisk()) > 0:
		return fmt.Errorf("a write to %s was interrupted while it took resources out of %s, and files have changed since, "+
			"so the package may lack those resources; run %s, which saves a copy of the old file",
			d.Shown, d.Show(w.atRisk()[0].path), d.recoverCommand())
	}
	return w.undo(warn)
}

func (d Dir) recoverCommand() string {
	return "`kubectl fnrunner recover " + plaintext.ShellWord(d.Shown) + "`"
}

// listing returns a line for each file, which says what an undo would do to it.
func (w interruptedWrite) listing() string {
	getsBackup := map[string]bool{}
	for _, f := range w.atRisk() {
		getsBackup[f.path] = true
	}
	var lines strings.Builder
	for _, f := range w.files {
		fmt.Fprintf(&lines, "\n  %q", w.dir.Show(f.path))
		switch {
		case getsBackup[f.path]:
			lines.WriteString(", of which it would create a copy")
		case !w.restores(f):
		case f.created:
			lines.WriteString(", which it would delete")
		case f.isDeletion():
			lines.WriteString(", which it would create")
		default:
			lines.WriteString(", which it would replace")
		}
	}
	return lines.String()
}

// removeStagedFiles removes the staged files of writes that never changed anything.
func (l Leftovers) removeStagedFiles(ctx context.Context, recovery Recovery, warn func(string)) error {
	unlock, err := l.dir.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	removed := 0
	for _, name := range l.temporary {
		if !l.dir.has(name) {
			continue
		}
		if isUnjournaled(path.Base(name)) {
			return fmt.Errorf("%s is left from an interrupted write that kept no journal, and may be a resource's only copy; "+
				"check the package, which may be half changed, and delete such files", l.dir.Show(name))
		}
		if recovery == UndoNone {
			continue
		}
		if err := os.RemoveAll(l.dir.Abs(name)); err != nil {
			return err
		}
		removed++
	}
	if removed > 0 {
		warn(fmt.Sprintf("removed %d temporary file(s) of an interrupted write from %s", removed, l.dir.Shown))
	}
	return nil
}
