package wrapper

import (
	"context"
	"flag"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
)

const probeName = "grpc-health-probe"

// probe is as much of grpc-health-probe as exec probes in Porch's manifests use.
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
	conn, err := grpc.NewClient("passthrough:///"+*address,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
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
