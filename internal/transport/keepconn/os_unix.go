//go:build unix

package keepconn

import (
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

func isPrivate(dir fs.FileInfo) bool {
	stat, ok := dir.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid() && dir.Mode().Perm()&0o077 == 0
}

// detach gives a process a session of its own, and none of the descriptors that this
// one has inherited: a shell's 3>&1 would keep the reader of our stdout waiting.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.ExtraFiles = make([]*os.File, 200) // each nil is closed
	cmd.Dir = "/"
}
