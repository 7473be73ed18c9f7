package dial

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// logRequest logs a unary gRPC call. It logs only the status code, because the message may quote a function's output.
func (t Target) logRequest(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	log := klog.FromContext(ctx).V(6)
	log.Info("Sending a gRPC request to the pod", "method", method, "podUID", t.PodUID)
	err := invoke(ctx, method, request, reply, conn, opts...)
	log.Info("The gRPC request ended", "method", method, "podUID", t.PodUID, "code", status.Code(err))
	return err
}

// logStream logs the start of a streaming gRPC call.
func (t Target) logStream(
	ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption,
) (grpc.ClientStream, error) {
	klog.FromContext(ctx).V(6).Info("Sending a gRPC request to the pod", "method", method, "podUID", t.PodUID)
	return open(ctx, desc, conn, method, opts...)
}
