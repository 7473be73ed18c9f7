//go:build unix

package atomicwrite

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

type files = map[string]string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func (d Dir) put(content files) Dir {
	for name, text := range content {
		must(0, os.MkdirAll(filepath.Dir(d.Abs(name)), 0o755))
		must(0, os.WriteFile(d.Abs(name), []byte(text), 0o644))
	}
	return d
}

func create(t *testing.T, content files) Dir {
	return Dir{Path: must(Resolve(t.TempDir())).Path, Shown: "pkg"}.put(content)
}

func (d Dir) sub(name string) Dir { return Dir{Path: d.Abs(name), Shown: d.Show(name)} }

// snapshot shows links and empty directories too.
func (d Dir) snapshot() files {
	content := files{}
	must(0, filepath.WalkDir(d.Path, func(name string, entry os.DirEntry, err error) error {
		rel := must(filepath.Rel(d.Path, name))
		switch {
		case err != nil:
		case entry.Type().IsRegular():
			content[rel] = string(must(os.ReadFile(name)))
		case !entry.IsDir():
			content[rel] = "-> " + must(os.Readlink(name))
		case len(must(os.ReadDir(name))) == 0:
			content[rel] = "empty directory"
		}
		return err
	}))
	return content
}

func (d Dir) leftovers() Leftovers {
	var found []string
	for name := range d.snapshot() {
		if IsLeftover(filepath.Base(name)) {
			found = append(found, name)
		}
	}
	return d.FindLeftovers(found)
}

func warningsOf(t *testing.T, settle func(context.Context, func(string)) error) (warnings []string) {
	must(0, settle(t.Context(), func(text string) { warnings = append(warnings, text) }))
	return warnings
}

var (
	before  = files{"a": "a1", "sub/b": "b1", "sub/gone": "g1"}
	changes = []Change{
		{Path: "a", Before: []byte("a1"), After: []byte("a2"), Removes: true},
		{Path: "new/dir/c", After: []byte("c2"), Mode: 0o644},
		{Path: "sub/b", Before: []byte("b1"), After: []byte("b2")},
		{Path: "sub/gone", Before: []byte("g1")},
	}
)

// interrupt leaves what a process that is killed after some of its renames does.
func interrupt(t *testing.T, d Dir, changes []Change, renames int) {
	w := &write{dir: d, root: must(os.OpenRoot(d.Path)), changes: changes, journaled: true}
	defer w.root.Close()
	must(0, w.stage(t.Context()))
	must(0, w.root.Rename(w.stagedJournal, journalName))
	for i, c := range changes[:renames] {
		must(0, w.replace(w.staged[i], c))
	}
}

func TestApply(t *testing.T) {
	d := create(t, before)
	must(0, d.Apply(t.Context(), changes))
	equal(t, d.snapshot(), files{"a": "a2", "new/dir/c": "c2", "sub/b": "b2"})
}

func TestAFailedRenameIsUndone(t *testing.T) {
	d := create(t, before)
	// As on a file system that takes two names for one.
	twice := append(changes[:len(changes):len(changes)], changes[1])
	if err := d.Apply(t.Context(), twice); !errors.Is(err, errSameFile) {
		t.Errorf("got %v", err)
	}
	equal(t, d.snapshot(), before)
}

func TestAnInterruptedWriteIsUndone(t *testing.T) {
	for renames := range len(changes) + 1 {
		d := create(t, before)
		must(0, os.Chmod(d.Abs("sub/gone"), 0o600))
		interrupt(t, d, changes, renames)
		halfChanged := d.snapshot()
		equal(t, warningsOf(t, d.leftovers().Report), []string{
			"a write to pkg was interrupted, so its files may be half changed; the next in-place eval or render undoes it",
		})
		equal(t, d.snapshot(), halfChanged)

		equal(t, warningsOf(t, d.leftovers().Recover), []string{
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
	warningsOf(t, d.leftovers().Recover)
	equal(t, d.snapshot(), want)
}

func TestRecoveryKeepsLaterEdits(t *testing.T) {
	d := create(t, before)
	interrupt(t, d, changes, 2)
	// The edit of b happens to be the one that was not yet renamed.
	edits := files{"a": "mine", "new/dir/c": "mine", "sub/b": "b2"}
	d.put(edits)
	equal(t, warningsOf(t, d.leftovers().Recover)[1:], []string{
		"pkg/a was left as it is, because it was edited since; the write took resources out of it, " +
			"and pkg/a.fnrunner-orig still has them",
		"pkg/new/dir/c was left as it is, because it was edited since",
	})
	maps.Copy(edits, files{"a.fnrunner-orig": "a1", "sub/gone": "g1"})
	equal(t, d.snapshot(), edits)
}

func TestRecoveryFromAboveAndBelow(t *testing.T) {
	d := create(t, before).put(files{"other/x": "x"})
	want := d.snapshot()
	interrupt(t, d, changes, 3)
	equal(t, d.sub("other").leftovers().IsEmpty(), true)
	warningsOf(t, d.sub("sub").leftovers().Recover)
	equal(t, d.snapshot(), want)

	interrupt(t, d.sub("sub"), []Change{{Path: "gone", Before: []byte("g1")}}, 1)
	warningsOf(t, d.leftovers().Recover)
	equal(t, d.snapshot(), want)
}

func TestTemporaryFilesWithNoJournal(t *testing.T) {
	d := create(t, files{stagedName("sub"): "staged", "sub/b": "b1", ".fnrunner-OLD.tmp": "perhaps the only copy"})
	equal(t, warningsOf(t, d.leftovers().Recover), []string{
		"an older fnrunner was interrupted while it wrote, and left 1 file(s) such as pkg/.fnrunner-OLD.tmp; " +
			"check the package, which may be half changed, and delete them",
		"removed 1 temporary file(s) of an interrupted write from pkg",
	})
	equal(t, d.snapshot(), files{"sub/b": "b1", ".fnrunner-OLD.tmp": "perhaps the only copy"})
}

func TestAJournalStaysInItsPackage(t *testing.T) {
	for _, name := range []string{".git/config", "link/config"} {
		d := create(t, files{".git/config": "theirs"})
		must(0, os.Symlink(".git", d.Abs("link")))
		interrupt(t, d, []Change{{Path: name, Before: []byte("theirs"), After: []byte("ours")}}, 1)
		_ = d.leftovers().Recover(t.Context(), func(string) {})
		equal(t, d.snapshot()[".git/config"], "ours")
	}
	d := create(t, files{journalName: "no archive"})
	err := d.leftovers().Recover(t.Context(), func(string) {})
	if err == nil || !strings.Contains(err.Error(), "restore what you need and delete it") {
		t.Errorf("got %v", err)
	}
}

func TestWhichLocksExcludeEachOther(t *testing.T) {
	d := create(t, files{"a/b/x": "", "c/x": ""})
	unlock := must(d.sub("a").lock(t.Context()))
	defer unlock()
	for _, name := range []string{".", "a", "a/b"} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		if _, err := d.sub(name).lock(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s: got %v", name, err)
		}
		cancel()
	}
	must(d.sub("c").lock(t.Context()))()
	equal(t, d.snapshot(), files{"a/b/x": "", "c/x": ""})
}

func TestOfTwoWritersOneWins(t *testing.T) {
	for range 10 {
		d := create(t, nil)
		plans := map[string][]Change{}
		for i := range 20 {
			d.put(files{fmt.Sprint("sub/", i): "old"})
			plans["."] = append(plans["."], Change{Path: fmt.Sprint("sub/", i), Before: []byte("old"), After: []byte(".")})
			plans["sub"] = append(plans["sub"], Change{Path: fmt.Sprint(19 - i), Before: []byte("old"), After: []byte("sub")})
		}
		winners := make(chan string, len(plans))
		var writers sync.WaitGroup
		for name, plan := range plans {
			writers.Go(func() {
				if err := d.sub(name).Apply(t.Context(), plan); err == nil {
					winners <- name
				} else if !strings.Contains(err.Error(), "changed by something else meanwhile") {
					t.Error(err)
				}
			})
		}
		writers.Wait()
		if len(winners) != 1 {
			t.Fatalf("%d writers succeeded", len(winners))
		}
		winner := <-winners
		for _, text := range d.snapshot() {
			equal(t, text, winner)
		}
	}
}
