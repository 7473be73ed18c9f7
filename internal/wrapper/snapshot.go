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
	// maxSnapshot bounds the content that is held in memory. A pod whose function changes a file beyond that retires.
	maxSnapshot = 64 << 20
	// clockTick is more than the step of a file's timestamps. A write within that time may leave them as they were.
	clockTick = 20 * time.Millisecond
)

// A snapshot is a file, or a directory with all below it, as the wrapper found it.
type snapshot struct {
	path     string
	mode     fs.FileMode
	modified time.Time
	stamp    stamp
	// stampedAt is when the file was seen to have that stamp.
	stampedAt time.Time
	xattrs    []string
	// content is a file's bytes or a link's target. It is nil if it cannot be put back.
	content []byte
	// entries has nil for one that is another mount, or that the function cannot look into.
	entries map[string]*snapshot
}

// A stamp changes with any change to a file.
type stamp struct {
	inode    uint64
	size     int64
	changed  time.Time
	uid, gid int
}

// A photographer takes snapshots that stay on one mount.
type photographer struct {
	mounts mountTable
	// room is how much more content may be held.
	room int64
}

// take returns nil if the function can change nothing at or below the path. Where the
// function can replace the file as a whole, isReplaceable is set, and there is always a snapshot.
func (p *photographer) take(path string, isReplaceable bool) (*snapshot, error) {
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
	s.xattrs = listXattrs(path)
	if info.Mode().IsRegular() && info.Size() <= p.room {
		p.room -= info.Size()
		s.content, _ = os.ReadFile(path) // a file that cannot be read cannot be put back
	}
	if target, err := os.Readlink(path); err == nil {
		s.content = []byte(target)
	}
	return s, nil
}

func (p *photographer) takeEntries(dir *snapshot, areReplaceable bool) (hasAny bool, err error) {
	entries, err := os.ReadDir(dir.path)
	if errors.Is(err, fs.ErrPermission) && !canWrite(dir.path) {
		return false, nil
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
		if err != nil && !errors.Is(err, fs.ErrPermission) {
			return false, err
		}
		dir.entries[entry.Name()] = child
		hasAny = hasAny || child != nil
	}
	return hasAny, nil
}

// restore undoes what has been done to the file since the snapshot was taken.
func (s *snapshot) restore() error {
	info, err := os.Lstat(s.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A write to a file that is no longer the same could follow a link, or reach another name of it.
	if err != nil || info.Mode().Type() != s.mode.Type() || stampOf(info).inode != s.stamp.inode {
		return s.recreate()
	}
	hasChanged := stampOf(info) != s.stamp
	mayHaveChanged := hasChanged || s.stampedAt.Sub(s.stamp.changed) < clockTick
	switch {
	case s.mode.IsDir():
		if info.Mode() != s.mode {
			_ = os.Chmod(s.path, s.mode|0o700) // its entries fail if this does
		}
		err = s.restoreEntries(mayHaveChanged)
	case s.content == nil && hasChanged && s.mode.IsRegular():
		err = s.cannotRestore()
	case s.content != nil && mayHaveChanged && s.mode.IsRegular():
		err = s.restoreContent(info)
	case s.content != nil && mayHaveChanged: // a new link may have got the old one's inode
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
	return fmt.Errorf("%s was changed, and is too large, unreadable or too special to be put back", s.path)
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
		if _, isKnown := s.entries[entry.Name()]; isKnown || isAnotherUsers(entry) {
			continue
		}
		if err := removeAll(filepath.Join(s.path, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// isAnotherUsers holds for a file that a sidecar has made, and that the function cannot have written.
func isAnotherUsers(entry fs.DirEntry) bool {
	info, err := entry.Info()
	if err != nil || os.Geteuid() == 0 {
		return false
	}
	return stampOf(info).uid != os.Geteuid() && info.Mode().Perm()&0o022 == 0
}

// restoreContent writes in place, since the file may be a mount point.
func (s *snapshot) restoreContent(info fs.FileInfo) error {
	if info.Size() == int64(len(s.content)) {
		if now, err := os.ReadFile(s.path); err == nil && bytes.Equal(now, s.content) {
			return nil
		}
	}
	_ = os.Chmod(s.path, s.mode|0o600) // only its owner can, or has to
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
		err = errors.Join(err, removeXattrsBut(s.path, s.xattrs))
		if info.Mode() != s.mode {
			err = errors.Join(err, os.Chmod(s.path, s.mode))
		}
		if !info.ModTime().Equal(s.modified) {
			_ = os.Chtimes(s.path, time.Time{}, s.modified) // only its owner can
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

// removeAll is os.RemoveAll, also for directories that a function has made read-only.
func removeAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	_ = filepath.WalkDir(path, func(name string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700) // the removal reports what stays
		}
		return nil
	})
	return os.RemoveAll(path)
}
