package image

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// A cleartextError is a login that was not sent to a host, for want of TLS.
type cleartextError string

func (host cleartextError) Error() string {
	return fmt.Sprintf("%s has no TLS, so no login was sent to it; allow that with --plain-http %[1]s", string(host))
}

// RoundTripper returns the Transport, which sends credentials without TLS only to loopback and to the
// hosts that were named for it. The library by itself tries plain HTTP for any private address.
func (o *Options) RoundTripper() http.RoundTripper {
	guard := cleartextGuard{next: o.Transport, named: slices.Clone(o.PlainHTTP)}
	if guard.next == nil {
		guard.next = remote.DefaultTransport
	}
	for _, mirror := range o.Mirrors {
		if host, _, _ := strings.Cut(mirror.To, "/"); mirror.PlainHTTP {
			guard.named = append(guard.named, host)
		}
	}
	return guard
}

type cleartextGuard struct {
	next  http.RoundTripper
	named []string
}

func (g cleartextGuard) RoundTrip(req *http.Request) (*http.Response, error) {
	// An OAuth refresh token travels in a form.
	hasLogin := req.Header.Get("Authorization") != "" || req.Header.Get("Content-Type") == "application/x-www-form-urlencoded"
	address, _ := netip.ParseAddr(req.URL.Hostname()) // a name gives the zero value
	isAllowed := address.IsLoopback() || req.URL.Hostname() == "localhost" || slices.Contains(g.named, req.URL.Host)
	if req.URL.Scheme == "https" || !hasLogin || isAllowed {
		return g.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, cleartextError(req.URL.Host)
}
