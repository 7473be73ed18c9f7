// Package runner is fnrunner-server, the gRPC service that replaces Porch's function runner.
//
// A call runs a local binary if one is configured for its image (binaries.go). Otherwise it goes to a
// pod, through the same engine that the plugin uses. The runner differs from the plugin in living long,
// so it gives the engine sources that it keeps up to date:
//
//   - Templates and FunctionConfigs are polled (reload.go). Each change makes a new generation of the
//     config and the engine (functions.go).
//   - A tag's digest is looked up again by the first call after --tag-ttl (digests.go).
//
// Both keep their last good answer through an outage, so a call to a warm pod needs neither the API
// server nor a registry. Replicas share pods by name, and need only the RBAC permissions of Porch's runner.
package runner

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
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
	log, libraryLog := newLoggers(stderr, opts)
	// As klog's global logger, it also serves each context that has no logger of its own.
	klog.SetLoggerWithOptions(libraryLog, klog.ContextualLogger(true))
	if os.Getpid() == 1 {
		if err := process.BecomeInit(); err != nil {
			return err
		}
	}
	// Background work must go on after ctx ends, while the accepted calls finish.
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	telemetry, err := newTelemetry(ctx)
	defer telemetry.stop()
	if err != nil {
		return err
	}
	// A runner without pods reads FunctionConfigs if it has a cluster, and does without them if not.
	cluster, err := findCluster()
	if err != nil && opts.usePods {
		return fmt.Errorf("the pod evaluator needs a cluster: %w", err)
	}
	s, err := newService(life, opts, cluster, log, telemetry)
	if err != nil {
		return err
	}
	defer s.close()
	s.warmUp(ctx)
	return serve(ctx, s)
}

// serve listens until ctx ends, and returns when the last call has finished.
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
		// Porch does not retry, so keep serving until the Service's endpoints no longer include this replica.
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
