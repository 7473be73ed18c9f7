package atomicwrite

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// None of these names has the extension of a resource file, so a leftover is never read as part of a package.
const (
	namePrefix   = ".fnrunner-"
	journalName  = namePrefix + "journal"
	stagedSuffix = ".staged"
	// backupSuffix ends the name of a copy that an undo saves of a file that it cannot restore.
	backupSuffix = ".fnrunner-orig"
)

// maxFileSize limits each file that this package reads, and the total of the files in a journal.
// It is twice the limit on a package's size.
const maxFileSize = 512 << 20

func stagedName(dir string) string { return path.Join(dir, namePrefix+rand.Text()[:12]+stagedSuffix) }

// IsLeftover reports whether a file or directory with this name belongs to a write that is running or was interrupted.
func IsLeftover(name string) bool {
	return name == journalName || isStaged(name) || isUnjournaled(name)
}

func isStaged(name string) bool {
	return strings.HasPrefix(name, namePrefix) && strings.HasSuffix(name, stagedSuffix)
}

// isUnjournaled reports whether the name is that of a temporary file from a release that kept no journal.
// Such a file may be a resource's only copy.
func isUnjournaled(name string) bool {
	return strings.HasPrefix(name, namePrefix) && strings.HasSuffix(name, ".tmp")
}

type owner struct{ uid, gid int }

// noOwner makes chown change nothing.
var noOwner = owner{uid: -1, gid: -1}

type attributes struct {
	mode  fs.FileMode
	owner owner
	// exact is set if the attributes are copied from a file that is being replaced. The umask then does not apply.
	exact bool
}

// createFile creates a new file, lets fill write its content, and syncs it to the disk.
func createFile(root *os.Root, name string, attrs attributes, fill func(io.Writer) error) error {
	testHookBeforeMutation()
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, attrs.mode.Perm())
	if err != nil {
		return err
	}
	defer file.Close()
	if err := fill(file); err != nil {
		return err
	}
	if attrs.exact {
		// Keep the owner when root renders a user's files, as in a CI container. For anyone else, Chown may fail.
		_ = file.Chown(attrs.owner.uid, attrs.owner.gid)
		if err := setMode(file, attrs.mode); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return file.Close()
}

type modeSetter interface {
	Stat() (fs.FileInfo, error)
	Chmod(fs.FileMode) error
}

// setMode calls Chmod only if the mode differs. Some WSL and SMB mounts give all files one mode, and refuse any chmod.
func setMode(file modeSetter, mode fs.FileMode) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Mode() == mode {
		return nil
	}
	return file.Chmod(mode)
}

// syncDirs syncs the directories of these files, so that their renames and removals survive a power cut.
// It ignores errors, because Windows and some file systems cannot sync a directory.
func syncDirs(root *os.Root, files []string) {
	dirs := map[string]bool{}
	for _, name := range files {
		dirs[path.Dir(name)] = true
	}
	var syncs errgroup.Group
	syncs.SetLimit(parallelFiles)
	for dir := range dirs {
		syncs.Go(func() error {
			file, err := root.Open(dir)
			if err != nil {
				return err
			}
			defer file.Close()
			return file.Sync()
		})
	}
	_ = syncs.Wait()
}

// removeEmptyDirs removes each of the directories that is empty. The list has the outermost first.
func removeEmptyDirs(root *os.Root, dirs []string) {
	for _, dir := range slices.Backward(dirs) {
		if info, err := root.Lstat(dir); err == nil && info.IsDir() {
			_ = remove(root, dir)
		}
	}
}

func exists(root *os.Root, name string) bool {
	_, err := root.Lstat(name)
	return err == nil
}

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// withoutPath strips the path from an error, because it would name a temporary file that the user does not know.
func withoutPath(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return e.Err
	}
	return err
}

func withContent(content []byte) func(io.Writer) error {
	return func(out io.Writer) error {
		_, err := out.Write(content)
		return err
	}
}

// maxBusyPause ends the retries of a busy file after about two seconds in all.
const maxBusyPause = time.Second + 100*time.Millisecond

// retryWhile repeats a file operation, with growing pauses, for as long as its error is transient.
func retryWhile(isTransient func(error) bool, operation func() error) error {
	err := operation()
	for pause := time.Millisecond; err != nil && isTransient(err) && pause < maxBusyPause; pause *= 2 {
		time.Sleep(pause)
		err = operation()
	}
	return err
}

// testHookBeforeMutation lets tests see each state in which a killed process could leave a directory.
var testHookBeforeMutation = func() {}

// mutate runs an operation that changes a directory, and retries it while Windows reports a file as busy.
func mutate(operation func() error) error {
	testHookBeforeMutation()
	return retryWhile(isBusy, operation)
}

// Rename is like os.Rename, but it retries while Windows reports the file as busy.
func Rename(from, to string) error {
	return mutate(func() error { return os.Rename(from, to) })
}

func rename(root *os.Root, from, to string) error {
	return mutate(func() error { return root.Rename(from, to) })
}

func remove(root *os.Root, name string) error {
	return mutate(func() error { return root.Remove(name) })
}
