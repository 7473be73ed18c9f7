package keepconn

import (
	"io/fs"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/windows"
)

// isPrivate is always true on Windows, where the temporary directory is inside the user's profile.
func isPrivate(fs.FileInfo) bool { return true }

func detach(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.DETACHED_PROCESS | windows.CREATE_NEW_PROCESS_GROUP}
	cmd.Dir = os.TempDir()
}
