// Package cli holds what the plugin's commands share.
//
// A command gets an [Env], which has its streams, a [Console] for progress and warnings, and a [Connection] to the cluster.
// It implements [Options]: Complete and Validate check the flags without touching anything, and Run does the work.
//
// A setting is a flag that can also be given in a FNRUNNER_* variable; see [AddSettings].
// Lower packages name no flags in their errors, so [Explain] adds the remedy in the plugin's terms.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/payload"
)

// An Env is what a command runs in. Data goes to Out, and everything else to ErrOut, which is the Console.
type Env struct {
	genericiooptions.IOStreams
	Console *Console
	// Connection touches the kubeconfig and the cluster only when asked, since many commands need neither.
	*Connection
	// Wrappers returns an archive of the wrapper for each architecture, which it may have to build first.
	Wrappers func() (map[string][]byte, error)
	// Inherited holds the program's unwrapped streams, which a child process inherits.
	Inherited genericiooptions.IOStreams
}

// ErrPipeClosed is the cause with which a command's context ends when nobody reads its output any more, as after `| head`.
var ErrPipeClosed = errors.New("the output's reader has gone")

// NewEnv returns an Env, which must be closed, and the context for its command.
func NewEnv(ctx context.Context, streams genericiooptions.IOStreams) (*Env, context.Context) {
	ctx, cancel := context.WithCancelCause(ctx)
	console := newConsole(pipeWriter{Writer: streams.ErrOut, cancel: cancel})
	ctx = klog.NewContext(ctx, console.Logger())
	connection := &Connection{Flags: genericclioptions.NewConfigFlags(true), console: console}
	connection.Connect = sync.OnceValues(func() (*Cluster, error) { return connection.connect(ctx) })
	env := &Env{Console: console, Connection: connection, Inherited: streams}
	env.Wrappers = sync.OnceValues(func() (map[string][]byte, error) { return payload.Source{Progress: console}.Wrappers(ctx) })
	env.In = streams.In
	env.Out = pipeWriter{Writer: streams.Out, cancel: cancel}
	env.ErrOut = console
	return env, ctx
}

// A pipeWriter cancels the command's context when a write finds the pipe closed. Unlike SIGPIPE, that lets it clean up.
type pipeWriter struct {
	io.Writer
	cancel context.CancelCauseFunc
}

func (w pipeWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	if errors.Is(err, syscall.EPIPE) {
		w.cancel(ErrPipeClosed)
	}
	return n, err
}

// Options are a command's flags and arguments, and what it does with them.
type Options interface {
	// Complete stores the arguments, and derives values from the flags.
	Complete(cmd *cobra.Command, args []string) error
	// Validate reports invalid flags and combinations. Like Complete, it changes nothing and needs no cluster.
	Validate() error
	Run(ctx context.Context, env *Env) error
}

// RunE returns a cobra RunE function that completes, validates and runs the options. It reports all bad flags together.
func (e *Env) RunE(options Options) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		completeErr := options.Complete(cmd, args)
		if err := errors.Join(completeErr, options.Validate()); err != nil {
			return err
		}
		return options.Run(cmd.Context(), e)
	}
}

// An ExitStatus is an error that ends the program with that status, and prints no message.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Interruptibly calls read, which reads stdin, and returns early if ctx ends. A signal alone does not interrupt that read.
func Interruptibly[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		if err != nil {
			return none, fmt.Errorf("standard input: %w", err)
		}
		return value, nil
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// ReadResources reads the resources on stdin.
func (e *Env) ReadResources(ctx context.Context) ([]*krm.Resource, error) {
	return Interruptibly(ctx, func() ([]*krm.Resource, error) { return krm.ReadStream(e.In) })
}

// ReadInput reads all of stdin.
func (e *Env) ReadInput(ctx context.Context) ([]byte, error) {
	return Interruptibly(ctx, func() ([]byte, error) { return krm.ReadAll(e.In) })
}
