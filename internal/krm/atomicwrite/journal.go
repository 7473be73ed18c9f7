package atomicwrite

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// The journal is a tar archive of the old files, so that a user can extract them by hand. It also lists the directories
// that the write created. These PAX records hold the other fields of an entry.
const (
	versionRecord = "FNRUNNER.version"
	stagedRecord  = "FNRUNNER.staged"
	afterRecord   = "FNRUNNER.after"
	createdRecord = "FNRUNNER.created"
	removesRecord = "FNRUNNER.removes"

	journalVersion = "1"
)

// An entry is the journal's record of one path.
type entry struct {
	path   string
	before []byte
	attrs  attributes
	// link is set if the write deletes a symbolic link, and holds its target.
	link  string
	isDir bool
	// staged is the temporary file with the new content, and afterDigest its SHA-256. Both are empty for a deletion.
	staged      string
	afterDigest string
	created     bool
	removes     bool
}

func (e entry) isDeletion() bool { return e.afterDigest == "" }

func (w *write) stageJournal() error {
	// Only the user may read the journal, because it may hold Secrets.
	private := attributes{mode: 0o600, owner: noOwner}
	return createFile(w.root, w.stagedJournal, private, func(file io.Writer) error {
		buffer := bufio.NewWriter(file)
		archive := tar.NewWriter(buffer)
		if err := w.writeEntries(archive); err != nil {
			return err
		}
		if err := archive.Close(); err != nil {
			return err
		}
		return buffer.Flush()
	})
}

func (w *write) writeEntries(archive *tar.Writer) error {
	for _, dir := range w.madeDirs {
		header := newHeader(dir)
		header.Typeflag = tar.TypeDir
		header.Mode = 0o755
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
	}
	for i, c := range w.changes {
		header, err := w.headerOf(c, w.staged[i])
		if err != nil {
			return err
		}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(c.Before[:header.Size]); err != nil {
			return err
		}
	}
	return nil
}

func newHeader(name string) *tar.Header {
	return &tar.Header{
		Name:       name,
		Typeflag:   tar.TypeReg,
		Mode:       0o600,
		PAXRecords: map[string]string{versionRecord: journalVersion},
	}
}

func (w *write) headerOf(c Change, staged string) (*tar.Header, error) {
	header := newHeader(c.Path)
	header.Size = int64(len(c.Before))
	header.PAXRecords[createdRecord] = strconv.FormatBool(c.Before == nil)
	header.PAXRecords[removesRecord] = strconv.FormatBool(c.Removes)
	if c.After != nil {
		header.PAXRecords[stagedRecord] = path.Base(staged)
		header.PAXRecords[afterRecord] = digest(c.After)
	}
	info, err := w.root.Lstat(c.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return header, nil
	}
	if err != nil {
		return nil, err
	}
	header.Mode = int64(info.Mode().Perm())
	if owner := ownerOf(info); owner != noOwner {
		header.Uid = owner.uid
		header.Gid = owner.gid
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		header.Typeflag = tar.TypeSymlink
		header.Size = 0
		header.Linkname, err = w.root.Readlink(c.Path)
	}
	return header, err
}

// readJournal returns the entries of the directory's journal.
func (d Dir) readJournal() ([]entry, error) {
	info, err := os.Lstat(d.Abs(journalName))
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(d.Abs(journalName))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return parseJournal(bufio.NewReader(file), maxFileSize)
}

// parseJournal returns a journal's entries. It fails if their contents add up to more than limit bytes.
func parseJournal(in io.Reader, limit int) ([]entry, error) {
	archive := tar.NewReader(in)
	var entries []entry
	room := int64(limit)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		if err != nil {
			return nil, err
		}
		// A sparse entry is far larger than the archive that holds it, and a link's header may give a negative size.
		room -= max(header.Size, 0)
		if room < 0 {
			return nil, &limitio.TooLargeError{Limit: limit}
		}
		e, err := readEntry(header, archive)
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
}

func readEntry(header *tar.Header, content io.Reader) (entry, error) {
	records := header.PAXRecords
	if records[versionRecord] != journalVersion {
		return entry{}, fmt.Errorf("it has the format %q, and this release knows only %q",
			records[versionRecord], journalVersion)
	}
	// A journal may have come with a checkout, and so is not trusted.
	name := path.Clean(header.Name)
	inGit := slices.Contains(strings.Split(strings.ToLower(filepath.ToSlash(name)), "/"), ".git")
	if inGit || !filepath.IsLocal(name) {
		return entry{}, fmt.Errorf("it names %q, which is not a file of a package", header.Name)
	}
	before, err := limitio.ReadAll(content, maxFileSize)
	if err != nil {
		return entry{}, err
	}
	e := entry{
		path:   name,
		before: before,
		attrs: attributes{
			mode:  fs.FileMode(header.Mode).Perm(),
			owner: owner{uid: header.Uid, gid: header.Gid},
			exact: true,
		},
		link:        header.Linkname,
		isDir:       header.Typeflag == tar.TypeDir,
		afterDigest: records[afterRecord],
		created:     records[createdRecord] == "true",
		removes:     records[removesRecord] == "true",
	}
	if staged := filepath.Base(records[stagedRecord]); isStaged(staged) {
		e.staged = path.Join(path.Dir(name), staged)
	}
	return e, nil
}

// openJournal saves the receipt, and then renames the staged journal into place.
func (w *write) openJournal() error {
	proof, err := w.newReceipt()
	if err != nil {
		return err
	}
	_ = w.dir.saveReceipt(proof) // A user with no cache directory can still write.
	if err := rename(w.root, w.stagedJournal, journalName); err != nil {
		return err
	}
	syncDirs(w.root, []string{journalName})
	return nil
}

// closeJournal syncs the directories of these files, and then removes the journal and its receipt.
func (d Dir) closeJournal(root *os.Root, files []string) error {
	syncDirs(root, files)
	if err := remove(root, journalName); err != nil {
		return err
	}
	syncDirs(root, []string{journalName})
	d.removeReceipt()
	return nil
}
