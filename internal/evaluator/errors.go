package evaluator

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// Kind tells a caller what to do about an error.
type Kind = wrapperpb.Failure_Kind

const (
	// Infrastructure means that the cluster, a registry or a connection failed.
	Infrastructure = wrapperpb.Failure_INFRASTRUCTURE
	// NotFound means that this evaluator does not have the function.
	NotFound = wrapperpb.Failure_NOT_FOUND
	// Failed means that the function is at fault. It is never retried.
	Failed = wrapperpb.Failure_FAILED
	// TimedOut means that the function or the caller ran out of time.
	TimedOut = wrapperpb.Failure_TIMED_OUT
)

// An Error is a call's failure. If the function ran, Outcome has its output so far.
type Error struct {
	Kind    Kind
	Err     error
	Outcome Outcome
	// silent is set if the only fault is that the function wrote no data.
	silent bool
}

// Errorf returns an Error of the given kind.
func Errorf(kind Kind, format string, args ...any) *Error {
	return &Error{Kind: kind, Err: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// KindOf returns an error's Kind. Any error that is neither an Error nor a deadline is Infrastructure.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return TimedOut
	}
	return Infrastructure
}

// These bound the texts in a status, which travels in an HTTP/2 trailer that proxies limit to about 60 kB.
const (
	maxMessage = 15 << 10
	// maxResults applies once to the results in the message, and once to those in the details.
	maxResults         = 12 << 10
	maxStderrInMessage = 2 << 10
	maxStderrInDetails = 6 << 10
)

// ToStatus turns an error into the gRPC status that Porch expects, with
// details from which FromStatus restores it.
func ToStatus(err error) error {
	failure := &wrapperpb.Failure{Kind: KindOf(err)}
	if e, ok := errors.AsType[*Error](err); ok {
		failure.Silent = e.silent
		failure.ExitCode = int32(e.Outcome.ExitCode)
		failure.Stderr = Clip(e.Outcome.Stderr, maxStderrInDetails)
		failure.Results = resultsDetail(e.Outcome.Stdout)
	}
	code := status.Code(err)
	switch {
	case failure.Kind == NotFound:
		code = codes.NotFound
	case failure.Kind == Failed:
		code = codes.Internal
	case failure.Kind == TimedOut:
		code = codes.DeadlineExceeded
	case errors.Is(err, context.Canceled):
		code = codes.Canceled
	}
	message := strings.TrimPrefix(err.Error(), fmt.Sprintf("rpc error: code = %s desc = ", code))
	s := status.New(code, strings.ToValidUTF8(string(Clip([]byte(message), maxMessage)), "?"))
	if detailed, err := s.WithDetails(failure); err == nil {
		s = detailed
	}
	return s.Err()
}

// FromStatus undoes ToStatus. Errors from other servers get a kind by their
// code, and errors of the transport are returned as they are.
func FromStatus(err error) error {
	s := status.Convert(err)
	message := errors.New(s.Message())
	for _, detail := range s.Details() {
		if f, ok := detail.(*wrapperpb.Failure); ok && f.GetKind() != Infrastructure {
			outcome := Outcome{Stdout: f.GetResults(), Stderr: f.GetStderr(), ExitCode: int(f.GetExitCode())}
			return &Error{Kind: f.GetKind(), Err: message, Outcome: outcome, silent: f.GetSilent()}
		}
	}
	switch s.Code() {
	case codes.NotFound:
		return &Error{Kind: NotFound, Err: message}
	case codes.DeadlineExceeded:
		return &Error{Kind: TimedOut, Err: message}
	case codes.Internal:
		// gRPC uses this code for a broken stream too. Only the text shows that Porch's own wrapper means a failed function.
		if strings.Contains(s.Message(), "function") {
			return &Error{Kind: Failed, Err: message}
		}
	}
	return statusError{s: s}
}

// statusError keeps a status's code and drops gRPC's prefix from its text.
type statusError struct{ s *status.Status }

func (e statusError) Error() string              { return e.s.Message() }
func (e statusError) GRPCStatus() *status.Status { return e.s }

// Clip shortens text to about limit bytes by cutting out its middle.
func Clip(text []byte, limit int) []byte {
	if len(text) <= limit {
		return text
	}
	half := limit / 2
	return fmt.Appendf(nil, "%s\n[%d bytes left out]\n%s", text[:half], len(text)-2*half, text[len(text)-half:])
}
