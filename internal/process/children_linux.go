package process

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// children holds the processes that os/exec waits for. The reaper leaves them
// alone, or it would steal their exit codes.
var children struct {
	// starting is read-locked from a fork until its pid is stored. The reaper write-locks it.
	starting sync.RWMutex
	pids     sync.Map
	isInit   bool
}

// BecomeInit makes this program adopt and reap its functions' orphans. It also forbids ptrace, with which
// a function of the same uid could use this program's network. All children must then be started through this package.
func BecomeInit() error {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil && os.Getpid() != 1 {
		return fmt.Errorf("adopting orphans: %w", err)
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("forbidding ptrace: %w", err)
	}
	children.isInit = true
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		for range ended {
			time.Sleep(50 * time.Millisecond) // Wait, so that one sweep covers a burst of calls.
			sweep(false)
		}
	}()
	return nil
}

func startChild(cmd *exec.Cmd, noNetwork bool) error {
	children.starting.RLock()
	defer children.starting.RUnlock()
	start := cmd.Start
	if noNetwork {
		start = func() error { return startWithoutNetwork(cmd) }
	}
	if err := start(); err != nil {
		return err
	}
	children.pids.Store(cmd.Process.Pid, nil)
	return nil
}

func forgetChild(pid int, killOrphans bool) {
	children.pids.Delete(pid)
	// Repeat the sweep, because killing an orphan makes orphans of its children.
	for round := 0; killOrphans && children.isInit && round < 1000 && sweep(true); round++ {
		time.Sleep(time.Millisecond)
	}
}

// sweep reaps the orphans that have ended, or kills all of them if kill is set. It reports whether it found any.
func sweep(kill bool) (found bool) {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		return false // There are no children.
	}
	if info.Signo == 0 && !kill {
		return false // No child has ended.
	}
	children.starting.Lock()
	defer children.starting.Unlock()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if _, ours := children.pids.Load(pid); err != nil || ours || StatOf(pid).Parent != os.Getpid() {
			continue
		}
		found = true
		if kill {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		_, _ = unix.Wait4(pid, nil, unix.WNOHANG, nil)
	}
	return found
}
