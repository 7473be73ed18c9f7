//go:build unix

package atomicwrite

import (
	"fmt"
	"maps"
	"os"
	"strings"
	"testing"
)

// settle returns the warnings of a command that reads the directory.
func (d Dir) settle(t *testing.T, recovery Recovery) (warnings []string, err error) {
	err = d.leftovers().Settle(t.Context(), recovery, func(text string) { warnings = append(warnings, text) })
	return warnings, err
}

// refuses checks that a command fails with all of these words, and changes nothing.
func (d Dir) refuses(t *testing.T, recovery Recovery, words ...string) {
	t.Helper()
	want := d.snapshot()
	_, err := d.settle(t, recovery)
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got %v, want %q", err, word)
		}
	}
	equal(t, d.snapshot(), want)
}

// checkOut replaces files by new ones, as git does.
func (d Dir) checkOut(content files) {
	for name, text := range content {
		d.put(files{name + ".new": text})
		must(0, os.Rename(d.Abs(name+".new"), d.Abs(name)))
	}
}

func TestAnInterruptedWriteIsUndone(t *testing.T) {
	for renames := range len(changes) + 1 {
		d := create(t, before)
		must(0, os.Chmod(d.Abs("sub/gone"), 0o600))
		interrupt(t, d, changes, renames)
		d.refuses(t, UndoNone, "may be half changed", "`kubectl fnrunner recover pkg`")
		equal(t, must(d.settle(t, UndoOwn)), []string{
			fmt.Sprintf("an interrupted write to pkg was undone, which restored %d file(s)", renames),
		})
		equal(t, d.snapshot(), before)
		equal(t, must(os.Stat(d.Abs("sub/gone"))).Mode(), 0o600)
	}
}

func TestADeletedLinkComesBack(t *testing.T) {
	d := create(t, before)
	must(0, os.Symlink("a", d.Abs("link")))
	want := d.snapshot()
	interrupt(t, d, []Change{{Path: "link", Before: []byte("a1")}, changes[2]}, 1)
	must(d.settle(t, UndoOwn))
	equal(t, d.snapshot(), want)
}

func TestRecoveryKeepsLaterEdits(t *testing.T) {
	d := create(t, before)
	interrupt(t, d, changes, 2)
	edits := files{"a": "mine", "new/dir/c": "mine"}
	d.put(edits)
	d.refuses(t, UndoOwn, "took resources out of pkg/a", "`kubectl fnrunner recover pkg`")
	var notes []string
	must(0, d.Recover(t.Context(), func(note string) { notes = append(notes, note) }))
	equal(t, notes, []string{
		"an interrupted write to pkg was undone, which restored 0 file(s)",
		"pkg/a was left as it is, because it was edited since",
		"pkg/new/dir/c was left as it is, because it was edited since",
		"the write took resources out of pkg/a, and pkg/a.fnrunner-orig still has them; copy back any that the package lacks",
	})
	maps.Copy(edits, files{"a.fnrunner-orig": "a1", "sub/b": "b1", "sub/gone": "g1"})
	equal(t, d.snapshot(), edits)
}

func TestEditsToFilesThatTheWriteNeverReachedDoNotStopTheUndo(t *testing.T) {
	d := create(t, files{"a": "stays moves", "z": "z"})
	interrupt(t, d, []Change{
		{Path: "a", Before: []byte("stays moves"), After: []byte("stays"), Removes: true},
		{Path: "z", Before: []byte("z"), After: []byte("z moves")},
	}, 1)
	d.put(files{"z": "z mine"})
	must(d.settle(t, UndoOwn))
	equal(t, d.snapshot(), files{"a": "stays moves", "z": "z mine"})
}

func TestTheCopyOfAFileWhoseDirectoryIsGoneLiesBesideTheJournal(t *testing.T) {
	d := create(t, before).put(files{"gone.fnrunner-orig": "taken"})
	interrupt(t, d, changes, len(changes)-1)
	d.put(files{"a": "a1"})
	must(0, os.RemoveAll(d.Abs("sub")))
	d.refuses(t, UndoOwn, "took resources out of pkg/sub/gone")
	must(0, d.Recover(t.Context(), func(string) {}))
	equal(t, d.snapshot(), files{"a": "a1", "gone.fnrunner-orig": "taken", "gone.fnrunner-orig~": "g1"})
}

func TestRecoveryFromAboveAndBelow(t *testing.T) {
	d := create(t, before).put(files{"other/x": "x"})
	want := d.snapshot()
	interrupt(t, d, changes, 3)
	equal(t, d.sub("other").leftovers().IsEmpty(), true)
	must(d.sub("sub").settle(t, UndoOwn))
	equal(t, d.snapshot(), want)

	interrupt(t, d.sub("sub"), []Change{{Path: "gone", Before: []byte("g1")}}, 1)
	must(d.settle(t, UndoOwn))
	equal(t, d.snapshot(), want)
}

func TestTemporaryFilesWithNoJournal(t *testing.T) {
	d := create(t, files{stagedName("sub"): "staged", "sub/b": "b1"})
	equal(t, must(d.settle(t, UndoOwn)), []string{"removed 1 temporary file(s) of an interrupted write from pkg"})
	equal(t, d.snapshot(), files{"sub/b": "b1"})

	d.put(files{".fnrunner-OLD.tmp": "perhaps the only copy"})
	d.refuses(t, UndoOwn, "pkg/.fnrunner-OLD.tmp", "may be half changed")
}

func TestAJournalThatCameWithACheckoutNeedsTheUsersWord(t *testing.T) {
	written := create(t, before)
	interrupt(t, written, changes, len(changes))
	d := create(t, written.snapshot())
	d.refuses(t, UndoOwn, "may have come with a checkout", `"pkg/a", which it would replace`,
		`"pkg/new/dir/c", which it would delete`, `"pkg/sub/gone", which it would create`, "recover pkg")
	d.sub("sub").refuses(t, UndoOwn, "may have come with a checkout")

	must(0, d.Recover(t.Context(), func(string) {}))
	equal(t, d.snapshot(), before)
}

func TestAReceiptFitsOnlyItsOwnJournal(t *testing.T) {
	d := create(t, before)
	interrupt(t, d, changes, 2)
	d.checkOut(files{journalName: d.snapshot()[journalName]})
	d.refuses(t, UndoOwn, "may have come with a checkout")
}

func TestALaterCheckoutIsNotUndone(t *testing.T) {
	for renames := range len(changes) {
		d := create(t, before)
		interrupt(t, d, changes, renames)
		finished := files{"a": "a2", "new/dir/c": "c2", "sub/b": "b2"}
		d.checkOut(finished)
		must(0, os.Remove(d.Abs("sub/gone")))
		must(d.settle(t, UndoOwn))
		equal(t, d.snapshot(), finished)
	}
}

func TestAnUndoThatWouldMixThePackageIsRefused(t *testing.T) {
	d := create(t, before)
	interrupt(t, d, changes, 2)
	d.checkOut(files{"a": "a2"})
	d.refuses(t, UndoOwn, "something else has made 1 of its changes")
	must(0, d.Recover(t.Context(), func(string) {}))
	equal(t, d.snapshot(), before)
}

func TestLinksToDevicesAreNotRead(t *testing.T) {
	d := create(t, before)
	interrupt(t, d, changes, 0)
	must(0, os.Remove(d.Abs("sub/b")))
	must(0, os.Symlink("/dev/zero", d.Abs("sub/b")))
	equal(t, must(d.settle(t, UndoOwn))[1:], []string{"pkg/sub/b was left as it is, because it was edited since"})

	must(0, os.Symlink("/dev/zero", d.Abs(journalName)))
	d.refuses(t, UndoOwn, "cannot read pkg/.fnrunner-journal")
}

func TestAJournalStaysInItsPackage(t *testing.T) {
	for _, name := range []string{".git/config", "link/config"} {
		d := create(t, files{".git/config": "theirs"})
		must(0, os.Symlink(".git", d.Abs("link")))
		interrupt(t, d, []Change{{Path: name, Before: []byte("theirs"), After: []byte("ours")}}, 1)
		_ = d.Recover(t.Context(), func(string) {})
		equal(t, d.snapshot()[".git/config"], "ours")
	}
	d := create(t, files{journalName: "no archive"})
	err := d.Recover(t.Context(), func(string) {})
	if err == nil || !strings.Contains(err.Error(), "restore what you need and delete it") {
		t.Errorf("got %v", err)
	}
}
