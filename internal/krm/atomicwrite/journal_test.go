//go:build unix

package atomicwrite

import (
	"archive/tar"
	"bytes"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// archiveOf returns a journal with these headers, whose files are filled with x.
func archiveOf(headers ...*tar.Header) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, header := range headers {
		must(0, archive.WriteHeader(header))
		if header.Typeflag == tar.TypeReg {
			must(archive.Write(bytes.Repeat([]byte("x"), int(header.Size))))
		}
	}
	must(0, archive.Close())
	return buffer.Bytes()
}

// headerFor returns a header with more PAX records, given as alternating keys and values.
func headerFor(name string, kind byte, size int64, records ...string) *tar.Header {
	header := newHeader(name)
	header.Typeflag = kind
	header.Size = size
	if kind == tar.TypeSymlink {
		header.Linkname = "../outside"
	}
	for pair := range slices.Chunk(records, 2) {
		header.PAXRecords[pair[0]] = pair[1]
	}
	return header
}

// FuzzJournal checks that no journal makes the reader use too much memory, or makes a recovery change a file that
// is not the package's, or that has other content than the journal expects.
func FuzzJournal(f *testing.F) {
	const limit = 2048
	staged := namePrefix + "A" + stagedSuffix
	f.Add([]byte("no archive"))
	f.Add(archiveOf(
		headerFor("new", tar.TypeDir, 0),
		headerFor("a", tar.TypeReg, 3, afterRecord, digest([]byte("a2")), stagedRecord, staged, removesRecord, "true"),
		headerFor("new/c", tar.TypeReg, 0, afterRecord, digest([]byte("c2")), createdRecord, "true"),
		headerFor("gone", tar.TypeReg, 2),
	))
	f.Add(archiveOf(headerFor("l", tar.TypeSymlink, 0), headerFor("l/file", tar.TypeReg, 1)))
	f.Add(archiveOf(headerFor("out/file", tar.TypeReg, 1), headerFor("git/config", tar.TypeReg, 1),
		headerFor("mine", tar.TypeReg, 1)))
	f.Add(archiveOf(headerFor("../outside/file", tar.TypeReg, 1)))
	f.Add(archiveOf(headerFor(".git/hook", tar.TypeReg, 1)))
	f.Add(archiveOf(headerFor("git/refs", tar.TypeDir, 0)))
	f.Add(archiveOf(headerFor("git/new", tar.TypeReg, 0, createdRecord, "true", stagedRecord, staged)))
	f.Add(archiveOf(headerFor(".", tar.TypeReg, 1), headerFor(journalName, tar.TypeReg, 1)))
	f.Add(archiveOf(headerFor("a", tar.TypeReg, limit), headerFor("b", tar.TypeReg, 1)))

	f.Fuzz(func(t *testing.T, journal []byte) {
		entries, err := parseJournal(bytes.NewReader(journal), limit)
		if err != nil {
			return
		}
		size := 0
		for _, e := range entries {
			size += len(e.before)
			if !filepath.IsLocal(e.path) || slices.Contains(strings.Split(e.path, "/"), ".git") {
				t.Fatalf("accepted the path %q", e.path)
			}
			if e.staged != "" && (path.Dir(e.staged) != path.Dir(e.path) || !isStaged(path.Base(e.staged))) {
				t.Fatalf("accepted %q as the staged file of %q", e.staged, e.path)
			}
		}
		if size > limit {
			t.Fatalf("read %d bytes, with a limit of %d", size, limit)
		}

		top := create(t, files{"outside/file": "theirs", "pkg/.git/config": "git's", "pkg/.git/" + staged: "git's", "pkg/mine": "mine"})
		must(0, os.Mkdir(top.Abs("pkg/.git/refs"), 0o755))
		must(0, os.Symlink("../outside", top.Abs("pkg/out")))
		must(0, os.Symlink(".git", top.Abs("pkg/git")))
		protected := func() files {
			all := top.snapshot()
			for name := range all {
				if strings.HasPrefix(name, "pkg/") && !strings.HasPrefix(name, "pkg/.git/") && name != "pkg/mine" {
					delete(all, name)
				}
			}
			return all
		}
		want := protected()
		pkg := top.sub("pkg").put(files{"a": "a2", "new/c": "c2", journalName: string(journal)})
		pkg.refuses(t, UndoOwn, "may have come with a checkout")
		_ = pkg.Recover(t.Context(), func(string) {}) // It may fail, but must do no harm.
		must(0, filepath.WalkDir(pkg.Path, func(name string, entry os.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			return os.Chmod(name, 0o600) // The journal may have given it any mode.
		}))
		equal(t, protected(), want)
	})
}
