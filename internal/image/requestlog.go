package image

import (
	"net/http"
	"regexp"
	"time"

	"k8s.io/klog/v2"
)

// readPath matches the paths of the registry API that name only an image.
var readPath = regexp.MustCompile(`^/v2/(.+/(manifests/[^/]+|blobs/\w+:\w+|tags/list))?$`)

// loggingTransport logs each registry request at level 6.
type loggingTransport struct{ next http.RoundTripper }

func (t loggingTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	log := klog.FromContext(req.Context()).V(6)
	if !log.Enabled() {
		return t.next.RoundTrip(req)
	}
	begun := time.Now()
	resp, err := t.next.RoundTrip(req)
	log = log.WithValues("method", req.Method, "url", loggableURL(req), "took", time.Since(begun))
	if err != nil {
		log.Info("A registry request failed", "cause", safeCause(req.URL.Host, err).Error())
		return nil, err
	}
	log.Info("The registry answered a request", "status", resp.StatusCode)
	return resp, nil
}

// loggableURL leaves out the query, and any path that the registry chose. The URL of a
// redirect, an upload or a token can carry a signature in either.
func loggableURL(req *http.Request) string {
	origin := req.URL.Scheme + "://" + req.URL.Host
	if isRedirect := req.Response != nil; isRedirect || !readPath.MatchString(req.URL.Path) {
		return origin + "/..."
	}
	return origin + req.URL.Path
}
