package image

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

var errForbiddenAddress = problem.New(problem.RegistryAddressForbidden, "it leads to a loopback or link-local address")

// metadataAddresses are those of the clouds' metadata services that are not link-local.
var metadataAddresses = []netip.Addr{netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("100.100.100.200")}

// An addressGuard prevents server-side request forgery. An image's name, a redirect or a token realm
// could otherwise lead a server to an address that only the server itself can reach.
type addressGuard struct {
	allowed []netip.Prefix
	// trusted holds the HOST:PORTs that the operator named, proxies included.
	trusted sync.Map
}

func (g *addressGuard) check(address netip.Addr) error {
	address = address.Unmap().WithZone("")
	isLocal := !address.IsGlobalUnicast() || slices.Contains(metadataAddresses, address)
	isAllowed := slices.ContainsFunc(g.allowed, func(p netip.Prefix) bool { return p.Contains(address) })
	if isLocal && !isAllowed {
		return errForbiddenAddress
	}
	return nil
}

// trust exempts HOST:PORT from the check, or a HOST on the default ports.
func (g *addressGuard) trust(host string) {
	if _, _, err := net.SplitHostPort(host); err == nil {
		g.trusted.Store(host, nil)
		return
	}
	g.trusted.Store(host+":80", nil)
	g.trusted.Store(host+":443", nil)
}

// dial checks each address just before connecting to it, so that a second DNS answer cannot evade the check.
func (g *addressGuard) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 10 * time.Second}
	if _, ok := g.trusted.Load(address); !ok {
		dialer.Control = func(_, resolved string, _ syscall.RawConn) error {
			target, err := netip.ParseAddrPort(resolved)
			if err != nil {
				return errForbiddenAddress
			}
			return g.check(target.Addr())
		}
	}
	return dialer.DialContext(ctx, network, address)
}

// proxy returns the proxy for a request. It checks the target only if that is an IP address, since the proxy resolves names.
func (g *addressGuard) proxy(req *http.Request) (*url.URL, error) {
	proxy, err := http.ProxyFromEnvironment(req)
	if proxy == nil {
		return nil, err
	}
	if address, err := netip.ParseAddr(req.URL.Hostname()); err == nil && g.check(address) != nil {
		return nil, errForbiddenAddress
	}
	g.trust(proxy.Host)
	return proxy, nil
}

// GuardedTransport returns the Transport for a server that looks up other people's images. It refuses loopback
// and link-local addresses, except the allowed networks and the mirrors and plain HTTP hosts of the Options.
func (o *Options) GuardedTransport(caPEM []byte, allowed []netip.Prefix) (http.RoundTripper, error) {
	transport, err := NewTransport(caPEM)
	if err != nil {
		return nil, err
	}
	g := &addressGuard{allowed: allowed}
	for _, mirror := range o.Mirrors {
		host, _, _ := strings.Cut(mirror.To, "/")
		g.trust(host)
	}
	for _, host := range o.PlainHTTP {
		g.trust(host)
	}
	transport.Proxy = g.proxy
	transport.DialContext = g.dial
	return transport, nil
}

// NewTransport returns a transport that trusts the certificates in caPEM as well as the system's.
// It follows HTTPS_PROXY and the other proxy variables.
func NewTransport(caPEM []byte) (*http.Transport, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if len(caPEM) > 0 && !roots.AppendCertsFromPEM(caPEM) {
		return nil, errors.New("the registry's CA file holds no PEM certificate")
	}
	return &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		ForceAttemptHTTP2:      true,
		TLSHandshakeTimeout:    10 * time.Second,
		IdleConnTimeout:        90 * time.Second,
		MaxIdleConns:           64,
		MaxIdleConnsPerHost:    8,
		MaxResponseHeaderBytes: 64 << 10,
	}, nil
}
