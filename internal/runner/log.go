package runner

import (
	"context"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	// logContents is the --log-level from which whole ResourceLists are logged, as in Porch.
	logContents = 4
	// maxVerbosity caps -v. Above it, client-go logs the bodies of requests, which may hold a Secret.
	maxVerbosity = 6
)

// newLoggers returns the runner's own log, which follows Porch's --log-level, and the
// logger of the engine, the registry lookups and client-go, which follows -v. Both write JSON.
func newLoggers(stderr io.Writer, o *options) (*slog.Logger, logr.Logger) {
	levels := []slog.Level{slog.LevelError, slog.LevelWarn, slog.LevelInfo, slog.LevelDebug}
	level := levels[min(max(o.logLevel, 0), len(levels)-1)]
	// logr writes V(n) at the slog level -n.
	libraryLevel := max(level, slog.LevelInfo)
	if o.verbosity > 0 {
		libraryLevel = slog.Level(-min(o.verbosity, maxVerbosity))
	}
	own := slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: level})
	library := slog.NewJSONHandler(stderr, &slog.HandlerOptions{Level: libraryLevel})
	return slog.New(own), logr.FromSlogHandler(library)
}

func (s *service) logError(message string, err error) {
	s.log.Error(message, "error", remedies.Add(kube.Explain(err)).Error())
}

// warnOnce logs a template's warning once, and not for each function that uses the template.
func (s *service) warnOnce(warning string) {
	if _, isRepeated := s.warned.Get(warning); !isRepeated {
		s.warned.Add(warning, true)
		s.log.Warn(warning)
	}
}

// observe logs and counts the pool's events.
func (s *service) observe(event pool.Event) {
	switch {
	case event.Kind == pool.Created:
		s.telemetry.coldStarts.Inc()
		s.log.Info("created a pod", "image", event.Image, "pod", event.Pod)
	case event.Kind == pool.Busy:
		s.log.Debug("waiting for a busy pod", "image", event.Image, "pod", event.Pod)
	case event.Obstacle != "":
		s.log.Warn("waiting for a pod", "image", event.Image, "pod", event.Pod, "reason", event.Obstacle)
	}
}

// maxLoggedText bounds each field of a call's log line that the caller chooses.
const maxLoggedText = 2 << 10

// A callRecord collects the facts about one call, for its log line and its metrics.
type callRecord struct {
	begun time.Time
	kind  evaluatorKind
	// image is the function's full name once that is resolved, and until then the name in the request.
	image string
	// digest is set by the digest source, which the engine may still be calling after the call has ended.
	digest atomic.Pointer[string]
}

type callRecordKey struct{}

// recordCall returns a new record, and a context through which recordDigest finds it.
func recordCall(ctx context.Context, req *request) (context.Context, *callRecord) {
	record := &callRecord{begun: time.Now(), kind: noKind, image: req.GetImage()}
	return context.WithValue(ctx, callRecordKey{}, record), record
}

// recordDigest notes the digest that a call's tag was resolved to. It does nothing outside a call.
func recordDigest(ctx context.Context, digest string) {
	if record, ok := ctx.Value(callRecordKey{}).(*callRecord); ok {
		record.digest.Store(&digest)
	}
}

// imageDigest returns the digest that the call's pod was pinned to. It is "" for a local binary,
// and for an image that is never looked up.
func (r *callRecord) imageDigest() string {
	if resolved := r.digest.Load(); resolved != nil {
		return *resolved
	}
	if r.kind != podKind {
		return ""
	}
	_, _, written := image.Split(r.image)
	return written
}

// logCall writes a call's one log line. A failure is a warning.
func (s *service) logCall(ctx context.Context, record *callRecord, req *request, reply *response, err error) {
	bounded := func(key, value string) slog.Attr {
		return slog.String(key, string(evaluator.Clip([]byte(value), maxLoggedText)))
	}
	address, subject := callerOf(ctx)
	attrs := []slog.Attr{
		bounded("image", record.image),
		slog.String("digest", record.imageDigest()),
		slog.String("caller", address),
		slog.String("code", status.Code(err).String()),
		slog.String("evaluator", string(record.kind)),
		slog.Duration("took", time.Since(record.begun)),
	}
	if subject != "" {
		attrs = append(attrs, bounded("certificate", subject))
	}
	if req.GetExecPath() != "" {
		attrs = append(attrs, bounded("execPath", req.GetExecPath()))
	}
	level := slog.LevelInfo
	if err != nil {
		level = slog.LevelWarn
	}
	withContents := s.opts.logLevel >= logContents
	// An Internal error holds the function's stderr and results, which may quote resources.
	if err != nil && (status.Code(err) != codes.Internal || withContents) {
		attrs = append(attrs, bounded("error", status.Convert(err).Message()))
	}
	if withContents {
		attrs = append(attrs,
			slog.String("input", string(req.GetResourceList())),
			slog.String("output", string(reply.GetResourceList())))
	}
	s.log.LogAttrs(ctx, level, "call", attrs...)
}

// callerOf returns the caller's network address, and the subject of its client certificate if that was verified.
// It uses nothing that a caller could merely claim, such as a header.
func callerOf(ctx context.Context) (address, subject string) {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return "", ""
	}
	if info, ok := caller.AuthInfo.(credentials.TLSInfo); ok && len(info.State.VerifiedChains) > 0 {
		subject = info.State.VerifiedChains[0][0].Subject.String()
	}
	return caller.Addr.String(), subject
}
