package wrapper

import (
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
	// imageChecked is when a client last found the image's tag unmoved.
	imageChecked atomic.Pointer[time.Time]
}

func newFunction(c config, log *slog.Logger) *function {
	f := &function{config: c, gate: newGate(c.concurrency, c.idleTimeout), workspace: newWorkspace(c), log: log}
	// The volumes outlive a restart of the container.
	f.cleanUp(f.workspace.clean)
	return f
}

// cleanUp retires the pod if a call's files cannot be removed, since the next call would find them.
func (f *function) cleanUp(remove func() error) (ok bool) {
	err := remove()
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
	if dropped && !f.cleanUp(f.workspace.clean) {
		return evaluator.Outcome{}, errClosing
	}
	remove := f.workspace.clean
	if p == nil {
		var err error
		if p, remove, err = f.start(call, maxStdout); err != nil {
			return evaluator.Outcome{}, err
		}
	}
	out, err := p.Finish(ctx, call)
	out.OutOfMemory = out.ExitCode != 0 && memoryKills() != kills
	if f.cleanUp(remove) && f.prestart && plain {
		f.spare.fill(func() (*process.Process, error) {
			p, _, err := f.start(evaluator.Call{}, maxStdout)
			return p, err
		})
	}
	return out, err
}

// start also returns what removes the process's files.
func (f *function) start(call evaluator.Call, maxStdout int) (*process.Process, func() error, error) {
	env, remove, err := f.workspace.prepare(call.Files)
	if err != nil {
		f.cleanUp(f.workspace.clean)
		return nil, nil, fmt.Errorf("preparing the function's files: %w", err)
	}
	command := process.Command{
		Argv:      f.argv,
		Env:       slices.Concat(f.env, env, call.Env),
		MaxStdout: maxStdout,
		NoNetwork: f.noNetwork,
		Alone:     f.concurrency == 1,
	}
	p, err := command.Start()
	if err != nil {
		f.cleanUp(remove)
		return nil, nil, err
	}
	return p, remove, nil
}
