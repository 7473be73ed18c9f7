// Package runner is the gRPC service that stands in for Porch's function runner.
//
// A call goes to a local binary if one is configured for its image, and else to
// a pod, through the same plans and pool that the plugin uses. All that comes from outside
// (templates, FunctionConfigs, what tags name) is read in the background, so a
// warm call touches neither the API server nor a registry. Replicas share pods
// by name, and need no more rights than Porch's own runner has.
package runner

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// Run serves until ctx ends, and then finishes the calls that it has accepted.
func Run(ctx context.Context, stderr io.Writer, args []string) error {
	opts, err := parseOptions(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	log := slog.New(slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: opts.level()}))
	klog.SetSlogLogger(log)
	if os.Getpid() == 1 {
		if err := process.BecomeInit(); err != nil {
			return err
		}
	}
	// The work behind the calls goes on while they drain.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	telemetry, err := newTelemetry(ctx)
	defer telemetry.stop()
	if err != nil {
		return err
	}
	s, err := newService(life, opts, log, telemetry)
	if err != nil {
		return err
	}
	defer s.close()
	s.warmUp(ctx)
	return serve(ctx, s)
}

func serve(ctx context.Context, s *service) error {
	security, err := s.opts.tls.serverOptions()
	if err != nil {
		return err
	}
	server := grpc.NewServer(append(security,
		evaluator.MaxRequestSize(s.opts.maxMessage),
		grpc.StaticStreamWindowSize(4<<20),
		grpc.StaticConnWindowSize(16<<20),
		grpc.NumStreamWorkers(16),
	)...)
	health := new(evaluator.Health)
	grpc_health_v1.RegisterHealthServer(server, health)
	porchpb.RegisterFunctionEvaluatorServer(server, s)
	reflection.Register(server)
	listener, err := new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", ":"+strconv.Itoa(s.opts.port))
	if err != nil {
		return fmt.Errorf("cannot serve: %w", err)
	}
	s.log.Info("serving", "version", version.Version, "port", s.opts.port, "harden", s.opts.harden)
	drained := make(chan struct{})
	context.AfterFunc(ctx, func() {
		// Porch does not retry, so it is sent away only once the Service leads elsewhere.
		s.log.Info("draining")
		health.Shutdown()
		time.Sleep(s.opts.shutdownDelay)
		server.GracefulStop()
		close(drained)
	})
	if err := server.Serve(listener); err != nil {
		return err
	}
	<-drained
	return nil
}
