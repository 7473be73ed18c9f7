package image

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"k8s.io/klog/v2"
)

// A cleartextError names a host to which credentials were not sent, because it has no TLS.
type cleartextError string

func (host cleartextError) Error() string {
	return fmt.Sprintf("%s has no TLS, so no credentials were sent to it", string(host))
}

// A registryTransport sends every request to a registry, and logs it at level 6. Without TLS, it sends credentials only
// to loopback and to plainHosts. go-containerregistry alone would send them over plain HTTP to any private address.
type registryTransport struct {
	next       http.RoundTripper
	plainHosts []string
}

func newRegistryTransport(options Options) registryTransport {
	t := registryTransport{next: cmp.Or(options.Transport, remote.DefaultTransport), plainHosts: slices.Clone(options.PlainHTTP)}
	for _, mirror := range options.Mirrors {
		if host, _, _ := strings.Cut(mirror.To, "/"); mirror.PlainHTTP {
			t.plainHosts = append(t.plainHosts, host)
		}
	}
	return t
}

func (t registryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	begun := time.Now()
	resp, err := t.send(req)
	log := klog.FromContext(req.Context()).V(6).WithValues("method", req.Method, "url", loggableURL(req), "took", time.Since(begun))
	if err != nil {
		log.Info("A registry request failed", "cause", safeCause(req.URL.Host, err).Error())
		return nil, err
	}
	log.Info("The registry answered a request", "status", resp.StatusCode)
	return resp, nil
}

func (t registryTransport) send(req *http.Request) (*http.Response, error) {
	// An OAuth refresh token travels in a form.
	hasCredentials := req.Header.Get("Authorization") != "" ||
		req.Header.Get("Content-Type") == "application/x-www-form-urlencoded"
	address, _ := netip.ParseAddr(req.URL.Hostname()) // A host name gives the zero value.
	isAllowed := address.IsLoopback() || req.URL.Hostname() == "localhost" || slices.Contains(t.plainHosts, req.URL.Host)
	if req.URL.Scheme == "https" || !hasCredentials || isAllowed {
		return t.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, cleartextError(req.URL.Host)
}

// readPath matches the paths of the registry API that name only an image.
var readPath = regexp.MustCompile(`^/v2/(.+/(manifests/[^/]+|blobs/\w+:\w+|tags/list))?$`)

// loggableURL leaves out the query, and any path that the registry chose. The URL of a
// redirect, an upload or a token can carry a signature in either.
func loggableURL(req *http.Request) string {
	origin := req.URL.Scheme + "://" + req.URL.Host
	if isRedirect := req.Response != nil; isRedirect || !readPath.MatchString(req.URL.Path) {
		return origin + "/..."
	}
	return origin + req.URL.Path
}

const (
	// maxBody bounds each manifest, config and token. Registries refuse larger manifests.
	maxBody = 4 << 20
	// defaultPause is how long a registry is left alone after a 429 that has no Retry-After.
	defaultPause = 10 * time.Second
	// maxPause caps Retry-After. It is the length of Docker Hub's rate limit window.
	maxPause = 6 * time.Hour
)

// A rateLimit is the error for a registry's HTTP 429.
type rateLimit struct{ until time.Time }

func (l *rateLimit) Error() string {
	return fmt.Sprintf("its rate limit is reached (HTTP 429), so it is not asked for another %s",
		time.Until(l.until).Round(time.Second))
}

// retryAfter reads a Retry-After header, which is a number of seconds or a date.
func retryAfter(header string) time.Duration {
	if seconds, err := strconv.ParseUint(header, 10, 31); err == nil {
		return min(time.Duration(seconds)*time.Second, maxPause)
	}
	if date, err := http.ParseTime(header); err == nil {
		return min(max(time.Until(date), 0), maxPause)
	}
	return defaultPause
}

// bodyLimitKey is the context key of an int that takes the place of maxBody.
type bodyLimitKey struct{}

// limitedTransport fails a response whose body exceeds maxBody, and turns a 429 into a rateLimit, which is not retried.
type limitedTransport struct{ next http.RoundTripper }

func (t limitedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		_ = resp.Body.Close()
		return nil, &rateLimit{until: time.Now().Add(retryAfter(resp.Header.Get("Retry-After")))}
	}
	limit, _ := req.Context().Value(bodyLimitKey{}).(int)
	resp.Body = http.MaxBytesReader(nil, resp.Body, int64(cmp.Or(limit, maxBody)))
	return resp, nil
}
