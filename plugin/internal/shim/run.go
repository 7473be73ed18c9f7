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

// A Command is a program that the user asked to run. Unlike a function, it stays attached to the terminal.
type Command struct {
	Argv []string
	// Settings are added to the command's environment.
	Settings       map[string]string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Run runs a command with the shims first on PATH, and returns its exit status.
func Run(ctx context.Context, command Command, withHelm bool) (int, error) {
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "fnrunner-shim-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if withHelm {
		if err := markHelm(dir); err != nil {
			return 0, err
		}
		blockHelm(command.Settings, self)
	}
	for _, name := range shimNames(withHelm) {
		target := filepath.Join(dir, programName(name))
		if os.Symlink(self, target) == nil {
			continue
		}
		// Windows lets only some users create links. A copy needs the wrapper archives beside it.
		if err := errors.Join(installProgram(self, target), copyWrappers(dir)); err != nil {
			return 0, err
		}
	}
	// Set this process's own PATH, because the command itself may be docker, and is looked up there.
	if err := os.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH")); err != nil {
		return 0, err
	}
	return command.Wait(ctx)
}

// Wait runs the command, and returns its exit status.
func (c Command) Wait(ctx context.Context) (int, error) {
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Stdin = c.Stdin
	cmd.Stdout = c.Stdout
	cmd.Stderr = c.Stderr
	cmd.Env = os.Environ()
	for key, value := range c.Settings {
		cmd.Env = append(cmd.Env, key+"="+value)
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return process.ExitCode(exit.ProcessState), nil
	}
	return 0, err
}
