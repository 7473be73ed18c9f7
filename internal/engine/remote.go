package engine

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// runnerConnectLimit is how long a runner that cannot be reached is waited for.
const runnerConnectLimit = 10 * time.Second

// runnerDialLimit is short, since a Service may lead to a replica on a dead node, and the next try to another.
const runnerDialLimit = 1500 * time.Millisecond

// A Remote sends functions to a runner, which is any server of Porch's protocol.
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

// Open returns a function, and its image with its prefix.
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
	return remoteFunction{call: call, conn: r.conn}, ref.String(), nil
}

// A remoteFunction runs wherever the runner puts it.
type remoteFunction struct {
	call evaluator.Porch
	conn *grpc.ClientConn
}

// Evaluate never sends a call twice, since only the runner knows whether the function has the network.
func (f remoteFunction) Evaluate(ctx context.Context, call evaluator.Call) (evaluator.Outcome, error) {
	f.awaitConnection(ctx)
	out, err := f.call.Evaluate(ctx, call)
	switch {
	case err == nil || ctx.Err() != nil:
		return out, err
	case evaluator.KindOf(err) == evaluator.TimedOut:
		return out, problem.Errorf(problem.RunnerTimeout, "the runner at %s gave no answer within %s, "+
			"which counts the pod's start and the wait for a busy pod too", f.conn.Target(), call.Limit())
	case status.Code(err) == codes.Unavailable || status.Code(err) == codes.ResourceExhausted:
		return out, fmt.Errorf("the runner at %s: %w", f.conn.Target(), err)
	}
	return out, err
}

// awaitConnection leaves it to the call to say why there is none. Opening a stream waits for no answer.
func (f remoteFunction) awaitConnection(ctx context.Context) {
	if f.conn.GetState() == connectivity.Ready {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, runnerConnectLimit)
	defer cancel()
	_, _ = grpc_health_v1.NewHealthClient(f.conn).Watch(ctx, new(grpc_health_v1.HealthCheckRequest), grpc.WaitForReady(true))
}
