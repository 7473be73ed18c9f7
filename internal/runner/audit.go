package runner

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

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
