package wrapper

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

// resetWait is how long a reply waits for the workspace's reset. Most resets take far less, so the pod is
// free again when its caller gets the reply. A slower reset goes on in the background, and delays only the next call.
const resetWait = 200 * time.Millisecond

// An executor runs the pod's function, for both protocols.
type executor struct {
	config
	gate      *gate
	workspace *workspace
	memory    *memoryBudget
	spare     spare
	log       *slog.Logger
	served    atomic.Int64
	// reportedCPU is the childrenCPUTime when the last call ended.
	reportedCPU atomic.Int64
}

func newExecutor(c config, log *slog.Logger) (*executor, error) {
	w, err := newWorkspace(c, readMountTable())
	if err != nil {
		return nil, fmt.Errorf("cannot prepare the function's writable directories: %w", err)
	}
	return &executor{
		config:    c,
		gate:      newGate(c.concurrency, c.idleTimeout),
		workspace: w,
		memory:    newMemoryBudget(c.memoryLimit),
		log:       log,
	}, nil
}

// A turn is one call's use of the pod, from the moment that the gate lets it in.
type turn struct {
	*executor
	// reserved holds the memory of the call's input and output.
	reserved *reservation
	// mayUseSpare is set if a process that was started without knowing the call can serve it.
	mayUseSpare bool
	// prestarted is the spare process, until the call uses it.
	prestarted *process.Process
	dirs       callWorkspace
}

// begin waits for a turn, for at most maxWait unless that is zero. The caller must end the turn.
func (e *executor) begin(ctx context.Context, maxWait time.Duration, reserved *reservation, hasEnv bool) (*turn, error) {
	if err := e.gate.enter(ctx, maxWait); err != nil {
		return nil, err
	}
	t := &turn{executor: e, reserved: reserved, mayUseSpare: e.prestart && !hasEnv}
	var dropped bool
	t.prestarted, dropped = e.spare.take(t.mayUseSpare)
	if dropped && !e.check(e.workspace.reset()) {
		e.gate.leave(func() {})
		return nil, errClosing
	}
	return t, nil
}

// end removes the call's files and frees its turn. It waits for that no longer than resetWait.
func (t *turn) end() {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if t.prestarted != nil {
			t.prestarted.Stop()
		}
		t.check(t.dirs.remove())
		t.gate.leave(func() {
			if t.check(t.workspace.reset()) && t.mayUseSpare {
				t.spare.schedule(t.startSpare)
			}
		})
	}()
	select {
	case <-done:
	case <-time.After(resetWait):
	}
}

// check retires the pod if removing a call's files has failed, because the next call would find them.
func (e *executor) check(cleanupErr error) (ok bool) {
	if cleanupErr == nil {
		return true
	}
	e.log.Error("cannot remove a call's files", "error", string(evaluator.Clip([]byte(cleanupErr.Error()), 400)))
	e.gate.retire()
	return false
}

// run runs the function once, and logs how that went. Its output is in stdout, not in the Outcome.
func (t *turn) run(ctx context.Context, call evaluator.Call, in input, stdout *process.Buffer) (evaluator.Outcome, error) {
	begun := time.Now()
	out, err := t.runProcess(ctx, call, in, stdout)
	t.served.Add(1)
	cpuTime := childrenCPUTime()
	out.CPUTime = max(cpuTime-time.Duration(t.reportedCPU.Swap(int64(cpuTime))), 0)
	switch took := time.Since(begun); {
	case err != nil:
		t.log.Warn("call failed", "took", took, "error", err)
	case out.ExitCode != 0:
		t.log.Warn("call failed", "took", took, "exitCode", out.ExitCode, "outOfMemory", out.OutOfMemory)
	default:
		t.log.Info("call served", "took", took, "bytesIn", in.size, "bytesOut", stdout.Len())
	}
	return out, err
}

func (t *turn) runProcess(ctx context.Context, call evaluator.Call, in input, stdout *process.Buffer) (evaluator.Outcome, error) {
	kills := oomKills()
	var err error
	if t.dirs, err = t.workspace.prepare(in.files); err != nil {
		return evaluator.Outcome{}, fmt.Errorf("preparing the function's files: %w", err)
	}
	p := t.prestarted
	t.prestarted = nil
	if p == nil {
		if p, err = t.start(slices.Concat(t.dirs.env, call.Env)); err != nil {
			return evaluator.Outcome{}, err
		}
	}
	stdout.Reserve = t.reserved.add
	out, err := p.Finish(ctx, call, new(net.Buffers(in.stdin)), stdout)
	if out.ExitCode == 0 {
		return out, err
	}
	out.OutOfMemory = oomKills() != kills
	if !t.workspace.mounts["/"] && (mentionsReadOnly(out.Stderr) || slices.ContainsFunc(stdout.Chunks, mentionsReadOnly)) {
		out.Stderr = append(bytes.TrimRight(out.Stderr, "\n"), evaluator.ReadOnlyRootNote...)
	}
	return out, err
}

// mentionsReadOnly looks for the text of EROFS, which the C library capitalizes and Go does not.
func mentionsReadOnly(output []byte) bool {
	return bytes.Contains(output, []byte("ead-only file system"))
}

// startSpare starts the next call's process. Spares exist only where calls run one at a time, and so share one TMPDIR.
func (e *executor) startSpare() (*process.Process, error) { return e.start(e.workspace.env()) }

// start starts the function, with env added to its environment.
func (e *executor) start(env []string) (*process.Process, error) {
	command := process.Command{
		Argv:        e.argv,
		Env:         slices.Concat(e.env, env),
		NoNetwork:   e.noNetwork,
		KillOrphans: e.concurrency == 1,
	}
	return command.Start()
}
