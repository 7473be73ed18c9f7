package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/templating"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/dial"
)

// maxMisses bounds the tries of a call that end before the function has begun.
const maxMisses = 32

var errGaveWay = errors.New("the call gave way to an earlier one")

// A connection leads to the wrapper of one pod.
type connection struct {
	*dial.Conn
	Pod *corev1.Pod
	// since is when it was made.
	since time.Time
	// givesOnlyInput caches that function's answer for the Pod.
	givesOnlyInput bool

	route dial.Route
}

func (c *connection) close() {
	c.Close()
	c.route.Close()
}

// A call is one Evaluate, over all of its tries.
type call struct {
	evaluator.Call
	group    *Group
	began    time.Time
	tryBegan time.Time
	// turnedAwayAt is when it first came to a pod that was busy with other callers' calls.
	turnedAwayAt time.Time
	noticed      bool
	// misses counts the tries that ended before the function began, and losses those after.
	misses int
	losses int
}

// Evaluate runs the function in one of its pods, starting one if need be.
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
		case errors.Is(err, errGaveWay), errors.Is(err, evaluator.ErrBusy) && a.isAhead:
			err = nil
		case errors.Is(err, evaluator.ErrBusy):
			err = c.afterRefusal(ctx, a.pod.name)
		case isLost && lost.Started && !errors.Is(err, errUnreachable) && g.pool.ranOutOfMemory(ctx, a.pod.conn.Pod):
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

// waitAndTry returns no pod if the call was given none.
func (c *call) waitAndTry(ctx context.Context) (assignment, evaluator.Outcome, error) {
	g := c.group
	trying, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	w := &waiter{since: c.began, rank: c.Rank, turnedAwayAt: c.turnedAwayAt, isSmall: len(c.Stdin)+len(c.Files) <= maxAheadSize}
	if g.spec != nil && !g.spec.HasNetwork() { // so it may be run twice
		w.giveWay = func() { cancel(errGaveWay) }
	}
	a, err := g.wait(ctx, w)
	if err != nil {
		return assignment{}, evaluator.Outcome{}, err
	}
	c.tryBegan = time.Now()
	out, err := c.try(trying, a)
	if err != nil && errors.Is(context.Cause(trying), errGaveWay) {
		err = errGaveWay
	}
	g.release(a, err)
	return a, out, err
}

func (c *call) try(ctx context.Context, a assignment) (evaluator.Outcome, error) {
	conn := a.pod.conn
	if c.OnAssigned != nil {
		c.OnAssigned(conn.Pod.Name, podspec.Digest(conn.Pod))
	}
	client := conn.Client
	client.MaxWait = a.maxWait
	client.ExpectBusy = !c.turnedAwayAt.IsZero()
	if podspec.HasNetwork(conn.Pod) {
		return client.Evaluate(ctx, c.Call)
	}
	return c.group.pool.evaluateWatched(ctx, conn, client, c.Call)
}

func isConnectionFault(err error) bool {
	_, isLost := errors.AsType[*evaluator.LostError](err)
	return isLost || problem.ReasonOf(err) == problem.ConnectionStalled
}

func (g *Group) release(a assignment, err error) {
	r := a.pod
	g.update(func(l *ledger) {
		l.noteRelease(a)
		if err == nil {
			l.noteAnswer(r, time.Now())
		}
		r.busySince = time.Now()
		if errors.Is(err, errUnreachable) {
			l.noteSilence(r.pod, time.Now())
		}
		switch {
		case isConnectionFault(err):
			l.drain(r)
		case errors.Is(err, evaluator.ErrBusy) && a.isAhead:
			r.takesCallsAhead = false
		case errors.Is(err, evaluator.ErrBusy):
			r.busyAt = time.Now()
		default:
			r.busyAt = time.Time{}
		}
	})
}

// The methods below return nil if the call is to be tried again.

func (c *call) afterRefusal(ctx context.Context, pod string) error {
	if c.turnedAwayAt.IsZero() {
		c.turnedAwayAt = c.tryBegan
	}
	waited := time.Since(c.turnedAwayAt)
	if limit := c.group.pool.options.ReadyTimeout; waited >= limit {
		return problem.Errorf(problem.PodBusy, "%w, and has been for %s (pod %s)", evaluator.ErrBusy, limit, pod)
	}
	if waited >= busyNoticeAfter && !c.noticed {
		c.noticed = true
		c.group.pool.options.Observe(c.group.busyEvent(pod))
	}
	// A pod whose own queue is full refuses at once.
	select {
	case <-time.After(minPatience - time.Since(c.tryBegan)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *call) afterMiss(pod string, err error) error {
	c.misses++
	if c.misses > maxMisses {
		return fmt.Errorf("pod %s did not take the call, on try %d: %w", pod, c.misses+c.losses, err)
	}
	return nil
}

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

// ranOutOfMemory asks why a pod went silent. Under cgroup v2 the kernel kills
// the wrapper along with the function, and only the pod's status tells of it.
func (p *Pool) ranOutOfMemory(ctx context.Context, before *corev1.Pod) bool {
	var isOutOfMemory bool
	hasExited := func(ctx context.Context) (bool, error) {
		pod, err := p.get(ctx, before.Name)
		if err != nil {
			return false, err
		}
		if pod.UID != before.UID || pod.DeletionTimestamp != nil {
			return false, errGone
		}
		exit := podstate.ExitSince(before, pod)
		isOutOfMemory = exit != nil && podstate.IsOutOfMemory(pod, templating.FunctionContainer, exit)
		return exit != nil, nil
	}
	if wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Second, true, hasExited) != nil {
		return false
	}
	return isOutOfMemory
}
