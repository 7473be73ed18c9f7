package evaluator

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/porchpb"
)

// sizeSlack is how far past the limit a request is still read, so that the error can name the flag.
// It also leaves room for the messages of our own protocol.
const sizeSlack = 2 << 20

// MaxRequestSize has a server refuse a request that is well over the limit by its header, unread.
func MaxRequestSize(limit int) grpc.ServerOption { return grpc.MaxRecvMsgSize(limit + sizeSlack) }

// CheckSize refuses a message of Porch's protocol that is over the limit.
func CheckSize(what string, size, limit int) error {
	if size <= limit {
		return nil
	}
	return statusError{s: status.Newf(codes.ResourceExhausted,
		"the %s has %d bytes, over the limit of %d; raise --max-request-body-size", what, size, limit)}
}

// CallOf returns the call in a request. A caller with a deadline is given all of it.
func CallOf(ctx context.Context, req *porchpb.EvaluateFunctionRequest) Call {
	call := Call{Stdin: req.GetResourceList()}
	if deadline, ok := ctx.Deadline(); ok {
		call.Timeout = max(time.Until(deadline), DefaultTimeout)
	}
	return call
}

// Reply returns the outcome of a call in Porch's protocol, where anything but success is an error.
func (o Outcome) Reply(image string, _ []byte, limit int) (*porchpb.EvaluateFunctionResponse, error) {
	if err := o.asError(image); err != nil {
		return nil, err
	}
	if err := CheckSize("function's output", len(o.Stdout), limit); err != nil {
		return nil, err
	}
	// The caller's limit covers the log as well, which must not be what breaks it.
	reply := &porchpb.EvaluateFunctionResponse{ResourceList: o.Stdout}
	if room := limit - len(o.Stdout) - 64; room > 0 {
		reply.Log = Clip(o.Stderr, room)
	}
	return reply, nil
}

// Health answers as Porch's does: for any service's name, and a watch only once.
type Health struct {
	grpc_health_v1.UnimplementedHealthServer
	down atomic.Bool
}

// Shutdown makes every later answer NOT_SERVING.
func (h *Health) Shutdown() { h.down.Store(true) }

func (h *Health) Check(
	context.Context, *grpc_health_v1.HealthCheckRequest,
) (*grpc_health_v1.HealthCheckResponse, error) {
	if h.down.Load() {
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
}

func (h *Health) Watch(req *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	reply, _ := h.Check(stream.Context(), req)
	return stream.Send(reply)
}
