package runner

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

// tlsOptions holds the paths of the server's certificate and key, and of the CAs for client certificates.
type tlsOptions struct{ cert, key, clientCA string }

// load reads the files. It runs for each new connection, so a renewed certificate needs no restart.
func (o tlsOptions) load(*tls.ClientHelloInfo) (*tls.Config, error) {
	cert, err := tls.LoadX509KeyPair(o.cert, o.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert-file, --tls-key-file: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{cert}}
	if o.clientCA != "" {
		text, err := os.ReadFile(o.clientCA)
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = x509.NewCertPool()
		if err != nil || !config.ClientCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("--tls-client-ca-file: there is no PEM certificate in %s", o.clientCA)
		}
	}
	return config, nil
}

// serverOptions requires TLS for every method but the health checks, which the kubelet
// and Porch's exec probe make in plain text.
func (o tlsOptions) serverOptions() ([]grpc.ServerOption, error) {
	if o.cert == "" {
		return nil, nil
	}
	_, err := o.load(nil)
	return []grpc.ServerOption{
		grpc.Creds(optionalTLS{TransportCredentials: credentials.NewTLS(&tls.Config{GetConfigForClient: o.load})}),
		// Check in gRPC's tap handler, so that a refused request's body is never read.
		grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
			caller, ok := peer.FromContext(ctx)
			if (ok && caller.AuthInfo != nil && caller.AuthInfo.AuthType() == "tls") ||
				strings.HasPrefix(info.FullMethodName, "/grpc.health.v1.Health/") {
				return ctx, nil
			}
			return nil, status.Error(codes.Unauthenticated, "this runner takes calls only over TLS")
		}),
	}, err
}

// optionalTLS serves both TLS and plain text on one port. It tells them apart by a connection's first byte.
type optionalTLS struct {
	credentials.TransportCredentials
}

func (c optionalTLS) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	const tlsHandshake = 0x16
	peeked := peekedConn{Conn: conn, reader: bufio.NewReaderSize(conn, 16)}
	first, err := peeked.reader.Peek(1)
	if err != nil {
		return nil, nil, err
	}
	if first[0] == tlsHandshake {
		return c.TransportCredentials.ServerHandshake(peeked)
	}
	return insecure.NewCredentials().ServerHandshake(peeked)
}

// A peekedConn reads through the buffer that holds its first byte.
type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c peekedConn) Read(data []byte) (int, error) { return c.reader.Read(data) }
