package keepconn

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"time"

	"github.com/gofrs/flock"
)

// maxBaseLength is the longest usable baseDir. On macOS, a socket's whole path may have only 103 bytes.
const maxBaseLength = 56

// baseDir returns the directory in which directories for sockets are created.
func baseDir() string {
	for _, dir := range []string{os.Getenv("XDG_RUNTIME_DIR"), os.TempDir()} {
		info, err := os.Stat(dir)
		if err == nil && info.IsDir() && filepath.IsAbs(dir) && (len(dir) <= maxBaseLength || runtime.GOOS == "windows") {
			return dir
		}
	}
	return "/tmp"
}

// userDir returns the directory with the sockets of this user's background processes.
func userDir() string { return filepath.Join(baseDir(), "fnrunner-"+strconv.Itoa(max(os.Getuid(), 0))) }

func socketOf(key string) string { return filepath.Join(userDir(), key+".sock") }

// checkPrivate returns an error unless only this user can use dir. Otherwise another
// user could put a socket there, and receive the credentials.
func checkPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || !isPrivate(info) {
		return fmt.Errorf("%s must be a directory that only you can use; remove it, or set XDG_RUNTIME_DIR to another", dir)
	}
	return nil
}

// MakeUserDir returns a directory on this machine that only this user can use.
func MakeUserDir() (string, error) {
	dir := userDir()
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return dir, checkPrivate(dir)
}

// A socketFile is a listening socket. A new server may replace the file at its path.
type socketFile struct {
	*net.UnixListener
	path string
	info fs.FileInfo
}

func listen(path string) (*socketFile, error) {
	if err := checkPrivate(filepath.Dir(path)); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	info, err := os.Lstat(path)
	if err := errors.Join(err, os.Chmod(path, 0o600)); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return &socketFile{UnixListener: listener, path: path, info: info}, nil
}

func (s *socketFile) isOurs() bool {
	info, err := os.Lstat(s.path)
	return err == nil && os.SameFile(info, s.info)
}

func (s *socketFile) remove() {
	if s.isOurs() {
		removeSocket(s.path)
	}
}

// These suffixes name the files beside a socket.
const (
	logSuffix  = ".log"
	lockSuffix = ".lock"
	// pidSuffix is for the server's pid, by which it can be killed if it does not answer.
	pidSuffix = ".pid"
)

func removeSocket(path string) {
	for _, suffix := range []string{"", lockSuffix, pidSuffix, logSuffix} {
		_ = os.Remove(path + suffix)
	}
}

func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// lock takes the lock that a command holds while it starts the server or gets credentials.
func lock(ctx context.Context, socket string) (unlock func(), err error) {
	file := flock.New(socket + lockSuffix)
	if _, err := file.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return nil, fmt.Errorf("cannot lock %s: %w", file.Path(), err)
	}
	return func() { _ = file.Unlock() }, nil
}
