package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/lru"

	"go.opentelemetry.io/otel/attribute"
	otelcodes "go.opentelemetry.io/otel/codes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// maxCalls bounds the calls in the runner, for all functions together.
const maxCalls = 1024

type (
	request  = porchpb.EvaluateFunctionRequest
	response = porchpb.EvaluateFunctionResponse
)

// A service answers EvaluateFunction.
type service struct {
	porchpb.UnimplementedFunctionEvaluatorServer
	opts      *options
	log       *slog.Logger
	telemetry *telemetry
	registry  *registry
	tags      *cache[[]string]
	// binaries and pods are nil when their runtime is disabled.
	binaries *binaries
	pods     *pods
	active   atomic.Int32
}

func newService(life context.Context, opts *options, log *slog.Logger, t *telemetry) (*service, error) {
	registry, err := newRegistry(opts)
	if err != nil {
		return nil, err
	}
	s := &service{opts: opts, log: log, telemetry: t, registry: registry, tags: newCache[[]string](life, log)}
	if opts.useExec {
		if s.binaries, err = newBinaries(opts); err != nil {
			return nil, err
		}
	}
	cluster := &pods{opts: opts, log: log, warn: warnOnce(log), telemetry: t, registry: registry, binaries: s.binaries}
	if opts.usePods {
		s.pods = cluster
		return s, s.pods.start(life)
	}
	if opts.useExec {
		cluster.followBinaries(life)
	}
	return s, nil
}

// warnOnce spares the log a template's warning for each function that uses it.
func warnOnce(log *slog.Logger) func(string) {
	var mu sync.Mutex
	said := lru.New(256)
	return func(warning string) {
		mu.Lock()
		defer mu.Unlock()
		if _, isRepeated := said.Get(warning); !isRepeated {
			said.Add(warning, true)
			log.Warn(warning)
		}
	}
}

func (s *service) close() {
	if s.pods != nil {
		s.pods.pool.Close()
	}
}

func (s *service) EvaluateFunction(ctx context.Context, req *request) (*response, error) {
	begun := time.Now()
	ctx, span := s.telemetry.startSpan(ctx, "evaluator.FunctionEvaluator/EvaluateFunction")
	defer span.End()
	span.SetAttributes(attribute.String("fnrunner.image", req.GetImage()))
	reply, kind, err := s.evaluate(ctx, req)
	if err != nil {
		err = toStatus(remedies.Add(err))
		span.SetStatus(otelcodes.Error, status.Code(err).String())
	}
	took := time.Since(begun)
	s.telemetry.calls.WithLabelValues(string(kind), status.Code(err).String()).Inc()
	s.telemetry.latency.WithLabelValues(string(kind)).Observe(took.Seconds())
	s.logCall(ctx, req, reply, err, slog.String("evaluator", string(kind)), slog.Duration("took", took))
	return reply, err
}

func (s *service) logCall(ctx context.Context, req *request, reply *response, err error, more ...slog.Attr) {
	facts := []slog.Attr{slog.String("image", req.GetImage()), slog.String("code", status.Code(err).String())}
	facts = append(facts, more...)
	withContents := s.opts.logLevel >= logContents
	level := slog.LevelDebug
	if err != nil {
		level = slog.LevelWarn
	}
	// A function's stderr and results may quote resources, so only the caller gets them.
	if err != nil && (status.Code(err) != codes.Internal || withContents) {
		facts = append(facts, slog.String("error", status.Convert(err).Message()))
	}
	if withContents {
		facts = append(facts,
			slog.String("input", string(req.GetResourceList())),
			slog.String("output", string(reply.GetResourceList())))
	}
	s.log.LogAttrs(ctx, level, "call", facts...)
}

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

// evaluate also names the evaluator that took the call.
func (s *service) evaluate(ctx context.Context, req *request) (*response, kind, error) {
	defer s.active.Add(-1)
	if s.active.Add(1) > maxCalls {
		return nil, noEvaluator, fmt.Errorf("%w: the runner has %d calls", pool.ErrOverloaded, maxCalls)
	}
	if err := evaluator.CheckSize("request", len(req.GetResourceList()), s.opts.maxMessage); err != nil {
		return nil, noEvaluator, err
	}
	if req.GetExecPath() != "" {
		reply, err := s.evaluatePath(ctx, req)
		return reply, execKind, err
	}
	if script.Is(req.GetImage()) && (!s.opts.allowScripts || s.pods == nil) {
		return nil, scriptKind, status.Errorf(codes.PermissionDenied,
			"%s runs a script, which this runner does only with --allow-scripts and its pod evaluator", req.GetImage())
	}
	function, err := s.open(ctx, engine.Name{Image: req.GetImage(), Tag: req.GetTag()})
	if err != nil {
		return nil, noEvaluator, err
	}
	reply, err := s.call(ctx, function, function.name, req)
	if err != nil && function.kind == podKind {
		err = inPorchsWords(function.name, err)
	}
	return reply, function.kind, err
}

func (s *service) evaluatePath(ctx context.Context, req *request) (*response, error) {
	if s.binaries == nil {
		return nil, evaluator.Errorf(evaluator.NotFound, "no evaluator is enabled for the function %q", req.GetImage())
	}
	binary, err := s.binaries.atPath(req.GetExecPath())
	if err != nil {
		return nil, err
	}
	return s.call(ctx, binary, req.GetImage(), req)
}

func (s *service) call(ctx context.Context, function evaluator.Evaluator, name string, req *request) (*response, error) {
	out, err := function.Evaluate(ctx, evaluator.CallOf(ctx, req))
	if err != nil {
		return nil, err
	}
	return out.Reply(name, req.GetResourceList(), s.opts.maxMessage)
}

// inPorchsWords begins a pod's error with the phrases that Porch's users search for.
func inPorchsWords(name string, err error) error {
	if evaluator.KindOf(err) == evaluator.Infrastructure && status.Code(err) == codes.Unknown {
		err = fmt.Errorf("unable to get the grpc client to the pod: %w", err)
	}
	return fmt.Errorf("unable to evaluate %s with pod evaluator: %w", name, err)
}
