// Package wrapper is the server inside an evaluator pod.
//
// An init container runs `wrapper-server copy DIR` to put the binary on a
// volume. The function's container starts it from there, with the function's
// argv after "--". It serves Porch's protocol, fnrunner's and gRPC health, and
// starts one process for each call. After each call it puts every writable
// mount back as it was. It must start in any image under any uid,
// so it relies on no file of the image and imports nothing of Kubernetes.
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

// Run serves until ctx ends or the pod has been idle for long enough, and then
// finishes the calls that it has accepted. The name in args[0] may ask for one of
// the two programs that Porch's manifests expect beside the wrapper.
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
	if len(args) == 1 && args[0] == "echo" { // the function with which a cluster is tested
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
	if cfg.concurrency == 1 { // more threads would only wake each other
		runtime.GOMAXPROCS(1)
	}
	listener, err := listen(ctx, cfg.port)
	if err != nil {
		return err
	}
	return serve(ctx, listener, stderr, cfg)
}

// Serve is Run for a wrapper inside another program. It changes nothing that is process-wide.
func Serve(ctx context.Context, listener net.Listener, stderr io.Writer, args, environ []string) error {
	cfg, err := parseConfig(args, environ, stderr)
	if err != nil {
		return err
	}
	return serve(ctx, listener, stderr, cfg)
}

func serve(ctx context.Context, listener net.Listener, stderr io.Writer, cfg config) error {
	log := slog.New(slog.NewTextHandler(stderr, &slog.HandlerOptions{Level: cfg.logLevel()}))
	fn, err := newFunction(cfg, log)
	if err != nil {
		return err
	}
	checks := new(evaluator.Health)
	calls := grpc.NewServer(
		evaluator.MaxRequestSize(cfg.maxMessage),
		grpc.InTapHandle(fn.admitCaller),
		// A fixed window spares each call the pings that would size one.
		grpc.StaticStreamWindowSize(4<<20), grpc.StaticConnWindowSize(16<<20),
		// A caller that vanished must not keep its turn.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: 30 * time.Second, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
	)
	defer calls.Stop()
	grpc_health_v1.RegisterHealthServer(calls, checks)
	porchpb.RegisterFunctionEvaluatorServer(calls, porchService{fn: fn})
	wrapperpb.RegisterWrapperServer(calls, runService{fn: fn})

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
	case <-fn.gate.retired:
		log.Info("retiring")
	}
	checks.Shutdown()
	drain(calls, fn.gate)
	return nil
}

func listen(ctx context.Context, port int) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, fmt.Errorf("cannot serve: %w", err)
	}
	return listener, nil
}

// drain waits for the calls, and then briefly for their replies to leave.
func drain(server *grpc.Server, gate *gate) {
	stopped := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(stopped)
	}()
	<-gate.close()
	select {
	case <-stopped:
	case <-time.After(30 * time.Second):
	}
}

// LeaveReason tells the kubelet why the wrapper exits, so that the pod's status has it. Outside a pod it does nothing.
func LeaveReason(reason error) {
	log, err := os.OpenFile("/dev/termination-log", os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return
	}
	defer log.Close()
	fmt.Fprint(log, reason)
}
