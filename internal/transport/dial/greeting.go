package dial

import (
	"bytes"
	"context"
	"io"
	"net"
)

// An unconfirmed connection opens successfully even if nothing listens on the pod's port, as a port-forward stream does.
type unconfirmed interface {
	// awaitGreeting waits for the first byte of the server's HTTP/2 preface, which a gRPC server sends at once.
	awaitGreeting(ctx context.Context) error
}

// openConfirmed opens a connection, and waits until a server has answered on it.
func openConfirmed(ctx context.Context, route Route) (net.Conn, error) {
	conn, err := route.Open(ctx)
	if err != nil {
		return nil, err
	}
	return Confirm(ctx, conn)
}

// Confirm waits until a server has answered on a Route's new connection. If none does, it closes the connection.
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
// grpc-go waits a round trip for the server's SETTINGS frame, so the connection first yields an empty one.
// The server ignores the extra acknowledgement.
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
