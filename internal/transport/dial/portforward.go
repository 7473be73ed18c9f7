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

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
)

// An Endpoint is one port of one pod.
type Endpoint struct {
	Namespace string
	Pod       string
	Port      int
}

// PortForward returns the Route through a pod's portforward subresource.
func PortForward(config *rest.Config, to Endpoint) Route {
	return &portForward{config: config, to: to}
}

// A portForward opens streams on one tunnel, which it keeps between attempts:
// a new stream is far cheaper than the two TLS handshakes of a new tunnel.
//
// If the node cannot connect a stream, it never reads the data that was sent on it, and that blocks the
// whole tunnel. So a caller that may retry must Confirm each stream before it writes.
type portForward struct {
	config *rest.Config
	to     Endpoint

	mu       sync.Mutex
	tunnel   tunnel
	requests int
	closed   bool
}

func (p *portForward) Open(ctx context.Context) (net.Conn, error) {
	type opened struct {
		conn net.Conn
		err  error
	}
	// client-go's SPDY dialer takes no context, so it runs in a goroutine.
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
		go p.tunnel.Close() // Closing writes to the peer, and may block if that is gone.
	}
	p.tunnel = nil
}

func (p *portForward) open(ctx context.Context) (net.Conn, error) {
	tunnel, id, err := p.currentTunnel(ctx)
	if err != nil {
		return nil, err
	}
	create := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(p.to.Port))
		headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(id))
		return tunnel.CreateStream(headers)
	}
	// Create the error stream and the data stream concurrently. The kubelet pairs them by their id.
	conn := &streamConn{tunnel: tunnel, refusal: make(chan string, 1)}
	var both sync.WaitGroup
	var errorsErr error
	both.Go(func() { conn.errors, errorsErr = create(corev1.StreamTypeError) })
	conn.Stream, err = create(corev1.StreamTypeData)
	both.Wait()
	if err := errors.Join(err, errorsErr); err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.tunnel == tunnel {
			p.dropTunnel()
		}
		return nil, err
	}
	go func() {
		text, _ := io.ReadAll(io.LimitReader(conn.errors, 4<<10))
		conn.refusal <- string(text)
		if len(text) > 0 {
			_ = conn.Reset()
		}
	}()
	conn.reader = bufio.NewReaderSize(conn.Stream, 16)
	return conn, nil
}

// currentTunnel returns the open tunnel, or else a new one, and the id for its next pair of streams.
func (p *portForward) currentTunnel(ctx context.Context) (current tunnel, requestID int, err error) {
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
	if current, err = upgrade(ctx, p.config, p.to); err != nil {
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

// A streamConn is one forwarded connection: a data stream, and a stream on
// which the node says why it could not connect.
type streamConn struct {
	httpstream.Stream
	reader  *bufio.Reader
	errors  httpstream.Stream
	tunnel  tunnel
	refusal chan string
	closing sync.Once
}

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
	c.closing.Do(func() {
		go func() { // A reset writes to the peer, and may block if that is gone.
			_ = c.Reset()
			_ = c.errors.Reset()
			c.tunnel.RemoveStreams(c.Stream, c.errors)
		}()
	})
	return nil
}

func (*streamConn) LocalAddr() net.Addr  { return &net.UnixAddr{Net: "port-forward"} }
func (*streamConn) RemoteAddr() net.Addr { return &net.UnixAddr{Net: "port-forward"} }

// Streams have no deadlines. gRPC's own time limits close the connection instead.
func (*streamConn) SetDeadline(time.Time) error      { return nil }
func (*streamConn) SetReadDeadline(time.Time) error  { return nil }
func (*streamConn) SetWriteDeadline(time.Time) error { return nil }
