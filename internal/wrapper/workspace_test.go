//go:build linux

package wrapper

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// keepIPC keeps a workspace from removing this machine's System V objects.
var keepIPC = []string{messageQueueDir}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// unprivilegedDir makes the whole process run as nobody until the test ends, if it runs as root, so
// that file permissions apply. It returns a temporary directory. The test must not be parallel.
func unprivilegedDir(t *testing.T) string {
	t.Helper()
	if os.Geteuid() == 0 {
		must(t, syscall.Setresuid(65534, 65534, 0))
		t.Cleanup(func() { must(t, syscall.Setresuid(0, 0, 0)) })
	}
	dir, err := os.MkdirTemp("/tmp", "workspace") //nolint:usetesting // nobody may not enter root's TMPDIR
	must(t, err)
	t.Cleanup(func() { must(t, removeAll(dir)) })
	return dir
}

// describeTree returns everything about the files in dir that one call could use to pass data to the next.
func describeTree(t *testing.T, dir string) map[string]string {
	t.Helper()
	tree := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(dir, path)
		if target, err := os.Readlink(path); err == nil {
			tree[name] = "link to " + target
			return nil
		}
		var content []byte
		if info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		tree[name] = fmt.Sprintf("%s %d %q %v", info.Mode(), info.ModTime().UnixNano(), content, readXattrs(path))
		return err
	}))
	return tree
}

// randomPath draws from so few names that changes often meet each other's files.
func randomPath(random *rand.Rand, dir string) string {
	for range 1 + random.IntN(3) {
		dir = filepath.Join(dir, []string{"a", "b", "c d\n"}[random.IntN(3)])
	}
	return dir
}

// change makes one random change in dir, and describes it. The first five kinds only add ordinary files.
// Many changes fail, as they would for a function.
func change(random *rand.Rand, dir string, kinds int) string {
	path := randomPath(random, dir)
	other := randomPath(random, dir)
	text := fmt.Append(nil, random.IntN(1000))
	mode := []fs.FileMode{0, 0o100, 0o400, 0o555, 0o777 | fs.ModeSticky}[random.IntN(5)]
	changes := []func() error{
		func() error { return os.MkdirAll(path, 0o755) },
		func() error { return os.WriteFile(path, text, 0o644) },
		func() error { return os.WriteFile(path, text, 0o444) },
		func() error { return os.Symlink(other, path) },
		func() error { return unix.Setxattr(path, "user.trace", text, 0) },
		func() error { return unix.Removexattr(path, "user.trace") },
		func() error { return unix.Setxattr(dir, "user.trace", text, 0) },
		func() error { return os.RemoveAll(path) },
		func() error { return os.Rename(path, other) },
		func() error { return os.Link(path, other) },
		func() error { return os.Chmod(path, mode) },
		func() error { return os.Chmod(path, 0o700) },
		func() error { return os.Chmod(dir, mode) },
		func() error { return os.Chtimes(path, time.Time{}, time.Unix(int64(len(text)), 0)) },
		func() error { return os.Truncate(path, 1) },
		func() error { return unix.Mkfifo(filepath.Join(path, "pipe"), 0o600) },
	}
	kind := random.IntN(min(kinds, len(changes)))
	return fmt.Sprintf("%d %q %q %s: %v", kind, path, other, mode, changes[kind]())
}

func TestNoCallFindsAnythingOfAnother(t *testing.T) {
	base := unprivilegedDir(t)
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			dir := filepath.Join(base, fmt.Sprint(seed))
			must(t, os.Mkdir(dir, 0o755))
			for range random.IntN(30) {
				change(random, dir, 5)
			}
			want := describeTree(t, dir)
			w, err := newWorkspace(config{concurrency: 1, keptMounts: keepIPC}, mountTable{dir: true})
			must(t, err)
			for range 5 {
				var changes []string
				for range random.IntN(20) {
					changes = append(changes, change(random, dir, 100))
				}
				if err := w.reset(); err != nil {
					t.Fatalf("after %q: %v", changes, err)
				}
				if diff := cmp.Diff(want, describeTree(t, dir)); diff != "" {
					t.Fatalf("after %q (-want +got):\n%s", changes, diff)
				}
			}
		})
	}
}

func TestAMountBelowAClosedDirectory(t *testing.T) {
	for name, isWorkdir := range map[string]bool{"is out of reach": false, "is reset if it is the working directory": true} {
		t.Run(name, func(t *testing.T) {
			workdir, err := os.Open(".")
			must(t, err)
			t.Cleanup(func() { must(t, workdir.Chdir(), workdir.Close()) })
			closed := unprivilegedDir(t)
			volume := filepath.Join(closed, "volume")
			must(t, os.Mkdir(volume, 0o777))
			if isWorkdir {
				must(t, syscall.Chdir(volume))
			}
			must(t, os.Chmod(closed, 0))
			cfg := config{concurrency: 1, scratchDir: volume, keptMounts: keepIPC}
			w, err := newWorkspace(cfg, mountTable{volume: true})
			must(t, err)
			if isWorkdir {
				must(t, os.WriteFile("left", nil, 0o600))
			}
			must(t, w.reset(), os.Chmod(closed, 0o700))
			if entries, err := os.ReadDir(volume); err != nil || len(entries) > 0 {
				t.Errorf("got %v, %v", entries, err)
			}
		})
	}
}

func TestADirectoryThatCannotBeCheckedFailsTheReset(t *testing.T) {
	for name, c := range map[string]struct {
		mode       fs.FileMode
		isOpened   bool
		isRestored bool
	}{
		"closed, and left alone":  {mode: 0, isRestored: true},
		"closed, and then opened": {mode: 0, isOpened: true},
		"listed but not entered":  {mode: 0o400, isOpened: true},
		"entered but not listed":  {mode: 0o300},
	} {
		t.Run(name, func(t *testing.T) {
			volume := unprivilegedDir(t)
			dir := filepath.Join(volume, "dir")
			must(t, os.Mkdir(dir, c.mode))
			s, err := (&snapshotter{room: maxSnapshot}).take(volume, false)
			must(t, err)
			if c.isOpened {
				time.Sleep(clockTick)
				must(t, os.Chmod(dir, 0o700), os.WriteFile(filepath.Join(dir, "left"), nil, 0o600), os.Chmod(dir, c.mode))
			}
			if err := s.restore(); (err == nil) != c.isRestored {
				t.Errorf("got %v, want restored: %t", err, c.isRestored)
			}
		})
	}
}

func TestSeedsAreCopiedAsTheImageHasThem(t *testing.T) {
	base := unprivilegedDir(t)
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			image := filepath.Join(base, fmt.Sprint("image", seed))
			volume := filepath.Join(base, fmt.Sprint("volume", seed))
			must(t, os.Mkdir(image, 0o755), os.Mkdir(volume, 0o755))
			for range 30 {
				change(random, image, 4)
				change(random, volume, 4) // This is what a crashed container has left.
			}
			must(t, new(workspace).refill(volume, image))
			want := describeTree(t, image)
			got := describeTree(t, volume)
			got["."] = want["."]
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func archiveOf(t *testing.T, headers ...tar.Header) net.Buffers {
	t.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, header := range headers {
		must(t, archive.WriteHeader(&header))
	}
	must(t, archive.Close())
	return slices.Collect(slices.Chunk(packed.Bytes(), 100))
}

func TestUploadsLastForOneCall(t *testing.T) {
	uploads := t.TempDir()
	point := filepath.Join(uploads, "dir-0/a/point")
	// The kubelet has made a mount point, and a crashed container has left files.
	shell(t, uploads, "mkdir -p dir-0/a/point; echo old | tee file-1 dir-0/old dir-0/a/old dir-0/a/point/old; ln -s / link")
	w, err := newWorkspace(config{concurrency: 1, mountsDir: uploads, keptMounts: keepIPC}, mountTable{point: true})
	must(t, err)
	names := func() []string { return slices.Sorted(maps.Keys(describeTree(t, uploads))) }
	clean := []string{".", "dir-0", "dir-0/a", "dir-0/a/point", "file-1"}
	if diff := cmp.Diff(clean, names()) + shell(t, uploads, "cat file-1"); diff != "" {
		t.Errorf("at the start (-want +got):\n%s", diff)
	}

	_, err = w.prepare(archiveOf(t,
		tar.Header{Name: "dir-0/x/y", Typeflag: tar.TypeDir},
		tar.Header{Name: "dir-0/a/point/file"},
		tar.Header{Name: "dir-0/z/link", Typeflag: tar.TypeSymlink, Linkname: "/etc"},
	))
	must(t, err)
	added := []string{"dir-0/x", "dir-0/x/y", "dir-0/a/point/file", "dir-0/z", "dir-0/z/link"}
	if diff := cmp.Diff(slices.Sorted(slices.Values(slices.Concat(clean, added))), names()); diff != "" {
		t.Errorf("during a call (-want +got):\n%s", diff)
	}
	must(t, w.reset())
	if diff := cmp.Diff(clean, names()); diff != "" {
		t.Errorf("after it (-want +got):\n%s", diff)
	}
}

func TestAnUploadStaysInItsDirectory(t *testing.T) {
	for name, headers := range map[string][]tar.Header{
		"a parent":       {{Name: "../out"}},
		"through a link": {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "link/out"}},
		"a device":       {{Name: "out", Typeflag: tar.TypeChar}},
	} {
		t.Run(name, func(t *testing.T) {
			base := t.TempDir()
			w := &workspace{uploads: filepath.Join(base, "uploads")}
			must(t, os.Mkdir(w.uploads, 0o755))
			_, err := w.prepare(archiveOf(t, headers...))
			if _, statErr := os.Stat(filepath.Join(base, "out")); err == nil || statErr == nil {
				t.Errorf("got %v, and for the file %v", err, statErr)
			}
		})
	}
}

func TestTmpIsSticky(t *testing.T) {
	volume := t.TempDir()
	must(t, makeStickyTmp(volume), makeStickyTmp(volume), makeStickyTmp(filepath.Join(volume, "not mounted")))
	if got := shell(t, volume, "stat -c '%n %a' *"); got != evaluator.TmpSubPath+" 1777\n" {
		t.Errorf("got %q", got)
	}
}
