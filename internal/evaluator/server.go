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

// This file has what the wrapper and the runner share, as servers of Porch's protocol.

// sizeSlack is how far past the limit gRPC still reads a request, so that CheckSize can give a clear error.
// It also leaves room for the messages of fnrunner's own protocol.
const sizeSlack = 2 << 20

// MaxRequestSize makes a server refuse a request that is far over the limit, without reading it.
func MaxRequestSize(limit int) grpc.ServerOption { return grpc.MaxRecvMsgSize(limit + sizeSlack) }

// CheckSize refuses a message that is over the limit. The wrapper and the runner both take that from the flag that it names.
func CheckSize(what string, size, limit int) error {
	if size <= limit {
		return nil
	}
	return statusError{s: status.Newf(codes.ResourceExhausted,
		"the %s has %d bytes, over the limit of %d; raise --max-request-body-size", what, size, limit)}
}

// CallOf converts a request to a Call. If the caller's deadline is later than DefaultTimeout, the function may run until then.
func CallOf(ctx context.Context, req *porchpb.EvaluateFunctionRequest) Call {
	call := Call{Stdin: req.GetResourceList()}
	if deadline, ok := ctx.Deadline(); ok {
		call.Timeout = max(time.Until(deadline), DefaultTimeout)
	}
	return call
}

// Reply converts an Outcome to Porch's response. Anything but exit code 0 and a ResourceList is an error.
func (o Outcome) Reply(image string, limit int) (*porchpb.EvaluateFunctionResponse, error) {
	if err := o.asError(image); err != nil {
		return nil, err
	}
	if err := CheckSize("function's output", len(o.Stdout), limit); err != nil {
		return nil, err
	}
	// The limit covers the log too, so shorten the log to fit. The 64 bytes are for Clip's note and the message's framing.
	reply := &porchpb.EvaluateFunctionResponse{ResourceList: o.Stdout}
	if room := limit - len(o.Stdout) - 64; room > 0 {
		reply.Log = Clip(o.Stderr, room)
	}
	return reply, nil
}

// Health is a gRPC health service that behaves as Porch's does. It answers for any service name, and a watch gets one answer.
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
