package shim

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// A Command is the user's own program. Unlike a function, it keeps the terminal.
type Command struct {
	Argv []string
	// Settings are added to its environment.
	Settings       map[string]string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run runs a command with the stand-ins first on PATH, and returns its exit status.
func Run(ctx context.Context, command Command) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "fnrunner-shim-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	for _, name := range runtimes {
		// Windows allows links only to some users.
		if target := filepath.Join(dir, programName(name)); os.Symlink(self, target) != nil {
			if err := copyProgram(self, target); err != nil {
				return 0, err
			}
		}
	}
	// In this process too, since the command itself may be docker.
	if err := os.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH")); err != nil {
		return 0, err
	}
	cmd := exec.CommandContext(ctx, command.Argv[0], command.Argv[1:]...)
	cmd.Stdin = command.Stdin
	cmd.Stdout = command.Stdout
	cmd.Stderr = command.Stderr
	cmd.Env = os.Environ()
	for key, value := range command.Settings {
		cmd.Env = append(cmd.Env, key+"="+value)
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return process.ExitCode(exit.ProcessState), nil
	}
	return 0, err
}
