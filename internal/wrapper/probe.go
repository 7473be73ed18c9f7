package wrapper

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
)

const probeName = "grpc-health-probe"

// probe implements the part of grpc-health-probe that the exec probes in Porch's manifests use.
func probe(ctx context.Context, stderr io.Writer, args []string) error {
	flags := flag.NewFlagSet(probeName, flag.ContinueOnError)
	flags.SetOutput(stderr)
	address := flags.String("addr", "", "HOST:PORT of the server")
	service := flags.String("service", "", "service to ask about")
	connect := flags.Duration("connect-timeout", time.Second, "time to connect")
	call := flags.Duration("rpc-timeout", time.Second, "time to answer")
	if err := flags.Parse(args); err != nil {
		return err
	}
	conn, err := newClient(*address)
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, *connect+*call)
	defer cancel()
	reply, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: *service})
	if err == nil && reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("%s is %s", *address, reply.GetStatus())
	}
	return err
}

// reach prints "open" if a runner at address takes calls from this pod, and "closed" if not. Its call names
// no image, so nothing runs. It tries several times, because a new NetworkPolicy takes a while to apply.
func reach(ctx context.Context, stdout io.Writer, address string) error {
	for _, pause := range []time.Duration{0, time.Second, time.Second, time.Second} {
		time.Sleep(pause)
		isOpen, err := takesCalls(ctx, address)
		if err != nil {
			return err
		}
		if !isOpen {
			_, err := fmt.Fprint(stdout, "closed")
			return err
		}
	}
	_, err := fmt.Fprint(stdout, "open")
	return err
}

func takesCalls(ctx context.Context, address string) (bool, error) {
	// Resolve the name first, so that a DNS failure is an error and does not count as a refusal.
	target, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return false, err
	}
	conn, err := newClient(target.String())
	if err != nil {
		return false, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_, err = porchpb.NewFunctionEvaluatorClient(conn).EvaluateFunction(ctx, new(porchpb.EvaluateFunctionRequest))
	refusals := []codes.Code{codes.Unavailable, codes.DeadlineExceeded, codes.Unauthenticated}
	return !slices.Contains(refusals, status.Code(err)), nil
}

func newClient(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
}
