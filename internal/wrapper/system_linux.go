package wrapper

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// StopSignals returns the signals on which the wrapper drains. An image's STOPSIGNAL
// can name any, so these are all but the ones that a process gets in its daily work.
func StopSignals() []os.Signal {
	const firstRealTime, lastRealTime = 34, 64
	daily := []syscall.Signal{unix.SIGCHLD, unix.SIGURG, unix.SIGPIPE, unix.SIGPROF}
	var signals []os.Signal
	for signal := syscall.Signal(1); signal <= lastRealTime; signal++ {
		isLibcs := signal > unix.SIGSYS && signal < firstRealTime
		if !isLibcs && !slices.Contains(daily, signal) {
			signals = append(signals, signal)
		}
	}
	return signals
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{inode: stat.Ino, size: stat.Size, changed: time.Unix(stat.Ctim.Unix()), uid: int(stat.Uid), gid: int(stat.Gid)}
}

func canWrite(path string) bool { return unix.Access(path, unix.W_OK) == nil }

// listXattrs returns none on a file system that has none. Linux bounds a file's list at 64 KiB.
func listXattrs(path string) []string {
	size, err := unix.Llistxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	list := make([]byte, size)
	size, _ = unix.Llistxattr(path, list)
	return strings.FieldsFunc(string(list[:max(size, 0)]), func(c rune) bool { return c == 0 })
}

func removeXattrsBut(path string, kept []string) error {
	for _, name := range listXattrs(path) {
		if slices.Contains(kept, name) || strings.HasPrefix(name, "security.") {
			continue
		}
		if err := unix.Lremovexattr(path, name); err != nil {
			return fmt.Errorf("the attribute %q of %s: %w", name, path, err)
		}
	}
	return nil
}

// systemVKinds has each kind's table in /proc, the column of the creator's uid there, and the call that removes an object.
var systemVKinds = []struct {
	table     string
	creatorAt int
	control   uintptr
}{
	{table: "shm", creatorAt: 9, control: unix.SYS_SHMCTL},
	{table: "msg", creatorAt: 9, control: unix.SYS_MSGCTL},
	{table: "sem", creatorAt: 6, control: unix.SYS_SEMCTL},
}

// removeSystemVObjects removes those that this user has made.
func removeSystemVObjects() error {
	self := strconv.Itoa(os.Geteuid())
	for _, kind := range systemVKinds {
		table, err := os.ReadFile("/proc/sysvipc/" + kind.table)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for line := range strings.Lines(string(table)) {
			fields := strings.Fields(line)
			if len(fields) <= kind.creatorAt || fields[kind.creatorAt] != self {
				continue
			}
			id, _ := strconv.Atoi(fields[1]) // the kernel wrote it
			// IPC_RMID is 0, so it does not matter that semctl takes it as its third argument.
			_, _, errno := unix.Syscall6(kind.control, uintptr(id), unix.IPC_RMID, unix.IPC_RMID, 0, 0, 0)
			if errno != 0 && errno != unix.EINVAL {
				return fmt.Errorf("the System V object %s %d: %w", kind.table, id, errno)
			}
		}
	}
	return nil
}
