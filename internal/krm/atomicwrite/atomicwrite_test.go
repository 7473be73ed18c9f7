//go:build unix

package atomicwrite

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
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
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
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
	must(0, w.openJournal())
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

func TestApplyAllTakesEarlierDirectoriesBack(t *testing.T) {
	first, second := create(t, before), create(t, files{"x": "edited meanwhile"})
	stale := []Change{{Path: "x", Before: []byte("x1"), After: []byte("x2")}}
	err := ApplyAll(t.Context(), []Batch{{Dir: first, Changes: changes[2:]}, {Dir: second, Changes: stale}})
	if err == nil || !strings.Contains(err.Error(), "changed by something else meanwhile") {
		t.Errorf("got %v", err)
	}
	equal(t, first.snapshot(), before)
}

// A fixedModeFile is on a mount that refuses every chmod.
type fixedModeFile struct{ *os.File }

func (fixedModeFile) Chmod(os.FileMode) error { return os.ErrPermission }

func TestAModeThatIsRightNeedsNoChmod(t *testing.T) {
	file := must(os.Create(filepath.Join(t.TempDir(), "a")))
	defer file.Close()
	mode := must(file.Stat()).Mode()
	equal(t, setMode(fixedModeFile{file}, mode) == nil, true)
	equal(t, errors.Is(setMode(fixedModeFile{file}, mode|0o100), os.ErrPermission), true)
}

func TestOnlyABusyFileIsRetriedAndNotForever(t *testing.T) {
	busy := errors.New("busy")
	for _, c := range []struct {
		err             error
		failures, calls int
	}{{busy, 3, 4}, {busy, 100, 12}, {os.ErrNotExist, 3, 1}} {
		synctest.Test(t, func(t *testing.T) {
			calls := 0
			err := retryWhile(func(err error) bool { return errors.Is(err, busy) }, func() error {
				calls++
				if calls <= c.failures {
					return c.err
				}
				return nil
			})
			equal(t, calls, c.calls)
			equal(t, err == nil, c.calls > c.failures)
		})
	}
}
