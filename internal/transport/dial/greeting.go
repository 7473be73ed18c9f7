package dial

import (
	"bytes"
	"context"
	"io"
	"net"
)

// An unconfirmed connection was opened without hearing whether anything listens at its end.
type unconfirmed interface {
	// awaitGreeting waits for the first byte of the server's HTTP/2 preface, which gRPC sends unasked.
	awaitGreeting(ctx context.Context) error
}

// OpenConfirmed opens a connection at whose end a server listens.
func OpenConfirmed(ctx context.Context, route Route) (net.Conn, error) {
	conn, err := route.Open(ctx)
	if err != nil {
		return nil, err
	}
	return Confirm(ctx, conn)
}

// Confirm returns a Route's new connection once a server is heard at its end, and otherwise closes it.
func Confirm(ctx context.Context, conn net.Conn) (net.Conn, error) {
	if c, ok := conn.(unconfirmed); ok {
		if err := c.awaitGreeting(ctx); err != nil {
			_ = conn.Close()
			return nil, err
		}
	}
	return conn, nil
}

// emptySettings is an HTTP/2 SETTINGS frame that changes nothing.
var emptySettings = []byte{0, 0, 0, 4, 0, 0, 0, 0, 0}

// openEagerly opens a connection on which gRPC sends at once. HTTP/2 allows that, but
// grpc-go waits a round trip for the server's settings, so it is given empty ones first.
// Its server ignores the acknowledgement of those.
func openEagerly(ctx context.Context, route Route) (net.Conn, error) {
	conn, err := route.Open(ctx)
	if _, ok := conn.(unconfirmed); !ok || err != nil {
		return conn, err
	}
	return prefacedConn{Conn: conn, reader: io.MultiReader(bytes.NewReader(emptySettings), conn)}, nil
}

type prefacedConn struct {
	net.Conn
	reader io.Reader
}

func (c prefacedConn) Read(data []byte) (int, error) { return c.reader.Read(data) }
