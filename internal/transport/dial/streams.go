package dial

import (
	"net"
	"net/http"
	"time"

	"github.com/moby/spdystream"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
)

// A tunnel is the part of an httpstream.Connection that port-forward needs.
type tunnel interface {
	CreateStream(headers http.Header) (httpstream.Stream, error)
	RemoveStreams(streams ...httpstream.Stream)
	CloseChan() <-chan bool
	Close() error
}

// An eagerTunnel is an SPDY connection whose new streams can be written to at once. client-go's
// waits a round trip for each stream's reply. If the peer refuses a stream, reading it fails.
type eagerTunnel struct {
	spdy *spdystream.Connection
	conn net.Conn
}

func newEagerTunnel(conn net.Conn) (tunnel, error) {
	spdy, err := spdystream.NewConnection(conn, false)
	if err != nil {
		return nil, err
	}
	t := eagerTunnel{spdy: spdy, conn: conn}
	go spdy.Serve(func(stream *spdystream.Stream) { _ = stream.Refuse() })
	go t.ping()
	return t, nil
}

// ping keeps load balancers from closing an idle tunnel.
func (t eagerTunnel) ping() {
	for {
		select {
		case <-t.CloseChan():
			return
		case <-time.After(portforward.PingPeriod):
			_, _ = t.spdy.Ping()
		}
	}
}

func (t eagerTunnel) CreateStream(headers http.Header) (httpstream.Stream, error) {
	return t.spdy.CreateStream(headers, nil, false)
}

// RemoveStreams does nothing, because resetting a stream removes it.
func (eagerTunnel) RemoveStreams(...httpstream.Stream) {}

func (t eagerTunnel) CloseChan() <-chan bool { return t.spdy.CloseChan() }

func (t eagerTunnel) Close() error { return t.conn.Close() }
