// Package process is the one way in which fnrunner runs a function's binary.
//
// Each run has a process group of its own, which is killed when the function
// exits or its context ends, and bounded output. On Linux a run can be cut off
// from the network, and a program that is PID 1 can have orphans reaped.
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

const (
	maxStderr = 1 << 20
	// drainTime is how long output may stay open after the group was killed.
	drainTime = 5 * time.Second
	// A function that has run for slowAfter has its new stderr passed on every livePeriod.
	slowAfter  = time.Second
	livePeriod = 100 * time.Millisecond
)

// A Command says how to start a function.
type Command struct {
	Argv []string
	// Env is the whole environment; of two values for a key the later wins.
	Env []string
	// MaxStdout is the most output to accept. Zero means evaluator.MaxStream.
	MaxStdout int
	// NoNetwork keeps the function and its children from opening network sockets.
	NoNetwork bool
	// Alone says that no other function runs in this program, so that any
	// orphan is this one's and ends with it, even outside its process group.
	Alone bool
}

// Evaluate runs the command once.
func (c Command) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	c.Env = append(c.Env[:len(c.Env):len(c.Env)], call.Env...)
	p, err := c.Start()
	if err != nil {
		return evaluator.Outcome{}, err
	}
	return p.Finish(ctx, call)
}

// A Process is a started function that has not had its input yet.
type Process struct {
	cmd    *exec.Cmd
	stdin  *os.File
	output [2]*os.File
	stdout []byte
	stderr clippedBuffer
	// exited is closed when the function and its group are gone, drained when
	// both outputs have ended, and flooded when stdout passes its limit.
	exited, drained, flooded chan struct{}
	maxStdout                int
}

// Start starts the command ahead of its input. The Process must be finished or stopped.
func (c Command) Start() (*Process, error) {
	var ours, theirs [3]*os.File
	defer closeAll(theirs[:])
	for i := range ours {
		r, w, err := os.Pipe()
		if err != nil {
			closeAll(ours[:])
			return nil, err
		}
		ours[i] = r
		theirs[i] = w
		if i == 0 {
			ours[i] = w
			theirs[i] = r
		}
	}
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...) //nolint:noctx // Finish kills the whole group
	cmd.Env = c.Env
	cmd.SysProcAttr = ownGroup()
	cmd.Stdin = theirs[0]
	cmd.Stdout = theirs[1]
	cmd.Stderr = theirs[2]
	if err := startChild(cmd, c.NoNetwork); err != nil {
		closeAll(ours[:])
		if errors.Is(err, errNoIsolation) {
			return nil, err
		}
		return nil, evaluator.Errorf(evaluator.Failed, "Failed to execute function: %w", explainStart(cmd.Path, err))
	}
	p := &Process{
		cmd: cmd, stdin: ours[0], output: [2]*os.File{ours[1], ours[2]}, maxStdout: c.MaxStdout,
		exited: make(chan struct{}), drained: make(chan struct{}), flooded: make(chan struct{}),
	}
	if p.maxStdout <= 0 {
		p.maxStdout = evaluator.MaxStream
	}
	go p.collect()
	go func() {
		_ = cmd.Wait() // ProcessState tells the rest
		killGroup(cmd.Process)
		forgetChild(cmd.Process.Pid, c.Alone)
		close(p.exited)
	}()
	return p, nil
}

func (p *Process) collect() {
	var readers sync.WaitGroup
	readers.Go(func() { _, _ = io.Copy(&p.stderr, p.output[1]) })
	var err error
	p.stdout, err = limitio.ReadAll(p.output[0], p.maxStdout)
	if _, ok := errors.AsType[*limitio.TooLargeError](err); ok {
		close(p.flooded)
	}
	readers.Wait()
	close(p.drained)
}

// Finish gives the process its input, and waits for its end.
func (p *Process) Finish(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	go func() {
		// A function may exit without reading; its exit code decides.
		_, _ = p.stdin.Write(call.Stdin)
		_ = p.stdin.Close()
	}()
	failure := p.await(ctx, call)
	complete := p.Stop()
	out := evaluator.Outcome{Stderr: p.stderr.bytes()}
	switch {
	case failure != nil:
	case isClosed(p.flooded):
		failure = evaluator.Errorf(evaluator.Failed, "%w of %d bytes", ErrTooMuchOutput, p.maxStdout)
	case !complete:
		failure = evaluator.Errorf(evaluator.Failed, "the function exited but left a process that holds its output open")
	default:
		out.Stdout = p.stdout
		out.ExitCode = ExitCode(p.cmd.ProcessState)
		return out, nil
	}
	failure.Outcome = out
	return evaluator.Outcome{}, failure
}

// await returns nil when the function has exited, or has written too much.
func (p *Process) await(ctx context.Context, call evaluator.Call) *evaluator.Error {
	limit := time.NewTimer(call.Limit())
	defer limit.Stop()
	var nextLook <-chan time.Time
	if call.LiveStderr != nil {
		nextLook = time.After(slowAfter)
	}
	shown := 0
	for {
		select {
		case <-p.exited:
			return nil
		case <-p.flooded:
			return nil
		case <-limit.C:
			return evaluator.Errorf(evaluator.TimedOut, "function evaluation timed out after %s", call.Limit())
		case <-ctx.Done():
			return &evaluator.Error{Kind: evaluator.KindOf(ctx.Err()), Err: context.Cause(ctx)}
		case <-nextLook:
			if text := p.stderr.headFrom(shown); len(text) > 0 {
				_, _ = call.LiveStderr.Write(text)
				shown += len(text)
			}
			nextLook = time.After(livePeriod)
		}
	}
}

// ErrTooMuchOutput means that a function wrote more than MaxStdout.
var ErrTooMuchOutput = errors.New("the function's output is over the limit")

var errNoIsolation = errors.New("cannot cut the function off from the network")

// Exited reports whether the process has ended by itself.
func (p *Process) Exited() bool { return isClosed(p.exited) }

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// Stop ends the function and reports whether all of its output was read.
func (p *Process) Stop() bool {
	_ = p.cmd.Process.Kill()
	<-p.exited
	_ = p.stdin.Close()
	complete := true
	select {
	case <-p.drained:
	case <-time.After(drainTime):
		complete = false
	}
	closeAll(p.output[:])
	<-p.drained
	return complete
}

func closeAll(files []*os.File) {
	for _, f := range files {
		if f != nil {
			_ = f.Close()
		}
	}
}

// A clippedBuffer keeps the start and the end of what is written to it.
type clippedBuffer struct {
	mu         sync.Mutex
	head, tail []byte
	total      int
}

func (b *clippedBuffer) Write(data []byte) (int, error) {
	const half = maxStderr / 2
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total += len(data)
	n := min(len(data), half-len(b.head))
	b.head = append(b.head, data[:n]...)
	b.tail = append(b.tail, data[n:]...)
	if len(b.tail) > half {
		b.tail = b.tail[len(b.tail)-half:]
	}
	return len(data), nil
}

func (b *clippedBuffer) headFrom(offset int) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.head[offset:])
}

// bytes is for when the writing has ended.
func (b *clippedBuffer) bytes() []byte {
	if lost := b.total - len(b.head) - len(b.tail); lost > 0 {
		return fmt.Appendf(b.head, "\n[%d bytes left out]\n%s", lost, b.tail)
	}
	return append(b.head, b.tail...)
}
