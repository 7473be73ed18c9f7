package pool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// maxMisses limits the attempts of a call that fail before the function has started.
const maxMisses = 32

// errBehindOwnCalls means that a pod rejected a call that had waited too long behind the Group's own.
var errBehindOwnCalls = errors.New("the pod is busy with this process's calls")

// A connection leads to the wrapper of one pod.
type connection struct {
	*dial.Conn
	Pod *corev1.Pod
	// givesOnlyInput is set if the function can read only its image and its input, so that errors may quote its output.
	givesOnlyInput bool

	route dial.Route
}

func (c *connection) close() {
	c.Close()
	c.route.Close()
}

// A call is the state of one Evaluate, across all of its attempts.
type call struct {
	evaluator.Call
	group    *Group
	began    time.Time
	tryBegan time.Time
	// rejectedAt is when a pod first rejected the call because other processes kept it busy.
	rejectedAt time.Time
	noticed    bool
	// misses counts the attempts that were lost before the function started, and losses those that were lost after.
	misses int
	losses int
}

// Evaluate runs a call in one of the Group's pods, and starts a pod if necessary. If the pod is lost, the call is tried
// again, unless it may have had side effects.
func (g *Group) Evaluate(ctx context.Context, input evaluator.Call) (evaluator.Outcome, error) {
	c := &call{Call: input, group: g, began: time.Now()}
	for {
		a, out, err := c.waitAndTry(ctx)
		if errors.Is(err, errNoReplicas) && g.replicas.Fallback != nil {
			return g.replicas.Fallback.Evaluate(ctx, input)
		}
		if a.pod == nil {
			return evaluator.Outcome{}, err
		}
		lost, isLost := errors.AsType[*evaluator.LostError](err)
		switch {
		case errors.Is(err, errBehindOwnCalls):
			err = nil
		case errors.Is(err, evaluator.ErrBusy):
			err = c.afterRejection(ctx, a.pod.name)
		case isLost && lost.Started && !errors.Is(err, errUnreachable) && g.pool.Pods.RanOutOfMemory(ctx, a.pod.conn.Pod):
			return evaluator.Outcome{ExitCode: 137, OutOfMemory: true}, nil
		case isLost && lost.Started:
			err = c.afterLoss(a.pod.conn.Pod, err)
		case isLost:
			err = c.afterMiss(a.pod.name, err)
		default:
			out.InputOnly = a.pod.conn.givesOnlyInput && len(input.Env) == 0 && len(input.Files) == 0
			return out, err
		}
		if err != nil {
			return evaluator.Outcome{}, err
		}
	}
}

// waitAndTry waits for a pod, and makes one attempt. If the wait fails, the assignment has no pod.
func (c *call) waitAndTry(ctx context.Context) (assignment, evaluator.Outcome, error) {
	g := c.group
	w := &waiter{
		since:      c.began,
		rank:       c.Rank,
		rejectedAt: c.rejectedAt,
		timeout:    c.Limit(),
		isSmall:    len(c.Stdin)+len(c.Files) <= maxPipelinedSize,
	}
	a, err := g.wait(ctx, w)
	if err != nil {
		return assignment{}, evaluator.Outcome{}, err
	}
	c.tryBegan = time.Now()
	log := klog.FromContext(ctx).V(6)
	log.Info("Sending a call", "image", g.image, "pod", a.pod.name, "bytes", len(c.Stdin), "waited", time.Since(c.began))
	out, err := c.try(ctx, a)
	// Log only the error's kind, since its text may quote the function's output.
	log.Info("A call has ended", "pod", a.pod.name, "took", time.Since(c.tryBegan), "cpuTime", out.CPUTime,
		"result", describeAttempt(out, err))
	return a, out, g.release(a, out.CPUTime, err)
}

func describeAttempt(out evaluator.Outcome, err error) string {
	switch {
	case err == nil:
		return fmt.Sprint("exit code ", out.ExitCode)
	case errors.Is(err, evaluator.ErrBusy):
		return "the pod is busy"
	case isConnectionFault(err):
		return "the connection was lost"
	case evaluator.KindOf(err) == evaluator.TimedOut:
		return "timed out"
	}
	return "failed"
}

func (c *call) try(ctx context.Context, a assignment) (evaluator.Outcome, error) {
	conn := a.pod.conn
	if c.OnAssigned != nil {
		c.OnAssigned(conn.Pod.Name, podspec.Digest(conn.Pod))
	}
	client := conn.Client
	client.MaxWait = a.maxWait
	client.ExpectBusy = !c.rejectedAt.IsZero()
	if podspec.HasNetwork(conn.Pod) {
		return client.Evaluate(ctx, c.Call)
	}
	return c.group.pool.evaluateWatched(ctx, conn, client, c.Call)
}

func isConnectionFault(err error) bool {
	_, isLost := errors.AsType[*evaluator.LostError](err)
	return isLost || problem.ReasonOf(err) == problem.ConnectionStalled
}

// release frees a call's place in its pod, and records what the attempt's error says about the pod. It returns
// that error, and adds to a timeout if other pods may have caused it.
func (g *Group) release(a assignment, cpuTime time.Duration, err error) error {
	r := a.pod
	g.update(func(l *ledger) {
		sample := l.noteRelease(r)
		if err == nil {
			sample.cpuTime = cpuTime
			l.noteAnswer(r, sample)
		}
		busyPods := math.Round(sample.busyPods)
		if evaluator.KindOf(err) == evaluator.TimedOut && problem.ReasonOf(err) == "" && busyPods > 1 && l.policy.EagerPods == 0 {
			err = problem.Errorf(problem.TimeoutAmongPods, "%w, while %.0f of the function's pods were busy", err, busyPods)
		}
		if errors.Is(err, errUnreachable) {
			l.noteSilence(r.pod)
		}
		switch {
		case isConnectionFault(err):
			l.drain(r)
		case errors.Is(err, evaluator.ErrBusy) && (a.isPipelined || r.calls >= r.callsAtOnce()):
			// A call that was sent first may also be overtaken by those that were pipelined behind it.
			r.acceptsPipelining = false
			err = errBehindOwnCalls
		case errors.Is(err, evaluator.ErrBusy):
			r.busyAt = l.now
		default:
			r.busyAt = time.Time{}
		}
	})
	return err
}

// afterRejection handles a busy pod's rejection. It returns nil if the call should be tried again.
func (c *call) afterRejection(ctx context.Context, pod string) error {
	if c.rejectedAt.IsZero() {
		c.rejectedAt = c.tryBegan
	}
	// Do not count the time in which the Group's own calls were served ahead of this one.
	answeredAt := read(c.group, func(l *ledger) time.Time { return l.answeredAt })
	waited := min(time.Since(c.rejectedAt), time.Since(answeredAt))
	if limit := c.group.pool.options.ReadyTimeout; waited >= limit {
		return problem.Errorf(problem.PodBusy, "%w, and has been for %s (pod %s)", evaluator.ErrBusy, limit, pod)
	}
	if waited >= busyNoticeAfter && !c.noticed {
		c.noticed = true
		c.group.pool.options.Observe(c.group.busyEvent(pod))
	}
	// Pause before the next attempt, since a pod whose own queue is full rejects a call at once.
	return sleep(ctx, minBusyWait-time.Since(c.tryBegan))
}

// afterMiss handles a pod that was lost before the function started. It returns nil if the call should be tried again.
func (c *call) afterMiss(pod string, err error) error {
	c.misses++
	if c.misses > maxMisses {
		return fmt.Errorf("pod %s did not take the call, on try %d: %w", pod, c.misses+c.losses, err)
	}
	return nil
}

// afterLoss handles a pod that was lost while the function ran. It returns nil if the call should be tried again.
func (c *call) afterLoss(pod *corev1.Pod, err error) error {
	if podspec.HasNetwork(pod) {
		return fmt.Errorf("pod %s was lost in mid-call, and a function with network access is not run twice: %w",
			pod.Name, err)
	}
	c.losses++
	if c.losses > c.group.pool.options.Retries {
		return fmt.Errorf("pod %s was lost in mid-call, on try %d: %w", pod.Name, c.misses+c.losses, err)
	}
	return nil
}
