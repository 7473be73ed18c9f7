package fnruntime

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/host"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// runnerConnectLimit is how long a runner that cannot be reached is waited for.
const runnerConnectLimit = 10 * time.Second

// runnerDialLimit is short, since a Service may lead to a replica on a dead node, and the next try to another.
const runnerDialLimit = 1500 * time.Millisecond

// A remoteFunction runs wherever a runner puts it.
type remoteFunction struct {
	call    evaluator.Porch
	conn    *grpc.ClientConn
	address string
}

func (e *engine) openRemote(ref image.Ref, tag string) (host.Function, error) {
	conn, err := e.runnerConn()
	if err != nil {
		return host.Function{}, err
	}
	if tag == "" {
		ref = e.spelled(ref)
	}
	running := ref
	if !script.Is(ref.String()) {
		if running, err = e.config.Rewrites.Apply(ref); err != nil {
			return host.Function{}, err
		}
	}
	function := remoteFunction{
		call:    evaluator.Porch{Conn: conn, Image: running.String(), Tag: tag},
		conn:    conn,
		address: e.config.Runner.Address,
	}
	return host.Function{Callable: alwaysReady{Evaluator: function}, Name: ref.String(), Kind: host.Remote}, nil
}

func (e *engine) runnerConn() (*grpc.ClientConn, error) {
	e.runnerMu.Lock()
	defer e.runnerMu.Unlock()
	if e.runner != nil {
		return e.runner, nil
	}
	retries := backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 2, MaxDelay: 4 * time.Second}
	var err error
	e.runner, err = grpc.NewClient(e.config.Runner.Address,
		grpc.WithTransportCredentials(e.config.Runner.Credentials),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retries, MinConnectTimeout: runnerDialLimit}),
		grpc.WithDisableServiceConfig(),
	)
	return e.runner, err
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
			"which counts the pod's start and the wait for a busy pod too", f.address, call.Limit())
	case status.Code(err) == codes.Unavailable || status.Code(err) == codes.ResourceExhausted:
		return out, fmt.Errorf("the runner at %s: %w", f.address, err)
	}
	return out, err
}

// awaitConnection leaves it to the call to say why there is none.
func (f remoteFunction) awaitConnection(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, runnerConnectLimit)
	defer cancel()
	for state := f.conn.GetState(); state != connectivity.Ready; state = f.conn.GetState() {
		f.conn.Connect()
		if !f.conn.WaitForStateChange(ctx, state) {
			return
		}
	}
}
