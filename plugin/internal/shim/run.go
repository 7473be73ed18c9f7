package shim

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// A Command is a program that the user asked to run. Unlike a function, it stays attached to the terminal.
type Command struct {
	Argv []string
	// Settings are added to the command's environment.
	Settings map[string]string
	genericiooptions.IOStreams
}

// Run runs a command with the shims first on PATH, as Wait does.
func Run(ctx context.Context, command Command, withHelm bool) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "fnrunner-shim-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if withHelm {
		if err := markHelm(dir); err != nil {
			return err
		}
		blockHelm(command.Settings, self)
	}
	for _, name := range shimNames(withHelm) {
		if os.Symlink(self, filepath.Join(dir, programName(name))) == nil {
			continue
		}
		// Windows lets only some users create links.
		if err := installSelf(dir, name); err != nil {
			return err
		}
	}
	// Set this process's own PATH, because the command itself may be docker, and is looked up there.
	if err := os.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH")); err != nil {
		return err
	}
	return command.Wait(ctx)
}

// Wait runs the command. If that exits with another status than 0, the error is a cli.ExitStatus.
func (c Command) Wait(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.Stdin = c.In
	cmd.Stdout = c.Out
	cmd.Stderr = c.ErrOut
	cmd.Env = os.Environ()
	for key, value := range c.Settings {
		cmd.Env = append(cmd.Env, key+"="+value)
	}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return cli.ExitStatus(process.ExitCode(exit.ProcessState))
	}
	return err
}
