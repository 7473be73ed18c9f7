//go:build unix

package atomicwrite

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// In these tests a resource is a word, and a file is a list of words.
var (
	crashFiles     = []string{"a", "sub/m", "z"}
	crashResources = []string{"r1", "r2", "r3", "r4"}
)

// generateWrite returns a package, and a write that moves its resources between files, which it may create or delete.
func generateWrite(random *rand.Rand) (files, []Change) {
	old := files{}
	next := files{}
	removes := map[string]bool{}
	for _, resource := range crashResources {
		from := crashFiles[random.IntN(len(crashFiles))]
		to := crashFiles[random.IntN(len(crashFiles))]
		old[from] += resource + " "
		next[to] += resource + " "
		removes[from] = removes[from] || from != to
	}
	var writes, deletions []Change
	for _, name := range crashFiles {
		change := Change{Path: name, Mode: 0o644, Removes: removes[name]}
		if old[name] != "" {
			change.Before = []byte(old[name])
		}
		if next[name] != "" {
			change.After = []byte(next[name] + "new ")
			writes = append(writes, change)
		} else if old[name] != "" {
			deletions = append(deletions, change)
		}
	}
	return old, append(writes, deletions...)
}

// clone copies a directory and its receipt to a new path. It makes hard links, so the receipt fits the copy too.
func (d Dir) clone(to string) Dir {
	copied := Dir{Path: to, Shown: d.Shown}
	must(0, filepath.WalkDir(d.Path, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := copied.Abs(must(filepath.Rel(d.Path, name)))
		if entry.IsDir() {
			return os.Mkdir(target, 0o755)
		}
		return os.Link(name, target)
	}))
	if proof := d.loadReceipt(); proof != nil {
		must(0, copied.saveReceipt(*proof))
	}
	return copied
}

// A crashLab makes copies of a directory, as a killed process would leave it.
type crashLab struct {
	base   string
	copies int
}

func (l *crashLab) copyOf(d Dir) Dir {
	l.copies++
	return d.clone(filepath.Join(l.base, fmt.Sprint(l.copies)))
}

// crashes runs an operation, and returns the directory as it was before each of the operation's file operations.
func (l *crashLab) crashes(d Dir, operation func()) []Dir {
	var mu sync.Mutex
	var states []Dir
	testHookBeforeMutation = func() {
		mu.Lock()
		defer mu.Unlock()
		states = append(states, l.copyOf(d))
	}
	defer func() { testHookBeforeMutation = func() {} }()
	operation()
	return states
}

// edit adds a word to each file of a subset, which is a bit mask, and returns those words.
func (d Dir) edit(subset int, word string) (added []string) {
	now := d.snapshot()
	for i, name := range crashFiles {
		if subset&(1<<i) != 0 {
			added = append(added, word+name)
			d.checkOut(files{name: now[name] + word + name + " "})
		}
	}
	return added
}

// checkRecovery recovers as a user would, and fails if a word is in no file. A command that recovers by itself must
// leave each word in the package's own files. If it refuses, Recover may also use backups.
func (d Dir) checkRecovery(t *testing.T, words []string, backupsCount bool) {
	t.Helper()
	found := d.snapshot()
	if _, err := d.settle(t, UndoOwn); err != nil {
		equal(t, d.snapshot(), found)
		must(0, d.Recover(t.Context(), func(string) {}))
		backupsCount = true
	}
	left := d.snapshot()
	maps.DeleteFunc(left, func(name, _ string) bool {
		return IsLeftover(path.Base(name)) || (!backupsCount && strings.Contains(name, backupSuffix))
	})
	present := strings.Fields(strings.Join(slices.Collect(maps.Values(left)), " "))
	for _, word := range words {
		if !slices.Contains(present, word) {
			delete(found, journalName)
			t.Fatalf("%s is lost.\nBefore the recovery: %q\nAfter it: %q", word, found, left)
		}
	}
	equal(t, d.has(journalName), false)
}

func seeds() uint64 {
	if testing.Short() {
		return 1
	}
	return 6
}

func TestNoCrashAndNoEditLosesAResource(t *testing.T) {
	for seed := range seeds() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			old, write := generateWrite(rand.New(rand.NewPCG(seed, 0)))
			d := create(t, old)
			lab := crashLab{base: must(Resolve(t.TempDir())).Path}
			crashes := lab.crashes(d, func() { must(0, d.Apply(t.Context(), write)) })
			if len(crashes) <= len(write) {
				t.Fatalf("saw only %d file operations for %d changes", len(crashes), len(write))
			}
			for _, crashed := range crashes {
				for subset := range 1 << len(crashFiles) {
					trial := lab.copyOf(crashed)
					trial.checkRecovery(t, slices.Concat(crashResources, trial.edit(subset, "edit-")), false)
				}
			}
		})
	}
}

func TestNoCrashOfARecoveryLosesAResource(t *testing.T) {
	for seed := range seeds() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			old, write := generateWrite(random)
			d := create(t, old)
			lab := crashLab{base: must(Resolve(t.TempDir())).Path}
			for _, crashed := range lab.crashes(d, func() { must(0, d.Apply(t.Context(), write)) }) {
				if !crashed.has(journalName) {
					continue
				}
				words := slices.Concat(crashResources, crashed.edit(random.IntN(1<<len(crashFiles)), "first-"))
				for _, again := range lab.crashes(crashed, func() { must(0, crashed.Recover(t.Context(), func(string) {})) }) {
					again.checkRecovery(t, slices.Concat(words, again.edit(random.IntN(1<<len(crashFiles)), "second-")), true)
				}
			}
		})
	}
}
