package wrapper

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// A function is the pod's one function, as both protocols run it.
type function struct {
	config
	gate      *gate
	workspace *workspace
	spare     spare
	log       *slog.Logger
	served    atomic.Int64
}

func newFunction(c config, log *slog.Logger) (*function, error) {
	w, err := newWorkspace(c)
	if err != nil {
		return nil, fmt.Errorf("cannot ready the places where the function writes: %w", err)
	}
	return &function{config: c, gate: newGate(c.concurrency, c.idleTimeout), workspace: w, log: log}, nil
}

// leave retires the pod if a call's traces cannot be removed, since the next call would find them.
func (f *function) leave(s stay) (ok bool) {
	err := f.workspace.leave(s)
	if err != nil {
		f.log.Error("cannot remove a call's files", "error", string(evaluator.Clip([]byte(err.Error()), 400)))
		f.gate.retire()
	}
	return err == nil
}

// run needs a turn from the gate.
func (f *function) run(ctx context.Context, call evaluator.Call, maxStdout int) (evaluator.Outcome, error) {
	begun := time.Now()
	out, err := f.runProcess(ctx, call, maxStdout)
	f.served.Add(1)
	switch took := time.Since(begun); {
	case err != nil:
		f.log.Warn("call failed", "took", took, "error", err)
	case out.ExitCode != 0:
		f.log.Warn("call failed", "took", took, "exitCode", out.ExitCode, "outOfMemory", out.OutOfMemory)
	default:
		f.log.Info("call served", "took", took, "bytesIn", len(call.Stdin), "bytesOut", len(out.Stdout))
	}
	return out, err
}

func (f *function) runProcess(ctx context.Context, call evaluator.Call, maxStdout int) (evaluator.Outcome, error) {
	kills := memoryKills()
	// The spare was started with neither a call's own settings nor a lower limit.
	plain := len(call.Env) == 0 && len(call.Files) == 0 && maxStdout == evaluator.MaxStream
	p, dropped := f.spare.take(plain)
	// A spare is never beside another process, and so has no directory of its own.
	var s stay
	if dropped && !f.leave(s) {
		return evaluator.Outcome{}, errClosing
	}
	if p == nil {
		var err error
		if p, s, err = f.start(call, maxStdout); err != nil {
			return evaluator.Outcome{}, err
		}
	}
	out, err := p.Finish(ctx, call)
	out.OutOfMemory = out.ExitCode != 0 && memoryKills() != kills
	if f.leave(s) && f.prestart && plain {
		f.spare.fill(func() (*process.Process, error) {
			p, _, err := f.start(evaluator.Call{}, maxStdout)
			return p, err
		})
	}
	if out.ExitCode != 0 && !f.workspace.mounts["/"] && (metReadOnly(out.Stderr) || metReadOnly(out.Stdout)) {
		out.Stderr = append(bytes.TrimRight(out.Stderr, "\n"), readOnlyHint...)
	}
	return out, err
}

const readOnlyHint = "\nfnrunner: the function's root is read-only. To let it write to a directory of its image, " +
	"pass --writable DIR, or give its pod or template the annotation " + evaluator.WritableAnnotation + ": DIR\n"

// metReadOnly looks for the C library's and Go's words for EROFS, which is all that a function tells of it.
func metReadOnly(output []byte) bool { return bytes.Contains(output, []byte("ead-only file system")) }

// start returns a process, whose stay in the workspace the caller must leave.
func (f *function) start(call evaluator.Call, maxStdout int) (*process.Process, stay, error) {
	s, err := f.workspace.enter(call.Files)
	if err != nil {
		f.leave(s)
		return nil, stay{}, fmt.Errorf("preparing the function's files: %w", err)
	}
	command := process.Command{
		Argv:      f.argv,
		Env:       slices.Concat(f.env, s.env, call.Env),
		MaxStdout: maxStdout,
		NoNetwork: f.noNetwork,
		Alone:     f.concurrency == 1,
	}
	p, err := command.Start()
	if err != nil {
		f.leave(s)
		return nil, stay{}, err
	}
	return p, s, nil
}
