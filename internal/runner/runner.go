// Package runner is fnrunner-server, the gRPC service that replaces Porch's function runner.
//
// A call runs a local binary if one is configured for its image (binaries.go). Otherwise it goes to a
// pod, through the same engine that the plugin uses. The runner differs from the plugin in living long,
// so it gives the engine sources that it keeps up to date:
//
//   - Templates and FunctionConfigs are polled (reload.go). Each change makes a new generation of the
//     config and the engine (functions.go).
//   - A tag's digest is looked up again by the first call after --tag-ttl (registry.go). If that fails, so does the call.
//
// The config keeps its last good version through an outage, so a call to a warm pod needs no API
// server. Replicas share pods by name, and need only the RBAC permissions of Porch's runner.
package runner

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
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

// A cluster holds the runner's clients for the API server.
type cluster struct {
	core    *kube.Client
	dynamic dynamic.Interface
	// ownNamespace is where the runner itself runs, and where --function-pod-template is read.
	ownNamespace string
}

// findCluster uses the kubeconfig, or else the pod's ServiceAccount. It makes no request.
func findCluster() (*cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	namespace, _ := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace") // Only a pod has this file.
	return newCluster(config, cmp.Or(strings.TrimSpace(string(namespace)), "porch-system"))
}

func newCluster(config *rest.Config, ownNamespace string) (*cluster, error) {
	config.QPS = 100
	config.Burst = 200
	// Ignore the proxy variables, which are meant for registries.
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	core, err := kube.NewClient(config)
	if err != nil {
		return nil, err
	}
	dynamicClient, err := dynamic.NewForConfig(config)
	return &cluster{core: core, dynamic: dynamicClient, ownNamespace: ownNamespace}, err
}
