package image

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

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
