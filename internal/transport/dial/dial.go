// Package dial connects to the wrapper in a pod.
//
// A Route opens byte streams to one port of one pod. PortForward goes through the API server, and uses the
// port-forward's own streams, so that no local port is opened. An Address is a plain TCP connection.
//
// Connect makes a gRPC connection over a Route, and checks that the wrapper answers. Open skips that check, which
// saves two round trips to a pod that is known to be ready. A Conn never reconnects: if it is lost, its calls fail,
// and the caller decides whether the pod can still be used.
package dial

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// attemptLimit is the timeout of one attempt to connect.
const attemptLimit = 15 * time.Second

// errConnectionEnded keeps gRPC from reconnecting to a pod. The pod's container may have restarted with another
// image under the same UID, so the caller must read the pod again before it sends another call.
var errConnectionEnded = errors.New("the connection to the pod has ended")

// A Route opens connections to one port of one pod.
type Route interface {
	Open(ctx context.Context) (net.Conn, error)
	// Authority returns the HTTP/2 :authority for calls on this route. A proxy uses it to find the pod.
	Authority() string
	// Close frees what the route keeps between connections.
	Close()
}

// A Target describes the wrapper that a Route should lead to.
type Target struct {
	PodUID, Token, Image string
	// Ours is set if the pod is known to run fnrunner's wrapper. Porch's does not allow frequent keepalive pings.
	Ours bool
	// KeepWarm restarts the pod's idle clock.
	KeepWarm bool
}

// A Conn is a connection to a wrapper.
type Conn struct {
	evaluator.Client

	grpc     *grpc.ClientConn
	stream   net.Conn
	keepWarm bool
	received *atomic.Int64
}

// BytesReceived returns the number of bytes that have arrived from the pod.
func (c *Conn) BytesReceived() int64 { return c.received.Load() }

type countingConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countingConn) Read(data []byte) (int, error) {
	n, err := c.Conn.Read(data)
	c.received.Add(int64(n))
	return n, err
}

// Close ends the connection, but not its Route.
func (c *Conn) Close() {
	_ = c.grpc.Close()
	_ = c.stream.Close() // gRPC may not have taken it yet.
}

// Connect connects to a wrapper and checks that it answers. It makes one attempt, and may be called again with the same Route.
func Connect(ctx context.Context, route Route, target Target) (*Conn, error) {
	conn, err := newConn(ctx, route, target, Confirm)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Greet(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Open is like Connect, but does not wait to learn whether the wrapper is there.
// If it is not, the first call fails, and the Route must not be used again.
func Open(ctx context.Context, route Route, target Target) (*Conn, error) {
	return newConn(ctx, route, target, sendEagerly)
}

// A prepareFunc makes a new stream ready for gRPC.
type prepareFunc func(context.Context, net.Conn) (net.Conn, error)

func newConn(ctx context.Context, route Route, target Target, prepare prepareFunc) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	// Open the stream here and not in gRPC's dialer, which would turn its error into text.
	stream, err := route.Open(ctx)
	if err == nil {
		stream, err = prepare(ctx, stream)
	}
	if err != nil {
		klog.FromContext(ctx).V(6).Info("The pod does not answer yet", "podUID", target.PodUID, "err", err)
		return nil, err
	}
	var used atomic.Bool
	received := new(atomic.Int64)
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.CompareAndSwap(false, true) {
				return countingConn{Conn: stream, received: received}, nil
			}
			return nil, errConnectionEnded
		}),
		grpc.WithStaticStreamWindowSize(4 << 20), grpc.WithStaticConnWindowSize(16 << 20),
		grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(),
		grpc.WithUnaryInterceptor(target.logRequest), grpc.WithStreamInterceptor(target.logStream),
	}
	if target.Ours { // Pings detect a dead node, which sends no TCP reset.
		pings := keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}
		options = append(options, grpc.WithKeepaliveParams(pings))
	}
	client, err := grpc.NewClient("passthrough:///"+route.Authority(), options...)
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	client.Connect()
	_, inCluster := route.(Address)
	calls := evaluator.Client{
		Conn:     client,
		PodUID:   target.PodUID,
		Token:    target.Token,
		Image:    target.Image,
		Compress: !inCluster,
	}
	return &Conn{Client: calls, grpc: client, stream: stream, keepWarm: target.KeepWarm, received: received}, nil
}

// Greet checks that the wrapper answers, and returns its status. The status is nil for Porch's wrapper.
func (c *Conn) Greet(ctx context.Context) (*wrapperpb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	greeting, err := c.Status(ctx, &wrapperpb.StatusRequest{KeepWarm: c.keepWarm})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return nil, evaluator.FromStatus(err)
	}
	return greeting, nil
}

// An Address is the Route to a HOST:PORT.
type Address string

// Open connects by TCP.
func (a Address) Open(ctx context.Context) (net.Conn, error) {
	// The timeout is short, because a pod whose network is not up yet does not answer at all.
	return (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", string(a))
}

// Authority implements Route.
func (a Address) Authority() string { return string(a) }

// Close does nothing.
func (Address) Close() {}

// Confirm waits until a server has answered on a Route's new connection. If none does, it closes the connection.
func Confirm(ctx context.Context, conn net.Conn) (net.Conn, error) {
	if c, ok := conn.(*streamConn); ok {
		if err := c.awaitGreeting(ctx); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	return conn, nil
}

// emptySettings is an HTTP/2 SETTINGS frame that changes nothing.
var emptySettings = []byte{0, 0, 0, 4, 0, 0, 0, 0, 0}

// sendEagerly makes gRPC send on a port-forward at once. HTTP/2 allows that, but grpc-go waits a round trip
// for the server's SETTINGS frame, so the connection first yields an empty one. The server ignores the extra acknowledgement.
func sendEagerly(_ context.Context, conn net.Conn) (net.Conn, error) {
	if _, ok := conn.(*streamConn); !ok {
		return conn, nil
	}
	return prefacedConn{Conn: conn, reader: io.MultiReader(bytes.NewReader(emptySettings), conn)}, nil
}

type prefacedConn struct {
	net.Conn
	reader io.Reader
}

func (c prefacedConn) Read(data []byte) (int, error) { return c.reader.Read(data) }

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
