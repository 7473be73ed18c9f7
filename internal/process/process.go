// Package process runs a function's binary.
//
// Each run gets its own process group, which is killed when the function exits, times out or is cancelled.
// Its stdout and stderr are bounded. On Linux, a seccomp filter can block its network, and a program that
// is PID 1 can have this package reap the orphans that functions leave.
//
// Command.Evaluate does a whole run. The wrapper calls Start and Finish separately, so that it can start a
// process before its input arrives.
package process

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

const (
	// drainTime is how long Finish waits for stdout and stderr to close after the process group was killed.
	drainTime = 5 * time.Second
	// After a function has run for slowAfter, its new stderr is forwarded every livePeriod.
	slowAfter  = time.Second
	livePeriod = 100 * time.Millisecond
)

var (
	// ErrTooMuchOutput means that a function wrote more to stdout than its limit.
	ErrTooMuchOutput = errors.New("the function's output is over the limit")
	// ErrNetworkNotBlocked means that a Command has NoNetwork set, and this machine cannot enforce that.
	ErrNetworkNotBlocked = errors.New("cannot cut the function off from the network")
)

// A Command describes how to start a function.
type Command struct {
	Argv []string
	// Env is the whole environment. If a key appears twice, the later value wins.
	Env []string
	// MaxStdout limits the output that Evaluate accepts. Zero means evaluator.MaxStream.
	MaxStdout int
	// NoNetwork keeps the function and its children from opening network sockets.
	NoNetwork bool
	// KillOrphans kills all of this program's orphans when the function exits, even those outside
	// its process group. Set it only if no other function runs at the same time.
	KillOrphans bool
}

// Evaluate runs the command once.
func (c Command) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	c.Env = slices.Concat(c.Env, call.Env)
	p, err := c.Start()
	if err != nil {
		return evaluator.Outcome{}, err
	}
	stdout := &Buffer{Limit: c.MaxStdout}
	out, err := p.Finish(ctx, call, bytes.NewReader(call.Stdin), stdout)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	out.Stdout = stdout.Bytes()
	return out, nil
}

// A Process is a function that has started and waits for its input.
type Process struct {
	cmd *exec.Cmd
	// These are this program's ends of the function's pipes.
	stdin, stdout, stderr *os.File
	// exited is closed when the function and its process group are gone.
	exited chan struct{}
}

// Start starts the command. The caller must then call Finish or Stop.
func (c Command) Start() (*Process, error) {
	stdinReader, stdin, stdinErr := os.Pipe()
	stdout, stdoutWriter, stdoutErr := os.Pipe()
	stderr, stderrWriter, stderrErr := os.Pipe()
	defer closeAll(stdinReader, stdoutWriter, stderrWriter)
	if err := errors.Join(stdinErr, stdoutErr, stderrErr); err != nil {
		closeAll(stdin, stdout, stderr)
		return nil, err
	}
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...) //nolint:noctx // Finish kills the whole group
	cmd.Env = c.Env
	cmd.SysProcAttr = ownGroup()
	cmd.Stdin = stdinReader
	cmd.Stdout = stdoutWriter
	cmd.Stderr = stderrWriter
	if err := startChild(cmd, c.NoNetwork); err != nil {
		closeAll(stdin, stdout, stderr)
		if errors.Is(err, ErrNetworkNotBlocked) {
			return nil, err
		}
		return nil, evaluator.Errorf(evaluator.Failed, "Failed to execute function: %w", explainStart(cmd.Path, err))
	}
	p := &Process{cmd: cmd, stdin: stdin, stdout: stdout, stderr: stderr, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // Finish reads the result from cmd.ProcessState.
		killGroup(cmd.Process)
		forgetChild(cmd.Process.Pid, c.KillOrphans)
		close(p.exited)
	}()
	return p, nil
}

// Finish feeds stdin to the process, copies its output to stdout, and waits until it ends. Of the call, it uses
// only the timeout and LiveStderr, and the Outcome has no Stdout. If a write to stdout fails, the run fails.
func (p *Process) Finish(ctx context.Context, call evaluator.Call, stdin io.Reader, stdout io.Writer) (evaluator.Outcome, error) {
	go func() {
		// Ignore write errors: a function may exit without reading, and its exit code decides.
		_, _ = io.Copy(p.stdin, stdin)
		_ = p.stdin.Close()
	}()
	var stderr clippedBuffer
	var stdoutErr error
	var readers sync.WaitGroup
	readers.Go(func() { _, _ = io.Copy(&stderr, p.stderr) })
	readers.Go(func() {
		if _, stdoutErr = io.Copy(stdout, p.stdout); stdoutErr != nil {
			_ = p.cmd.Process.Kill()
		}
	})
	failure := p.await(ctx, call, &stderr)
	p.kill()
	giveUp := time.AfterFunc(drainTime, p.closePipes)
	readers.Wait()
	isDrained := giveUp.Stop()
	p.closePipes()

	out := evaluator.Outcome{Stderr: stderr.bytes()}
	switch {
	case failure != nil:
	case stdoutErr != nil && !errors.Is(stdoutErr, os.ErrClosed):
		failure = &evaluator.Error{Kind: evaluator.Failed, Err: stdoutErr}
	case !isDrained:
		failure = evaluator.Errorf(evaluator.Failed, "the function exited but left a process that holds its output open")
	default:
		out.ExitCode = ExitCode(p.cmd.ProcessState)
		return out, nil
	}
	failure.Outcome = out
	return evaluator.Outcome{}, failure
}

// await waits until the function exits, and returns an error if it times out or is cancelled first.
func (p *Process) await(ctx context.Context, call evaluator.Call, stderr *clippedBuffer) *evaluator.Error {
	limit := time.NewTimer(call.Limit())
	defer limit.Stop()
	var forward <-chan time.Time
	if call.LiveStderr != nil {
		forward = time.After(slowAfter)
	}
	forwarded := 0
	for {
		select {
		case <-p.exited:
			return nil
		case <-limit.C:
			return evaluator.Errorf(evaluator.TimedOut, "function evaluation timed out after %s", call.Limit())
		case <-ctx.Done():
			return &evaluator.Error{Kind: evaluator.KindOf(ctx.Err()), Err: context.Cause(ctx)}
		case <-forward:
			if text := stderr.headFrom(forwarded); len(text) > 0 {
				_, _ = call.LiveStderr.Write(text)
				forwarded += len(text)
			}
			forward = time.After(livePeriod)
		}
	}
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Stop kills a process that will get no input, and waits until it is gone.
func (p *Process) Stop() {
	p.kill()
	p.closePipes()
}

func (p *Process) kill() {
	_ = p.cmd.Process.Kill() // It may have exited already.
	<-p.exited
}

func (p *Process) closePipes() { closeAll(p.stdin, p.stdout, p.stderr) }

func closeAll(files ...*os.File) {
	for _, f := range files {
		_ = f.Close() // Closing a nil or closed file only returns an error.
	}
}
