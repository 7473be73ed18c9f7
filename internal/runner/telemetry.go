package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

// telemetry holds the runner's metrics and tracer, which the OTEL_* variables configure.
type telemetry struct {
	registry   *prometheus.Registry
	calls      *prometheus.CounterVec
	imageCalls *prometheus.CounterVec
	images     imageLabels
	latency    *prometheus.HistogramVec
	coldStarts prometheus.Counter
	tracer     trace.Tracer
	stops      []func(context.Context) error
}

func newTelemetry(ctx context.Context) (*telemetry, error) {
	t := &telemetry{registry: prometheus.NewRegistry(), tracer: noop.NewTracerProvider().Tracer("")}
	t.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	metrics := promauto.With(t.registry)
	t.calls = metrics.NewCounterVec(
		prometheus.CounterOpts{Name: "fnrunner_calls_total", Help: "Calls, by evaluator and gRPC code."},
		[]string{"evaluator", "code"},
	)
	t.imageCalls = metrics.NewCounterVec(
		prometheus.CounterOpts{Name: "fnrunner_image_calls_total", Help: "Calls, by image and gRPC code."},
		[]string{"image", "code"},
	)
	t.latency = metrics.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "fnrunner_call_duration_seconds",
		Help:    "Time from a call's arrival to its answer.",
		Buckets: prometheus.ExponentialBuckets(0.002, 3, 11),
	}, []string{"evaluator"})
	t.coldStarts = metrics.NewCounter(
		prometheus.CounterOpts{Name: "fnrunner_cold_starts_total", Help: "Pods that this replica created."},
	)
	return t, errors.Join(t.serveMetrics(ctx), t.exportTraces(ctx))
}

// countCall adds a call that has ended to the metrics.
func (t *telemetry) countCall(record *callRecord, code codes.Code) {
	t.calls.WithLabelValues(string(record.kind), code.String()).Inc()
	t.latency.WithLabelValues(string(record.kind)).Observe(time.Since(record.begun).Seconds())
	t.imageCalls.WithLabelValues(t.images.labelFor(record.image, code == codes.OK), code.String()).Inc()
}

// gauge adds a metric whose value is read at each scrape.
func (t *telemetry) gauge(name, help string, read func() int) {
	value := func() float64 { return float64(read()) }
	promauto.With(t.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
}

func (t *telemetry) serveMetrics(ctx context.Context) error {
	if os.Getenv("OTEL_METRICS_EXPORTER") != "prometheus" {
		return nil
	}
	address := net.JoinHostPort(cmp.Or(os.Getenv("OTEL_EXPORTER_PROMETHEUS_HOST"), "localhost"),
		cmp.Or(os.Getenv("OTEL_EXPORTER_PROMETHEUS_PORT"), "9464"))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("cannot serve metrics: %w", err)
	}
	server := &http.Server{Handler: promhttp.HandlerFor(t.registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }()
	t.stops = append(t.stops, server.Shutdown)
	return nil
}

func (t *telemetry) exportTraces(ctx context.Context) (err error) {
	if os.Getenv("OTEL_TRACES_EXPORTER") != "otlp" {
		return nil
	}
	var exporter sdktrace.SpanExporter
	if cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc" {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return fmt.Errorf("cannot export traces: %w", err)
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	t.tracer = provider.Tracer("fnrunner")
	t.stops = append(t.stops, provider.Shutdown)
	return nil
}

// startSpan continues the caller's trace. The returned context passes the trace on
// to the pod, even if the runner exports no spans.
func (t *telemetry) startSpan(ctx context.Context, name string) (context.Context, trace.Span) {
	propagator := propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	received := propagation.MapCarrier{}
	sent := propagation.MapCarrier{}
	for _, key := range propagator.Fields() {
		if values := metadata.ValueFromIncomingContext(ctx, key); len(values) > 0 {
			received[key] = values[0]
		}
	}
	ctx, span := t.tracer.Start(propagator.Extract(ctx, received), name, trace.WithSpanKind(trace.SpanKindServer))
	propagator.Inject(ctx, sent)
	return metadata.NewOutgoingContext(ctx, metadata.New(sent)), span
}

// stop flushes the spans, and stops serving metrics.
func (t *telemetry) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	for _, stop := range t.stops {
		_ = stop(ctx) // Ignore the error: the program is ending.
	}
}

const (
	// maxImageLabels bounds the values of the metrics' image label, since callers can name any number of images.
	maxImageLabels = 100
	// maxUnprovenLabels is how many of those may go to names that have never had a successful
	// call. Mistyped names therefore cannot take the place of the functions that are in use.
	maxUnprovenLabels = 20
	// otherImages is the label of every image that has none of its own.
	otherImages = "other"
)

// imageLabels chooses the values of the image label. An image keeps its value until the runner restarts.
type imageLabels struct {
	mu sync.Mutex
	// hasSucceeded has a key for each value, and says whether that image has had a successful call.
	hasSucceeded map[string]bool
	unproven     int
}

// labelFor returns an image's name without its digest, or otherImages.
func (l *imageLabels) labelFor(name string, succeeded bool) string {
	if _, err := image.Parse(name); err != nil {
		return otherImages
	}
	label, _, _ := strings.Cut(name, "@")
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.hasSucceeded == nil {
		l.hasSucceeded = map[string]bool{}
	}
	wasProven, isKnown := l.hasSucceeded[label]
	switch {
	case isKnown && !wasProven && succeeded:
		l.unproven--
	case isKnown:
	case len(l.hasSucceeded) >= maxImageLabels || (!succeeded && l.unproven >= maxUnprovenLabels):
		return otherImages
	case !succeeded:
		l.unproven++
	}
	l.hasSucceeded[label] = wasProven || succeeded
	return label
}
