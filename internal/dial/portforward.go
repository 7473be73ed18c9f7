package dial

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/streaming/pkg/httpstream"
)

// PortForward returns the Route through a pod's portforward subresource.
func PortForward(config *rest.Config, subresource *url.URL, port int) Route {
	return &portForward{config: config, url: subresource, port: port}
}

// A portForward keeps its tunnel between attempts, since a stream is far
// cheaper than the two TLS handshakes of a new tunnel.
//
// Data sent on a stream that the node could not connect is never read, and
// jams the tunnel. So a connection waits for the server's greeting, which gRPC
// sends unasked.
type portForward struct {
	config *rest.Config
	url    *url.URL
	port   int

	mu       sync.Mutex
	tunnel   httpstream.Connection
	requests int
	closed   bool
}

func (p *portForward) Open(ctx context.Context) (net.Conn, error) {
	type opened struct {
		conn net.Conn
		err  error
	}
	// client-go's dialers take no context.
	result := make(chan opened)
	go func() {
		conn, err := p.open()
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

func (p *portForward) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.dropTunnel()
}

func (p *portForward) dropTunnel() {
	if p.tunnel != nil {
		go p.tunnel.Close() // it writes, and the peer may be gone
	}
	p.tunnel = nil
}

func (p *portForward) open() (net.Conn, error) {
	tunnel, id, err := p.currentTunnel()
	if err != nil {
		return nil, err
	}
	create := func(kind string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(p.port))
		headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(id))
		return tunnel.CreateStream(headers)
	}
	// The kubelet pairs the two by their id, in either order.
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
	if _, err := conn.reader.Peek(1); err != nil {
		defer conn.Close()
		return nil, conn.explain(err, time.Second)
	}
	return conn, nil
}

func (p *portForward) currentTunnel() (tunnel httpstream.Connection, requestID int, err error) {
	p.mu.Lock()
	p.requests++
	tunnel = p.tunnel
	requestID = p.requests
	p.mu.Unlock()
	if tunnel != nil {
		select {
		case <-tunnel.CloseChan():
		default:
			return tunnel, requestID, nil
		}
	}
	if tunnel, err = upgrade(p.config, p.url); err != nil {
		return nil, 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropTunnel()
	p.tunnel = tunnel
	if p.closed {
		p.dropTunnel()
		return nil, 0, net.ErrClosed
	}
	return tunnel, requestID, nil
}

// A streamConn is one forwarded connection: a data stream, and a stream on
// which the node says why it could not connect.
type streamConn struct {
	httpstream.Stream
	reader  *bufio.Reader
	errors  httpstream.Stream
	tunnel  httpstream.Connection
	refusal chan string
	closing sync.Once
}

func (c *streamConn) Read(data []byte) (int, error) {
	n, err := c.reader.Read(data)
	if err != nil {
		err = c.explain(err, time.Millisecond)
	}
	return n, err
}

// explain prefers the node's reason, which may arrive just after the data stream ends.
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
		go func() { // a reset is a write, and the peer may be gone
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
