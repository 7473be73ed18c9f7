package wrapper

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// maxSnapshot bounds the file content that snapshots hold in memory. If a call changes a file that did not fit, the pod retires.
	maxSnapshot = 64 << 20
	// clockTick is longer than the resolution of file timestamps. Two changes within one tick may get the same ctime.
	clockTick = 20 * time.Millisecond
)

// A snapshot is a file, or a directory with everything in it, as the wrapper found it.
type snapshot struct {
	path     string
	mode     fs.FileMode
	modified time.Time
	stamp    stamp
	// stampedAt is when the file was seen to have that stamp.
	stampedAt time.Time
	xattrs    map[string]string
	// content is a file's bytes or a link's target. It is nil if the file cannot be restored.
	content []byte
	// entries is nil for a directory that the wrapper cannot look into. An entry is nil
	// if it is another mount, or if the function cannot change it.
	entries map[string]*snapshot
	// isUnlistable is set for a directory that can be entered but not listed. A change in it would go unnoticed.
	isUnlistable bool
}

// A stamp is the part of a file's status that differs after any change to the file.
type stamp struct {
	inode    uint64
	size     int64
	changed  time.Time
	uid, gid int
}

// A snapshotter takes snapshots. A snapshot never descends into another mount.
type snapshotter struct {
	mounts mountTable
	// room is how much more content may be held.
	room int64
}

// take returns a snapshot of path, or nil if the function can change nothing at or below it.
// isReplaceable means that the function can delete or rename the file, so it always needs a snapshot.
func (p *snapshotter) take(path string, isReplaceable bool) (*snapshot, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return nil, err
	}
	s := &snapshot{path: path, mode: info.Mode(), modified: info.ModTime(), stamp: stampOf(info), stampedAt: time.Now()}
	isChangeable := (info.IsDir() || info.Mode().IsRegular()) && (s.stamp.uid == os.Geteuid() || canWrite(path))
	if info.IsDir() {
		hasChangeable, err := p.takeEntries(s, isChangeable || isReplaceable)
		if err != nil {
			return nil, err
		}
		isChangeable = isChangeable || hasChangeable
	}
	if !isChangeable && !isReplaceable {
		return nil, nil
	}
	s.xattrs = readXattrs(path)
	if info.Mode().IsRegular() && info.Size() <= p.room {
		p.room -= info.Size()
		s.content, _ = os.ReadFile(path) // An unreadable file keeps a nil content.
	}
	if target, err := os.Readlink(path); err == nil {
		s.content = []byte(target)
	}
	return s, nil
}

// takeEntries fills in a directory's entries, and reports whether the function can change any of them.
func (p *snapshotter) takeEntries(dir *snapshot, areReplaceable bool) (hasChangeable bool, err error) {
	if !canEnter(dir.path) {
		return false, nil
	}
	entries, err := os.ReadDir(dir.path)
	if errors.Is(err, fs.ErrPermission) {
		dir.isUnlistable = true
		return true, nil
	}
	if err != nil {
		return false, err
	}
	dir.entries = map[string]*snapshot{}
	for _, entry := range entries {
		path := filepath.Join(dir.path, entry.Name())
		dir.entries[entry.Name()] = nil
		if p.mounts.has(path) {
			continue
		}
		child, err := p.take(path, areReplaceable)
		if err != nil {
			return false, err
		}
		dir.entries[entry.Name()] = child
		hasChangeable = hasChangeable || child != nil
	}
	return hasChangeable, nil
}

// restore undoes what has been done to the file since the snapshot was taken.
func (s *snapshot) restore() error {
	if s.isUnlistable {
		return fmt.Errorf("the function can enter %s, but the wrapper cannot list it to find changes", s.path)
	}
	info, err := os.Lstat(s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Recreate a file that was replaced. Writing to it could follow a symbolic link, or change another hard link.
	if err != nil || info.Mode().Type() != s.mode.Type() || stampOf(info).inode != s.stamp.inode {
		return s.recreate()
	}
	hasChanged := stampOf(info) != s.stamp
	mayHaveChanged := hasChanged || s.stampedAt.Sub(s.stamp.changed) < clockTick
	switch {
	case s.mode.IsDir() && s.entries == nil && hasChanged:
		err = s.cannotRestore()
	case s.mode.IsDir():
		if info.Mode() != s.mode {
			_ = os.Chmod(s.path, s.mode|0o700) // If this fails, restoring the entries reports it.
		}
		err = s.restoreEntries(mayHaveChanged)
	case s.content == nil && hasChanged && s.mode.IsRegular():
		err = s.cannotRestore()
	case s.content != nil && mayHaveChanged && s.mode.IsRegular():
		err = s.restoreContent(info)
	case s.content != nil && mayHaveChanged: // A new symbolic link may have reused the old one's inode.
		if target, _ := os.Readlink(s.path); target != string(s.content) {
			return s.recreate()
		}
	}
	if err != nil || !mayHaveChanged {
		return err
	}
	return s.restoreAttributes()
}

func (s *snapshot) cannotRestore() error {
	return fmt.Errorf("%s was changed, and cannot be restored: it is too large, unreadable or a special file", s.path)
}

func (s *snapshot) recreate() error {
	if err := removeAll(s.path); err != nil {
		return err
	}
	var err error
	switch {
	case s.entries != nil:
		err = errors.Join(os.Mkdir(s.path, 0o700), s.restoreEntries(false))
	case s.content == nil:
		err = s.cannotRestore()
	case s.mode.IsRegular():
		err = os.WriteFile(s.path, s.content, 0o600)
	default:
		err = os.Symlink(string(s.content), s.path)
	}
	if err != nil {
		return err
	}
	return s.restoreAttributes()
}

func (s *snapshot) restoreEntries(mayHaveNew bool) error {
	if mayHaveNew && s.entries != nil {
		if err := s.removeNewEntries(); err != nil {
			return err
		}
	}
	for _, child := range s.entries {
		if child == nil {
			continue
		}
		if err := child.restore(); err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshot) removeNewEntries() error {
	entries, err := os.ReadDir(s.path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, isKnown := s.entries[entry.Name()]; isKnown || belongsToSidecar(entry) {
			continue
		}
		if err := removeAll(filepath.Join(s.path, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// belongsToSidecar reports whether a file belongs to another user, and the function cannot have written to it.
func belongsToSidecar(entry fs.DirEntry) bool {
	info, err := entry.Info()
	if err != nil || os.Geteuid() == 0 {
		return false
	}
	return stampOf(info).uid != os.Geteuid() && info.Mode().Perm()&0o022 == 0
}

// restoreContent rewrites a file in place, because it may be a mount point.
func (s *snapshot) restoreContent(info fs.FileInfo) error {
	if info.Size() == int64(len(s.content)) {
		if now, err := os.ReadFile(s.path); err == nil && bytes.Equal(now, s.content) {
			return nil
		}
	}
	_ = os.Chmod(s.path, s.mode|0o600) // This fails for another user's file, which needs no chmod.
	return os.WriteFile(s.path, s.content, 0o600)
}

func (s *snapshot) restoreAttributes() error {
	info, err := os.Lstat(s.path)
	if err != nil {
		return err
	}
	if now := stampOf(info); now.uid != s.stamp.uid || now.gid != s.stamp.gid {
		err = os.Lchown(s.path, s.stamp.uid, s.stamp.gid)
	}
	if s.mode.IsDir() || s.mode.IsRegular() {
		err = errors.Join(err, restoreXattrs(s.path, s.xattrs))
		if info.Mode() != s.mode {
			err = errors.Join(err, os.Chmod(s.path, s.mode))
		}
		if !info.ModTime().Equal(s.modified) {
			_ = os.Chtimes(s.path, time.Time{}, s.modified) // Only the file's owner can set its time.
		}
	}
	if err != nil {
		return err
	}
	s.stampedAt = time.Now()
	if info, err = os.Lstat(s.path); err != nil {
		return err
	}
	s.stamp = stampOf(info)
	return nil
}

// removeAll is like os.RemoveAll, but also removes directories that a function has made read-only.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // If this fails, RemoveAll reports it.
		}
		return nil
	})
	return os.RemoveAll(path)
}
