package dial

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/moby/spdystream"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
)

// An Endpoint is one port of one pod.
type Endpoint struct {
	Namespace string
	Pod       string
	Port      int
}

// PortForward returns the Route through a pod's portforward subresource.
func PortForward(config *rest.Config, to Endpoint) Route {
	return RenewablePortForward(func() *rest.Config { return config }, to)
}

// RenewablePortForward is like PortForward, but asks for the config again whenever it opens a tunnel.
func RenewablePortForward(config func() *rest.Config, to Endpoint) Route {
	return &portForward{config: config, to: to}
}

// A portForward opens streams on one tunnel, which it keeps between attempts:
// a new stream is far cheaper than the two TLS handshakes of a new tunnel.
//
// If the node cannot connect a stream, it never reads the data that was sent on it, and that blocks the
// whole tunnel. So a caller that may retry must Confirm each stream before it writes.
type portForward struct {
	config func() *rest.Config
	to     Endpoint

	mu       sync.Mutex
	tunnel   *tunnel
	requests int
	closed   bool
}

func (p *portForward) Open(ctx context.Context) (net.Conn, error) {
	type opened struct {
		conn net.Conn
		err  error
	}
	// A WebSocket's handshake cannot be cancelled, and its tunnel serves the next attempt, so it runs in a goroutine.
	result := make(chan opened)
	go func() {
		conn, err := p.open(context.WithoutCancel(ctx))
		select {
		case result <- opened{conn: conn, err: err}:
		case <-ctx.Done():
			if conn != nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case r := <-result:
		return r.conn, r.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (*portForward) Authority() string { return "localhost" }

func (p *portForward) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.dropTunnel()
}

func (p *portForward) dropTunnel() {
	if p.tunnel != nil {
		go p.tunnel.conn.Close() // Closing writes to the peer, and may block if that is gone.
	}
	p.tunnel = nil
}

func (p *portForward) open(ctx context.Context) (net.Conn, error) {
	tunnel, id, err := p.currentTunnel(ctx)
	if err != nil {
		return nil, err
	}
	create := func(kind string) (*spdystream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(p.to.Port))
		headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(id)) // The kubelet pairs the two streams by this.
		return tunnel.CreateStream(headers, nil, false)
	}
	failure, failureErr := create(corev1.StreamTypeError)
	data, dataErr := create(corev1.StreamTypeData)
	if err := errors.Join(failureErr, dataErr); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.tunnel == tunnel {
			p.dropTunnel()
		}
		return nil, err
	}
	return newStreamConn(data, failure), nil
}

// currentTunnel returns the open tunnel, or else a new one, and the id for its next pair of streams.
func (p *portForward) currentTunnel(ctx context.Context) (current *tunnel, requestID int, err error) {
	p.mu.Lock()
	p.requests++
	current = p.tunnel
	requestID = p.requests
	p.mu.Unlock()
	if current != nil {
		select {
		case <-current.CloseChan():
		default:
			return current, requestID, nil
		}
	}
	if current, err = openTunnel(ctx, p.config(), p.to); err != nil {
		return nil, 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropTunnel()
	p.tunnel = current
	if p.closed {
		p.dropTunnel()
		return nil, 0, net.ErrClosed
	}
	return current, requestID, nil
}

// A tunnel is an SPDY connection whose new streams can be written to at once. client-go's
// waits a round trip for each stream's reply. If the peer refuses a stream, reading it fails.
type tunnel struct {
	*spdystream.Connection
	conn net.Conn
}

func openTunnel(ctx context.Context, config *rest.Config, to Endpoint) (*tunnel, error) {
	conn, err := upgrade(ctx, config, to)
	if err != nil {
		return nil, err
	}
	spdy, err := spdystream.NewConnection(conn, false)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go spdy.Serve(func(stream *spdystream.Stream) { _ = stream.Refuse() })
	go func() { // Pings keep load balancers from closing an idle tunnel.
		for {
			select {
			case <-spdy.CloseChan():
				return
			case <-time.After(portforward.PingPeriod):
				_, _ = spdy.Ping()
			}
		}
	}()
	return &tunnel{Connection: spdy, conn: conn}, nil
}

// A streamConn is one forwarded connection. It opens successfully even if nothing listens on the pod's port.
type streamConn struct {
	pipeConn
	reader *bufio.Reader
	// refusal gets the node's reason for not connecting, or "".
	refusal chan string
	reset   func()
}

func newStreamConn(data, failure *spdystream.Stream) *streamConn {
	c := &streamConn{pipeConn: pipeConn{ReadWriteCloser: data}, reader: bufio.NewReaderSize(data, 16), refusal: make(chan string, 1)}
	c.reset = sync.OnceFunc(func() {
		_ = data.Reset()
		_ = failure.Reset()
	})
	go func() {
		text, _ := io.ReadAll(io.LimitReader(failure, 4<<10))
		c.refusal <- string(text)
		if len(text) > 0 {
			_ = data.Reset()
		}
	}()
	return c
}

// awaitGreeting waits for the first byte of the server's HTTP/2 preface, which a gRPC server sends at once.
func (c *streamConn) awaitGreeting(ctx context.Context) error {
	greeted := make(chan error, 1)
	go func() {
		_, err := c.reader.Peek(1)
		greeted <- err
	}()
	select {
	case err := <-greeted:
		if err != nil {
			return c.explain(err, time.Second)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *streamConn) Read(data []byte) (int, error) {
	n, err := c.reader.Read(data)
	if err != nil {
		err = c.explain(err, time.Millisecond)
	}
	return n, err
}

// explain replaces a read error with the node's reason. That may arrive just after the data stream has ended.
func (c *streamConn) explain(err error, patience time.Duration) error {
	select {
	case text := <-c.refusal:
		if strings.Contains(text, "connection refused") {
			return errors.New("connection refused")
		}
		if text != "" {
			return errors.New(text)
		}
	case <-time.After(patience):
	}
	return err
}

func (c *streamConn) Close() error {
	go c.reset() // A reset writes to the peer, and may block if that is gone.
	return nil
}

// A pipeConn makes a net.Conn of a byte stream. It has no deadlines: gRPC's own time limits close the connection instead.
type pipeConn struct{ io.ReadWriteCloser }

func (pipeConn) LocalAddr() net.Addr              { return &net.UnixAddr{Net: "port-forward"} }
func (pipeConn) RemoteAddr() net.Addr             { return &net.UnixAddr{Net: "port-forward"} }
func (pipeConn) SetDeadline(time.Time) error      { return nil }
func (pipeConn) SetReadDeadline(time.Time) error  { return nil }
func (pipeConn) SetWriteDeadline(time.Time) error { return nil }
