package runner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/lru"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	// maxCalls bounds the calls in the runner, for all functions together.
	maxCalls = 1024
	// startBackoff is how long calls fail at once, with the same error, after a pod has failed to start.
	startBackoff = 2 * time.Second
)

type (
	request  = porchpb.EvaluateFunctionRequest
	response = porchpb.EvaluateFunctionResponse
)

// A service implements Porch's FunctionEvaluator.
type service struct {
	porchpb.UnimplementedFunctionEvaluatorServer
	opts      *options
	log       *slog.Logger
	telemetry *telemetry
	started   time.Time

	binaries binaries
	registry *registry
	// cluster may be nil if pods are disabled. pool is then nil in any case.
	cluster *cluster
	pool    *pool.Pool

	current     atomic.Pointer[generation]
	activeCalls atomic.Int32
	// warned holds the warnings that have been logged.
	warned *lru.Cache
}

// newService reads the config once, and then keeps it and the pods up to date until life ends.
func newService(life context.Context, opts *options, c *cluster, log *slog.Logger, t *telemetry) (*service, error) {
	registry, registryErr := newRegistry(life, opts, c, log)
	binaries, binariesErr := newBinaries(opts)
	if err := errors.Join(registryErr, binariesErr); err != nil {
		return nil, err
	}
	s := &service{
		opts:      opts,
		log:       log,
		telemetry: t,
		started:   time.Now(),
		binaries:  binaries,
		registry:  registry,
		cluster:   c,
		warned:    lru.New(cacheSize),
	}
	initial := new(config)
	if opts.usePods {
		s.startPool(life)
		initial = &config{clusterTemplateErr: errNotRead, templateErr: errNotRead, functionsErr: errNotRead}
	}
	s.use(initial)
	if c != nil {
		s.reload(life)
		go every(life, opts.reloadInterval, s.reload)
	}
	return s, nil
}

func (s *service) startPool(life context.Context) {
	s.pool = pool.New(pool.Options{
		Client:       s.cluster.core,
		Namespace:    s.opts.namespace,
		Router:       s.opts.router,
		Images:       s.registry,
		ReadyTimeout: s.opts.readyTimeout,
		Backoff:      startBackoff,
		Retries:      s.opts.retries,
		Observe:      s.observe,
	})
	s.telemetry.gauge("fnrunner_pods", "Pods that this replica is connected to.", func() int {
		connected, _ := s.pool.Load()
		return connected
	})
	s.telemetry.gauge("fnrunner_queue_length", "Calls that wait for a pod.", func() int {
		_, waiting := s.pool.Load()
		return waiting
	})
	go every(life, s.opts.scanInterval, s.scan)
}

// every calls do at each interval until ctx ends. The first call comes after one interval.
func every(ctx context.Context, interval time.Duration, do func(context.Context)) {
	_ = wait.PollUntilContextCancel(ctx, interval, false, func(ctx context.Context) (bool, error) {
		do(ctx)
		return false, nil
	})
}

func (s *service) close() {
	if s.pool != nil {
		s.pool.Close()
	}
}

// EvaluateFunction runs one call, and records it in the log, the metrics and the trace.
func (s *service) EvaluateFunction(ctx context.Context, req *request) (*response, error) {
	ctx, record := recordCall(ctx, req)
	ctx, span := s.telemetry.startSpan(ctx, "evaluator.FunctionEvaluator/EvaluateFunction")
	defer span.End()
	span.SetAttributes(attribute.String("fnrunner.image", req.GetImage()))
	reply, err := s.evaluate(ctx, req, record)
	if err != nil {
		err = toStatus(remedies.Add(err))
		span.SetStatus(otelcodes.Error, status.Code(err).String())
	}
	s.telemetry.countCall(record, status.Code(err))
	s.logCall(ctx, record, req, reply, err)
	return reply, err
}

// toStatus gives an error its gRPC code.
func toStatus(err error) error {
	switch {
	case errors.Is(err, pool.ErrOverloaded):
		return status.Error(codes.ResourceExhausted, err.Error()+"; try again later")
	case errors.Is(err, evaluator.ErrBusy):
		return status.Error(codes.ResourceExhausted, err.Error())
	case errors.Is(err, image.ErrNotAllowed):
		return status.Error(codes.PermissionDenied, err.Error())
	case problem.ReasonOf(err) == problem.InvalidImage:
		return status.Error(codes.InvalidArgument, err.Error())
	}
	return evaluator.ToStatus(err)
}

// evaluate runs one call. It notes in the record which function and evaluator took the call.
func (s *service) evaluate(ctx context.Context, req *request, record *callRecord) (*response, error) {
	defer s.activeCalls.Add(-1)
	if s.activeCalls.Add(1) > maxCalls {
		return nil, fmt.Errorf("%w: the runner has %d calls", pool.ErrOverloaded, maxCalls)
	}
	if err := evaluator.CheckSize("request", len(req.GetResourceList()), s.opts.maxMessage); err != nil {
		return nil, err
	}
	function, err := s.open(ctx, req)
	record.kind = cmp.Or(function.kind, noKind)
	if err != nil {
		return nil, err
	}
	record.image = function.name
	reply, err := s.call(ctx, function, req)
	if err != nil && function.kind == podKind {
		err = inPorchsWords(function.name, err)
	}
	return reply, err
}

func (s *service) call(ctx context.Context, function namedEvaluator, req *request) (*response, error) {
	out, err := function.Evaluate(ctx, evaluator.CallOf(ctx, req))
	if err != nil {
		return nil, err
	}
	if out.OutOfMemory { // A caller with --runner sees only the exit code and stderr.
		out.Stderr = bytes.TrimSpace(fmt.Appendf(out.Stderr, "\nfnrunner: %v", remedies.Add(evaluator.ErrOutOfMemory)))
	}
	return out.Reply(function.name, s.opts.maxMessage)
}

// inPorchsWords prefixes a pod's error with the phrases of Porch's runner, which its users search for.
func inPorchsWords(name string, err error) error {
	if evaluator.KindOf(err) == evaluator.Infrastructure && status.Code(err) == codes.Unknown {
		err = fmt.Errorf("unable to get the grpc client to the pod: %w", err)
	}
	return fmt.Errorf("unable to evaluate %s with pod evaluator: %w", name, err)
}
