package image

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// A cleartextError names a host to which credentials were not sent, because it has no TLS.
type cleartextError string

func (host cleartextError) Error() string {
	return fmt.Sprintf("%s has no TLS, so no credentials were sent to it", string(host))
}

// RoundTripper returns the Transport, wrapped so that it logs requests and guards credentials. Without TLS, it sends
// credentials only to loopback and to hosts that the Options name. go-containerregistry alone would
// send them over plain HTTP to any private address.
func (o *Options) RoundTripper() http.RoundTripper {
	guard := cleartextGuard{next: o.Transport, plainHosts: slices.Clone(o.PlainHTTP)}
	if guard.next == nil {
		guard.next = remote.DefaultTransport
	}
	for _, mirror := range o.Mirrors {
		if host, _, _ := strings.Cut(mirror.To, "/"); mirror.PlainHTTP {
			guard.plainHosts = append(guard.plainHosts, host)
		}
	}
	return loggingTransport{next: guard}
}

// A cleartextGuard refuses to send credentials without TLS, except to loopback and to plainHosts.
type cleartextGuard struct {
	next       http.RoundTripper
	plainHosts []string
}

func (g cleartextGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	// An OAuth refresh token travels in a form.
	hasCredentials := req.Header.Get("Authorization") != "" ||
		req.Header.Get("Content-Type") == "application/x-www-form-urlencoded"
	address, _ := netip.ParseAddr(req.URL.Hostname()) // A host name gives the zero value.
	isAllowed := address.IsLoopback() || req.URL.Hostname() == "localhost" || slices.Contains(g.plainHosts, req.URL.Host)
	if req.URL.Scheme == "https" || !hasCredentials || isAllowed {
		return g.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, cleartextError(req.URL.Host)
}
