package atomicwrite

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Leftovers are the traces of writes that bear on a directory. Each write is
// either under way or was interrupted, which only its lock can tell.
type Leftovers struct {
	dir Dir
	// journals are the directories, above or below dir or dir itself, that hold one.
	journals []Dir
	// temporary has the other files, as slash paths below dir.
	temporary []string
}

// FindLeftovers takes the slash paths below the directory whose names IsLeftover,
// and adds the writes of directories above it.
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
	// Anybody can put a file into a directory such as /tmp.
	info, err := os.Stat(inner.Path)
	author := ownerOf(journal).uid
	if err != nil || (author != os.Geteuid() && author != ownerOf(info).uid) {
		return false
	}
	entries, _ := d.readJournal() // one that cannot be read names no file of ours
	return slices.ContainsFunc(entries, func(e entry) bool {
		return strings.HasPrefix(d.Abs(e.path), inner.Path+string(filepath.Separator))
	})
}

// IsEmpty reports whether there are none.
func (l Leftovers) IsEmpty() bool { return len(l.journals) == 0 && len(l.temporary) == 0 }

// Recover waits for the writes that are under way. It undoes those that were
// interrupted, removes their temporary files, and tells warn what it did.
func (l Leftovers) Recover(ctx context.Context, warn func(string)) error {
	return l.whenIdle(ctx, warn, func(d Dir) error {
		report, err := d.undo()
		if err != nil {
			return fmt.Errorf("cannot undo the interrupted write that %s records: %w; "+
				"it is a tar archive of the files as they were, so restore what you need and delete it",
				d.Show(journalName), err)
		}
		warn(fmt.Sprintf("an interrupted write to %s was undone, which restored %d file(s)", d.Shown, report.restored))
		for _, note := range report.notes {
			warn(note)
		}
		return nil
	}, func(staged []string) error {
		for _, name := range staged {
			if err := os.RemoveAll(l.dir.Abs(name)); err != nil {
				return err
			}
		}
		warn(fmt.Sprintf("removed %d temporary file(s) of an interrupted write from %s", len(staged), l.dir.Shown))
		return nil
	})
}

// Report waits for the writes that are under way, and warns of those that were interrupted.
func (l Leftovers) Report(ctx context.Context, warn func(string)) error {
	halfChanged := false
	return l.whenIdle(ctx, warn, func(d Dir) error {
		halfChanged = true
		warn(fmt.Sprintf("a write to %s was interrupted, so its files may be half changed; "+
			"the next in-place eval or render undoes it", d.Shown))
		return nil
	}, func(staged []string) error {
		if !halfChanged {
			warn(fmt.Sprintf("%s holds %d temporary file(s) of an interrupted write; "+
				"the next in-place eval or render removes them", l.dir.Shown, len(staged)))
		}
		return nil
	})
}

// whenIdle calls its functions for what is still there once the lock is ours.
func (l Leftovers) whenIdle(
	ctx context.Context, warn func(string), onJournal func(Dir) error, onStaged func([]string) error,
) error {
	for _, d := range l.journals {
		if err := d.ifJournaled(ctx, onJournal); err != nil {
			return err
		}
	}
	unlock, err := l.dir.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var staged, unjournaled []string
	for _, name := range l.temporary {
		if _, err := os.Lstat(l.dir.Abs(name)); err != nil {
			continue
		}
		if isStaged(path.Base(name)) {
			staged = append(staged, name)
		} else {
			unjournaled = append(unjournaled, name)
		}
	}
	if len(unjournaled) > 0 {
		warn(fmt.Sprintf("an older fnrunner was interrupted while it wrote, and left %d file(s) such as %s; "+
			"check the package, which may be half changed, and delete them", len(unjournaled), l.dir.Show(unjournaled[0])))
	}
	if len(staged) == 0 {
		return nil
	}
	return onStaged(staged)
}

func (d Dir) ifJournaled(ctx context.Context, do func(Dir) error) error {
	unlock, err := d.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := os.Lstat(d.Abs(journalName)); err != nil {
		return nil // its write has ended meanwhile
	}
	return do(d)
}
