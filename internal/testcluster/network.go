package testcluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// A clusterNetwork carries the API server's connections to kubelets and Services, as the Konnectivity proxy does.
// That lets a test serve a Service's cluster IP from a port on loopback.
type clusterNetwork struct {
	dir    string
	server http.Server
	// backends maps a Service's IP:PORT to an address on loopback.
	backends sync.Map
}

var network clusterNetwork

const egressConfig = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}
`

// listen starts the proxy, and returns the path of the API server's configuration for it.
func (n *clusterNetwork) listen() (string, error) {
	dir, err := os.MkdirTemp("", "network")
	if err != nil {
		return "", err
	}
	n.dir = dir
	socket := filepath.Join(dir, "socket")
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	if err != nil {
		return "", err
	}
	n.server.Handler = n
	go func() { _ = n.server.Serve(listener) }() // Serve returns when the server is closed.
	path := filepath.Join(dir, "egress.yaml")
	return path, os.WriteFile(path, fmt.Appendf(nil, egressConfig, socket), 0o600)
}

func (n *clusterNetwork) close() {
	_ = n.server.Close()
	_ = os.RemoveAll(n.dir)
}

// ServeHTTP answers a CONNECT request. It connects only to loopback.
func (n *clusterNetwork) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	address := req.RequestURI
	if backend, ok := n.backends.Load(address); ok {
		address = backend.(string)
	}
	if !strings.HasPrefix(address, "127.0.0.1:") {
		http.Error(w, "connection refused", http.StatusBadGateway)
		return
	}
	backend, err := new(net.Dialer).DialContext(req.Context(), "tcp", address)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer backend.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	join(client, backend)
}

// join copies in both directions, and returns when either side ends.
func join(a, b io.ReadWriter) {
	ended := make(chan struct{}, 2)
	pump := func(to io.Writer, from io.Reader) {
		_, _ = io.Copy(to, from)
		ended <- struct{}{}
	}
	go pump(a, b)
	go pump(b, a)
	<-ended
}

// Expose sends the API server's connections for a Service's IP:PORT to an address on loopback, until the test ends.
// Given NAMESPACE:PORT, it does so for port-forwards to that port of any pod in the namespace.
func Expose(t *testing.T, service, backend string) {
	network.backends.Store(service, backend)
	t.Cleanup(func() { network.backends.Delete(service) })
}
