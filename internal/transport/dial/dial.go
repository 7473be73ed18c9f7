// Package dial connects to the wrapper in a pod.
//
// A Route is a way to one pod: through the API server's port-forward, whose
// streams serve as the connection so that no local port is opened, or straight
// to an address. Connect makes a gRPC connection over any Route.
package dial

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator/wrapperpb"
)

// attemptLimit bounds one try at connecting.
const attemptLimit = 15 * time.Second

// errConnectionEnded keeps gRPC from reconnecting to a pod. The pod's container may have restarted with another
// image under the same UID, so the caller must read the pod again before it sends another call.
var errConnectionEnded = errors.New("the connection to the pod has ended")

// A Route opens connections to one port of one pod.
type Route interface {
	Open(ctx context.Context) (net.Conn, error)
	// Authority is the :authority of its calls, which a proxy routes by.
	Authority() string
	// Close frees what the route keeps between connections.
	Close()
}

// A Target is the wrapper that is expected at the end of a Route.
type Target struct {
	PodUID, Token, Image string
	// Ours is set for a wrapper that is known to put up with frequent pings.
	Ours bool
	// KeepWarm restarts the pod's idle clock.
	KeepWarm bool
}

// A Conn is a connection to a wrapper.
type Conn struct {
	evaluator.Client

	grpc     *grpc.ClientConn
	first    net.Conn
	keepWarm bool
	received *atomic.Int64
}

// BytesReceived counts all that has come from the pod.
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
	_ = c.first.Close() // in case gRPC never took it
}

// Connect makes one attempt. The caller decides about another.
func Connect(ctx context.Context, route Route, target Target) (*Conn, error) {
	conn, err := newConn(ctx, route, target, OpenConfirmed)
	if err != nil {
		return nil, err
	}
	if _, err := conn.Greet(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// Open is the first half of Connect. It does not learn whether the wrapper is there, and a Route that it fails on is spoilt.
func Open(ctx context.Context, route Route, target Target) (*Conn, error) {
	return newConn(ctx, route, target, openEagerly)
}

type openFunc func(context.Context, Route) (net.Conn, error)

func newConn(ctx context.Context, route Route, target Target, open openFunc) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptLimit)
	defer cancel()
	// The first connection is opened here, where its error keeps its type.
	first, err := open(ctx, route)
	if err != nil {
		return nil, err
	}
	var used atomic.Bool
	received := new(atomic.Int64)
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.CompareAndSwap(false, true) {
				return countingConn{Conn: first, received: received}, nil
			}
			return nil, errConnectionEnded
		}),
		grpc.WithStaticStreamWindowSize(4 << 20), grpc.WithStaticConnWindowSize(16 << 20),
		grpc.WithDisableRetry(), grpc.WithDisableServiceConfig(),
	}
	if target.Ours { // a node that dies sends no reset
		pings := keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 20 * time.Second}
		options = append(options, grpc.WithKeepaliveParams(pings))
	}
	client, err := grpc.NewClient("passthrough:///"+route.Authority(), options...)
	if err != nil {
		return nil, errors.Join(err, first.Close())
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
	return &Conn{Client: calls, grpc: client, first: first, keepWarm: target.KeepWarm, received: received}, nil
}

// Greet is the second half: it returns the wrapper's status, which is nil for Porch's wrapper.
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
	// A SYN to a pod whose network is not up yet gets no answer at all.
	return (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", string(a))
}

// Authority implements Route.
func (a Address) Authority() string { return string(a) }

// Close does nothing.
func (Address) Close() {}
