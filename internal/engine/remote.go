package engine

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// runnerConnectLimit is how long a call waits for a connection to the runner.
const runnerConnectLimit = 10 * time.Second

// runnerDialLimit bounds one dial. It is short, since a Service may route it to a replica on a dead node, and route the
// next dial to a live one.
const runnerDialLimit = 1500 * time.Millisecond

// A Remote sends calls to a runner, which is any server of Porch's function protocol.
type Remote struct {
	naming   Naming
	rewrites image.Rewrites
	conn     *grpc.ClientConn
}

// NewRemote returns a Remote, which must be closed. It does not connect yet.
func NewRemote(
	address string, security credentials.TransportCredentials, naming Naming, rewrites image.Rewrites,
) (*Remote, error) {
	retries := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, MaxDelay: 4 * time.Second}
	conn, err := grpc.NewClient(address,
		grpc.WithTransportCredentials(security),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retries, MinConnectTimeout: runnerDialLimit}),
		grpc.WithDisableServiceConfig(),
	)
	return &Remote{naming: naming, rewrites: rewrites, conn: conn}, err
}

// Close ends the connection.
func (r *Remote) Close() { _ = r.conn.Close() }

// Open returns the evaluator of a function, and the image name to show for it.
func (r *Remote) Open(name Name) (evaluator.Evaluator, string, error) {
	ref, err := r.naming.Parse(name.Image)
	if err != nil {
		return nil, "", err
	}
	if name.Tag == "" {
		ref = r.naming.spelled(ref)
	}
	running := ref
	if !script.Is(ref.String()) {
		if running, err = r.rewrites.Apply(ref); err != nil {
			return nil, "", err
		}
	}
	call := evaluator.Porch{Conn: r.conn, Image: running.String(), Tag: name.Tag}
	return runnerEvaluator{call: call, conn: r.conn}, ref.String(), nil
}

// A runnerEvaluator sends one function's calls to a runner.
type runnerEvaluator struct {
	call evaluator.Porch
	conn *grpc.ClientConn
}

// Evaluate sends a call once. It never retries, since only the runner knows whether the function has side effects.
func (r runnerEvaluator) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	klog.FromContext(ctx).V(6).Info("Sending a call to the runner", "runner", r.conn.Target(), "image", r.call.Image)
	r.awaitConnection(ctx)
	out, err := r.call.Evaluate(ctx, call)
	switch {
	case err == nil || ctx.Err() != nil:
		return out, err
	case evaluator.KindOf(err) == evaluator.TimedOut:
		return out, problem.Errorf(problem.RunnerTimeout, "the runner at %s gave no answer within %s, "+
			"which counts the pod's start and the wait for a busy pod too", r.conn.Target(), call.Limit())
	case status.Code(err) == codes.Unavailable || status.Code(err) == codes.ResourceExhausted:
		return out, fmt.Errorf("the runner at %s: %w", r.conn.Target(), err)
	}
	return out, err
}

// awaitConnection waits for a connection by opening a health stream, which costs no round trip. It ignores errors, since
// the call then reports why there is no connection.
func (r runnerEvaluator) awaitConnection(ctx context.Context) {
	if r.conn.GetState() == connectivity.Ready {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, runnerConnectLimit)
	defer cancel()
	_, _ = grpc_health_v1.NewHealthClient(r.conn).Watch(ctx, new(grpc_health_v1.HealthCheckRequest), grpc.WaitForReady(true))
}
