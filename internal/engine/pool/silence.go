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
)

// A node that is cut off sends no reset, and its pods stay Ready for most of a minute. So the pool goes by their silence.
const (
	// silenceLimit is how long a pod that runs may give no sign of life, beside what a slow link explains.
	silenceLimit = 4 * time.Second
	// askAfter is how long a call runs before its pod is asked for such a sign, and then again.
	askAfter = 1500 * time.Millisecond
	// kubeletLimit is that for a pod that is starting, whose kubelet has more to do.
	kubeletLimit = 6 * time.Second
	// silentNodeLife is how long a Group avoids such a pod's node. By then the cluster knows.
	silentNodeLife = time.Minute
	// linkRoundTrips is what connecting to a pod may take.
	linkRoundTrips = 6
)

// linkAllowance returns how much of a pod's silence the link may explain. It reports false if
// the API server is silent too, and so the fault is not the pod's.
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

// evaluateWatched loses a call whose pod falls silent. It is for a function that may be run again.
func (p *Pool) evaluateWatched(
	ctx context.Context, conn *connection, client evaluator.Client, call evaluator.Call,
) (evaluator.Outcome, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(askAfter+call.UploadTime(), func() {
		for ctx.Err() == nil {
			if p.isSilent(ctx, conn) {
				cancel(&evaluator.LostError{Started: true, Err: errUnreachable})
			}
			select {
			case <-ctx.Done():
			case <-time.After(askAfter):
			}
		}
	})
	defer watch.Stop()
	return client.Evaluate(ctx, call)
}

// isSilent goes by bytes, since the answer may queue behind a large reply.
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

// noteSilence has the Group keep off a pod's node for a while.
func (l *ledger) noteSilence(pod *corev1.Pod, now time.Time) {
	if l.nodeToAvoid(now) != pod.Spec.NodeName {
		l.silentNode = pod.Spec.NodeName
		l.silentSince = now
	}
}

func (l *ledger) nodeToAvoid(now time.Time) string {
	if now.Sub(l.silentSince) > silentNodeLife {
		return ""
	}
	return l.silentNode
}
