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

// detach gives a process its own session, and closes the file descriptors that it would inherit.
// Otherwise a shell's 3>&1 would keep the reader of the command's stdout waiting.
func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.ExtraFiles = make([]*os.File, 200) // A nil entry closes that descriptor in the child.
	cmd.Dir = "/"
}
