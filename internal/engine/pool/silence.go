package pool

import (
	"context"
	"errors"
	"net"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
)

// A node that is cut off sends no TCP reset, and its pods stay Ready for most of a minute. So the pool detects such a
// node by the silence of its pods.
const (
	// silenceLimit is how long a running pod may send nothing, on top of the allowance for a slow link.
	silenceLimit = 4 * time.Second
	// probePeriod is how long a call runs before its pod is probed, and the pause between probes.
	probePeriod = 1500 * time.Millisecond
	// kubeletLimit is the silenceLimit of a starting pod, whose kubelet has more to do.
	kubeletLimit = 6 * time.Second
	// silentNodeLife is how long a Group avoids the node of a silent pod. By then the cluster has noticed the fault.
	silentNodeLife = time.Minute
	// linkRoundTrips is the number of round trips that connecting to a pod may take.
	linkRoundTrips = 6
)

// linkAllowance measures a round trip to the API server, and returns how much silence a link that slow can explain. It
// reports false if the API server does not answer either, so that the fault is not in the pod.
func (p *Pool) linkAllowance(ctx context.Context, pod *corev1.Pod) (time.Duration, bool) {
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	begun := time.Now()
	_, err := p.options.Client.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
	return linkRoundTrips * time.Since(begun), err == nil
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

// isNodeSilent reports whether the pod's node seems to be cut off: dials get no answer at all, or the kubelet has not
// picked the pod up.
func (w *podWait) isNodeSilent(ctx context.Context) bool {
	since := w.silentSince
	limit := silenceLimit
	switch {
	case w.state.Stage == podstate.Pulling && w.pod.Status.StartTime == nil:
		since = w.stageEntered
		limit = kubeletLimit
	case w.created && w.state.Stage == podstate.Ready && !w.isForwarded():
		return false // A NetworkPolicy is the likelier cause, and would block the next pod too.
	case w.created || w.state.Stage < podstate.Starting:
		limit = kubeletLimit
	}
	// Add a margin, since the limits are multiples of checkPeriod and a tick may come slightly early.
	silence := time.Since(since) + checkPeriod/10
	if since.IsZero() || silence < limit {
		return false
	}
	allowance, isLinkUp := w.group.pool.linkAllowance(ctx, w.pod)
	return isLinkUp && silence >= limit+allowance
}

// evaluateWatched runs a call, and ends it with a LostError if its pod falls silent. The call must be safe to run again.
func (p *Pool) evaluateWatched(
	ctx context.Context, conn *connection, client evaluator.Client, call evaluator.Call,
) (evaluator.Outcome, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(probePeriod+call.UploadTime(), func() {
		for ctx.Err() == nil {
			if p.isSilent(ctx, conn) {
				cancel(&evaluator.LostError{Started: true, Err: errUnreachable})
			}
			_ = sleep(ctx, probePeriod) // The loop checks ctx.
		}
	})
	defer watch.Stop()
	return client.Evaluate(ctx, call)
}

// isSilent probes a pod, and reports whether no bytes arrive in time. It counts bytes, since the probe's answer may be
// queued behind a large reply.
func (p *Pool) isSilent(ctx context.Context, conn *connection) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	received := conn.BytesReceived()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		_, _ = conn.Status(ctx, new(wrapperpb.StatusRequest))
	}()
	staysSilent := func(limit time.Duration) bool {
		select {
		case <-answered:
			return false
		case <-time.After(limit):
			return conn.BytesReceived() == received
		}
	}
	if !staysSilent(silenceLimit) {
		return false
	}
	allowance, isLinkUp := p.linkAllowance(ctx, conn.Pod)
	return isLinkUp && staysSilent(allowance)
}

// noteSilence makes the Group avoid a pod's node for silentNodeLife.
func (l *ledger) noteSilence(pod *corev1.Pod) {
	if l.nodeToAvoid() != pod.Spec.NodeName {
		l.silentNode = pod.Spec.NodeName
		l.silentSince = l.now
	}
}

func (l *ledger) nodeToAvoid() string {
	if l.now.Sub(l.silentSince) > silentNodeLife {
		return ""
	}
	return l.silentNode
}
