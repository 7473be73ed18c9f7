package image

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// A hub is a registry with tokens and a rate limit, which notes what it is asked.
type hub struct {
	mu        sync.Mutex
	requests  []string
	limited   bool
	lacksHead bool
}

func (h *hub) front(w http.ResponseWriter, r *http.Request) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.requests = append(h.requests, r.Method+" "+path.Base(path.Dir(strings.Replace(r.URL.Path, "/token", "/token/", 1))))
	switch {
	case r.URL.Path == "/token":
		fmt.Fprint(w, `{"token": "t"}`)
	case r.Header.Get("Authorization") != "Bearer t":
		w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)
		w.WriteHeader(http.StatusUnauthorized)
	case h.limited:
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
	case h.lacksHead && r.Method == http.MethodHead:
		w.WriteHeader(http.StatusMethodNotAllowed)
	default:
		return true
	}
	return false
}

func (h *hub) wasAsked(t *testing.T, want ...string) {
	t.Helper()
	h.mu.Lock()
	defer h.mu.Unlock()
	if diff := cmp.Diff(want, h.requests); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	h.requests = nil
}

func TestACheckIsOneHead(t *testing.T) {
	h := new(hub)
	req := Request{Image: must(Parse(serve(t, v1.Config{Cmd: []string{"fn"}}, h.front) + "/fn:v1")), Fresh: true}
	resolver := NewResolver(Options{})
	first := must(resolver.Resolve(t.Context(), req))
	h.wasAsked(t, "GET v2", "GET token", "HEAD manifests", "GET manifests", "GET blobs")
	must(resolver.Resolve(t.Context(), req))
	h.wasAsked(t, "HEAD manifests")

	// Another process, or another replica, is told the digest.
	check := req
	check.KnownDigest = first.Digest
	other := NewResolver(Options{TagTTL: time.Hour})
	if got := must(other.Resolve(t.Context(), check)); got.Digest != first.Digest {
		t.Errorf("got %v", got)
	}
	h.wasAsked(t, "GET v2", "GET token", "HEAD manifests")
	if got := must(other.Resolve(t.Context(), Request{Image: req.Image})); !cmp.Equal(got, first) {
		t.Errorf("after a check, a look-up gives %v", got)
	}
	h.wasAsked(t, "HEAD manifests", "GET manifests", "GET blobs")

	h.limited = true
	for _, isFresh := range []bool{false, true, false} {
		_, err := resolver.Resolve(t.Context(), Request{Image: req.Image, Fresh: isFresh})
		refused(t, err, "HTTP 429")
	}
	h.wasAsked(t, "HEAD manifests")
}

func TestRegistryWithoutHead(t *testing.T) {
	h := &hub{lacksHead: true}
	req := Request{Image: must(Parse(serve(t, v1.Config{Cmd: []string{"fn"}}, h.front) + "/fn:v1"))}
	if got := must(NewResolver(Options{}).Resolve(t.Context(), req)); got.Cmd[0] != "fn" {
		t.Errorf("got %v", got)
	}
}

func TestRetryAfter(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"7": 7 * time.Second, "": defaultPause, "-1": defaultPause, "999999": maxPause, "Mon, 02 Jan 2006 15:04:05 GMT": 0,
	} {
		if got := retryAfter(header); got != want {
			t.Errorf("%q gives %s, want %s", header, got, want)
		}
	}
}

func TestSOCIIndexIsNoPlatform(t *testing.T) {
	ref := must(Parse(serve(t, v1.Config{}, nil) + "/soci:v1"))
	platform := &v1.Platform{OS: "linux", Architecture: "amd64"}
	image := must(mutate.Config(empty.Image, v1.Config{Cmd: []string{"fn"}}))
	index := mutate.AppendManifests(empty.Index,
		mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}},
		mutate.IndexAddendum{
			Add:        mutate.ConfigMediaType(empty.Image, "application/vnd.amazon.soci.index.v2+json"),
			Descriptor: v1.Descriptor{Platform: platform},
		})
	must(0, remote.WriteIndex(ref.Remote(), index))
	if got := must(NewResolver(Options{}).Resolve(t.Context(), Request{Image: ref})); got.Cmd[0] != "fn" {
		t.Errorf("got %v", got)
	}
}

func TestFreshLookUpJoinsNoEarlierOne(t *testing.T) {
	var heads atomic.Int32
	arrived := make(chan struct{})
	release := make(chan struct{})
	defer close(release)
	host := serve(t, v1.Config{Cmd: []string{"fn"}}, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodHead && heads.Add(1) == 1 {
			close(arrived)
			<-release
		}
		return true
	})
	resolver := NewResolver(Options{})
	req := Request{Image: must(Parse(host + "/fn:v1")), Fresh: true}
	go func() { _, _ = resolver.Resolve(t.Context(), req) }()
	<-arrived
	must(resolver.Resolve(t.Context(), req))
	if heads.Load() != 2 {
		t.Errorf("the registry was asked %d times", heads.Load())
	}
}

func TestADigestThatIsNotCachedCostsNoHead(t *testing.T) {
	h := new(hub)
	host := serve(t, v1.Config{Cmd: []string{"fn"}}, h.front)
	resolver := NewResolver(Options{})
	digest := must(resolver.Digest(t.Context(), must(Parse(host+"/fn:v1"))))
	h.wasAsked(t, "GET v2", "GET token", "HEAD manifests")
	for range 2 {
		must(resolver.Resolve(t.Context(), Request{Image: must(Parse(host + "/fn@" + digest))}))
	}
	h.wasAsked(t, "GET manifests", "GET blobs")
}

func TestASlowLookupDoesNotUndoALaterOne(t *testing.T) {
	var downloads atomic.Int32
	arrived := make(chan struct{})
	release := make(chan struct{})
	host := serve(t, v1.Config{Cmd: []string{"old"}}, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") && downloads.Add(1) == 1 {
			close(arrived)
			<-release
		}
		return true
	})
	resolver := NewResolver(Options{TagTTL: time.Hour})
	ref := must(Parse(host + "/fn:v1"))
	var slow sync.WaitGroup
	slow.Go(func() { must(resolver.Resolve(t.Context(), Request{Image: ref})) })
	<-arrived
	want := push(t, ref.String(), "new")
	must(resolver.Resolve(t.Context(), Request{Image: ref, Fresh: true}))
	close(release)
	slow.Wait()
	if got := must(resolver.Resolve(t.Context(), Request{Image: ref})); got.Digest != want {
		t.Errorf("got the image with CMD %q", got.Cmd)
	}
}

func TestAMissingImageIsReportedWhicheverCredentialFindsThat(t *testing.T) {
	host := serve(t, v1.Config{}, func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		if password != "right" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		}
		return password == "right"
	})
	var credentials []Credential
	for _, password := range []string{"old", "right", "wrong"} {
		credentials = append(credentials, Credential{Scope: host, Auth: authn.AuthConfig{Username: "u", Password: password}})
	}
	_, err := NewResolver(Options{}).Digest(t.Context(), must(Parse(host+"/fn:absent")), credentials...)
	refused(t, err, "HTTP 404")
}
