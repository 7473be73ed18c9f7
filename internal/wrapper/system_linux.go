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

// StopSignals returns the signals on which the wrapper drains. An image's STOPSIGNAL can name
// any signal, so these are all except for those that a process gets in normal operation.
func StopSignals() []os.Signal {
	const firstRealTime, lastRealTime = 34, 64
	routine := []syscall.Signal{unix.SIGCHLD, unix.SIGURG, unix.SIGPIPE, unix.SIGPROF}
	var signals []os.Signal
	for signal := syscall.Signal(1); signal <= lastRealTime; signal++ {
		isReserved := signal > unix.SIGSYS && signal < firstRealTime
		if !isReserved && !slices.Contains(routine, signal) {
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

func canEnter(dir string) bool { return unix.Access(dir, unix.X_OK) == nil }

// readXattrs returns a file's extended attributes, except for the security labels that the kernel manages.
// An attribute that cannot be read has an empty value.
func readXattrs(path string) map[string]string {
	size, err := unix.Llistxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	buffer := make([]byte, 64<<10) // This is Linux's limit for the list, and for each value.
	size, _ = unix.Llistxattr(path, buffer)
	xattrs := map[string]string{}
	for name := range strings.SplitSeq(string(buffer[:max(size, 0)]), "\x00") {
		if name != "" && !strings.HasPrefix(name, "security.") {
			size, _ = unix.Lgetxattr(path, name, buffer)
			xattrs[name] = string(buffer[:max(size, 0)])
		}
	}
	return xattrs
}

// restoreXattrs gives a file exactly the wanted extended attributes.
func restoreXattrs(path string, wanted map[string]string) error {
	current := readXattrs(path)
	for name := range current {
		if _, isWanted := wanted[name]; isWanted {
			continue
		}
		if err := unix.Lremovexattr(path, name); err != nil {
			return fmt.Errorf("removing the attribute %q of %s: %w", name, path, err)
		}
	}
	for name, value := range wanted {
		if old, exists := current[name]; exists && old == value {
			continue
		}
		if err := unix.Lsetxattr(path, name, []byte(value), 0); err != nil {
			return fmt.Errorf("restoring the attribute %q of %s: %w", name, path, err)
		}
	}
	return nil
}

// systemVKinds lists, for each kind of System V IPC object, its table in /proc/sysvipc,
// the table's column with the creator's uid, and the system call that removes an object.
var systemVKinds = []struct {
	table     string
	creatorAt int
	control   uintptr
}{
	{table: "shm", creatorAt: 9, control: unix.SYS_SHMCTL},
	{table: "msg", creatorAt: 9, control: unix.SYS_MSGCTL},
	{table: "sem", creatorAt: 6, control: unix.SYS_SEMCTL},
}

// removeSystemVObjects removes the shared memory, message queues and semaphores that this user has created.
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
			id, _ := strconv.Atoi(fields[1]) // The kernel always writes a number here.
			// IPC_RMID is 0, so it does not matter that semctl takes it as its third argument.
			_, _, errno := unix.Syscall6(kind.control, uintptr(id), unix.IPC_RMID, unix.IPC_RMID, 0, 0, 0)
			if errno != 0 && errno != unix.EINVAL {
				return fmt.Errorf("removing the System V object %s %d: %w", kind.table, id, errno)
			}
		}
	}
	return nil
}

// childrenCPUTime returns the CPU time of all processes that the wrapper has reaped, including the functions' orphans.
func childrenCPUTime() time.Duration {
	var usage unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_CHILDREN, &usage) // It fails only for invalid arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
