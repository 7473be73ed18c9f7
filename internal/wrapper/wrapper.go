// Package wrapper is the gRPC server inside an evaluator pod.
//
// An init container runs `wrapper-server copy DIR` to put the binary on a volume. The function's container
// starts it from there, with the function's argv after "--". It serves Porch's protocol (porch.go), fnrunner's
// own (run.go) and gRPC health.
//
// A call waits at the gate for its turn, sends its input, and gets a new process from the executor. Its input and
// output count against the memory budget. After the call, the workspace restores every writable mount from a
// snapshot that was taken at start-up. If that fails, the wrapper exits, so no call ever finds another's files.
//
// The wrapper must start quickly, in any image and under any uid. So it needs no file of the image, and imports
// no Kubernetes package.
package wrapper

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

// Run is the wrapper-server program. It serves until ctx ends or the pod retires, and then finishes the calls that
// it has accepted. If args[0] is cp or grpc-health-probe, which Porch's manifests run, it acts as that program.
func Run(ctx context.Context, stderr io.Writer, args []string) error {
	name := filepath.Base(args[0])
	args = args[1:]
	switch name {
	case probeName:
		return probe(ctx, stderr, args)
	case "cp":
		return cp(args)
	}
	if len(args) == 2 && args[0] == "copy" {
		return copySelf(args[1])
	}
	if len(args) > 1 && args[0] == "seed" {
		return saveSeeds(args[1:])
	}
	if len(args) == 2 && args[0] == "reach" {
		return reach(ctx, os.Stdout, args[1])
	}
	if len(args) == 1 && args[0] == "echo" { // install and doctor test a cluster with this function.
		_, err := io.Copy(os.Stdout, os.Stdin)
		return err
	}
	cfg, err := parseConfig(args, os.Environ(), stderr)
	if errors.Is(err, flag.ErrHelp) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := process.BecomeInit(); err != nil {
		return err
	}
	if cfg.concurrency == 1 { // Use one thread for one call at a time, since more would only wake each other.
		runtime.GOMAXPROCS(1)
	}
	// Collect garbage early enough that a full memory budget still fits in the container.
	debug.SetMemoryLimit(cfg.memoryLimit / 4 * 3)
	listener, err := listen(ctx, cfg.port)
	if err != nil {
		return err
	}
	return serve(ctx, listener, stderr, cfg)
}

// Serve runs a wrapper inside another program, such as a test. Unlike Run, it changes no process-wide setting.
func Serve(ctx context.Context, listener net.Listener, stderr io.Writer, args, environ []string) error {
	cfg, err := parseConfig(args, environ, stderr)
	if err != nil {
		return err
	}
	return serve(ctx, listener, stderr, cfg)
}

func serve(ctx context.Context, listener net.Listener, stderr io.Writer, cfg config) error {
	log := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: cfg.logLevel()}))
	exec, err := newExecutor(cfg, log)
	if err != nil {
		return err
	}
	checks := new(evaluator.Health)
	calls := grpc.NewServer(
		evaluator.MaxRequestSize(cfg.maxMessage),
		grpc.InTapHandle(cfg.admitCaller),
		// Fixed flow-control windows save each call the pings with which gRPC would size them.
		grpc.StaticStreamWindowSize(4<<20), grpc.StaticConnWindowSize(16<<20),
		// Keepalive pings detect a caller that has vanished, so that it loses its turn.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	defer calls.Stop()
	grpc_health_v1.RegisterHealthServer(calls, checks)
	porchpb.RegisterFunctionEvaluatorServer(calls, porchService{executor: exec})
	wrapperpb.RegisterWrapperServer(calls, runService{executor: exec})

	failed := make(chan error, 2)
	go func() { failed <- calls.Serve(listener) }()
	if cfg.healthPort != 0 {
		probes := grpc.NewServer()
		defer probes.Stop()
		grpc_health_v1.RegisterHealthServer(probes, checks)
		healthListener, err := listen(ctx, cfg.healthPort)
		if err != nil {
			return err
		}
		go func() { failed <- probes.Serve(healthListener) }()
	}
	log.Info("serving", "version", version.Version, "port", cfg.port, "program", cfg.argv[0])

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		log.Info("draining")
	case <-exec.gate.retired.Done():
		log.Info("retiring")
	}
	checks.Shutdown()
	drain(calls, exec.gate)
	return nil
}

func listen(ctx context.Context, port int) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	return listener, nil
}

// drain waits until the accepted calls have ended, and then up to 30 seconds until their replies are sent.
func drain(server *grpc.Server, gate *gate) {
	stopped := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(stopped)
	}()
	gate.close()
	select {
	case <-stopped:
	case <-time.After(30 * time.Second):
	}
}

// WriteTerminationMessage puts the reason for the wrapper's exit into the pod's status. Outside a pod it does nothing.
func WriteTerminationMessage(reason error) {
	log, err := os.OpenFile("/dev/termination-log", os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return
	}
	defer log.Close()
	fmt.Fprint(log, reason)
}
