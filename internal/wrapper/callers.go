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

// admitCaller refuses calls from the network if the pod takes them only through port-forward. It runs before
// a request's body is read. Health checks are always allowed, because the kubelet sends them.
func (c *config) admitCaller(ctx context.Context, info *tap.Info) (context.Context, error) {
	if !c.loopbackOnly || throughPortForward(ctx) || strings.HasPrefix(info.FullMethodName, "/grpc.health.v1.Health/") {
		return ctx, nil
	}
	return nil, status.Errorf(codes.PermissionDenied,
		"this pod takes calls only through port-forward; to open it to the cluster, declare the containerPort %d", c.port)
}

// authorize requires port-forward or the pod's token for any call that can choose what code runs. That is every
// call to a pod with a token, such as a script's or a runner's, and any call that sets variables, such as LD_PRELOAD.
func (c *config) authorize(ctx context.Context, begin *pb.Begin) error {
	knowsToken := c.token != "" && subtle.ConstantTimeCompare([]byte(begin.GetToken()), []byte(c.token)) == 1
	choosesCode := c.token != "" || len(begin.GetEnv()) > 0
	if !choosesCode || knowsToken || throughPortForward(ctx) {
		return nil
	}
	return status.Error(codes.PermissionDenied,
		"this pod's calls, and any with environment variables, are accepted only through port-forward, or with the pod's token")
}

// throughPortForward reports whether the caller's address is 127.0.0.1 or ::1. Other loopback
// addresses do not count, because Istio relays other pods' traffic from 127.0.0.6.
func throughPortForward(ctx context.Context) bool {
	caller, ok := peer.FromContext(ctx)
	if !ok {
		return false
	}
	addr, ok := caller.Addr.(*net.TCPAddr)
	return ok && (addr.IP.Equal(net.IPv4(127, 0, 0, 1)) || addr.IP.Equal(net.IPv6loopback))
}
