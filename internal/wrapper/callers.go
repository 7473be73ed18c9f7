package wrapper

import (
	"context"
	"crypto/subtle"
	"net"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	pb "github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// admitCaller runs before a request's body is read. Anybody may ask for health, since the kubelet must.
func (f *function) admitCaller(ctx context.Context, info *tap.Info) (context.Context, error) {
	if !f.loopbackOnly || throughPortForward(ctx) || strings.HasPrefix(info.FullMethodName, "/grpc.health.v1.Health/") {
		return ctx, nil
	}
	return nil, status.Errorf(codes.PermissionDenied,
		"this pod takes calls only through port-forward; to open it to the cluster, declare the containerPort %d", f.port)
}

// authorize guards the calls that choose what code runs: those to a pod with a
// token, such as a script's or a runner's, and those with an environment (LD_PRELOAD).
func (f *function) authorize(ctx context.Context, begin *pb.Begin) error {
	knowsToken := f.token != "" && subtle.ConstantTimeCompare([]byte(begin.GetToken()), []byte(f.token)) == 1
	choosesCode := f.token != "" || len(begin.GetEnv()) > 0
	if !choosesCode || knowsToken || throughPortForward(ctx) {
		return nil
	}
	return status.Error(codes.PermissionDenied,
		"this pod's calls, and any with environment variables, are accepted only through port-forward, or with the pod's token")
}

// throughPortForward does not count 127.0.0.6, from which Istio relays other pods' traffic.
func throughPortForward(ctx context.Context) bool {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return false
	}
	addr, ok := caller.Addr.(*net.TCPAddr)
	return ok && (addr.IP.Equal(net.IPv4(127, 0, 0, 1)) || addr.IP.Equal(net.IPv6loopback))
}
