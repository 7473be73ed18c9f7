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
)

// maxBaseLength leaves room for our own names in a socket's path, which may have 103 bytes on macOS.
const maxBaseLength = 56

// baseDir is where directories for sockets are made.
func baseDir() string {
	for _, dir := range []string{os.Getenv("XDG_RUNTIME_DIR"), os.TempDir()} {
		info, err := os.Stat(dir)
		if err == nil && info.IsDir() && filepath.IsAbs(dir) && (len(dir) <= maxBaseLength || runtime.GOOS == "windows") {
			return dir
		}
	}
	return "/tmp"
}

// userDir holds the sockets of this user's background processes.
func userDir() string { return filepath.Join(baseDir(), "fnrunner-"+strconv.Itoa(max(os.Getuid(), 0))) }

func socketOf(key string) string { return filepath.Join(userDir(), key+".sock") }

// checkPrivate keeps a login from being given to, or taken from, a socket that another user could have made.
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

// A socketFile is a socket that is listened on. Another Server may take its path over.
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

func removeSocket(path string) {
	_ = os.Remove(path)
	_ = os.Remove(lockOf(path))
	_ = os.Remove(pidFileOf(path))
}

// pidFileOf holds the id of the process that listens, so that it can be ended even if it does not answer.
func pidFileOf(socket string) string { return socket + ".pid" }

// lockOf is held by the one command that starts the Server or logs in.
func lockOf(socket string) string { return socket + ".lock" }

func dialSocket(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
