package image

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

// serve starts a registry that holds fn:v1. From then on, front sees each request first.
func serve(t *testing.T, config v1.Config, front func(http.ResponseWriter, *http.Request) (pass bool)) (host string) {
	backend := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	filled := new(atomic.Bool)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !filled.Load() || front == nil || front(w, r) {
			backend.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	host = server.Listener.Addr().String()
	must(0, remote.Write(must(Parse(host+"/fn:v1")).Remote(), must(mutate.Config(empty.Image, config))))
	filled.Store(true)
	return host
}

// push makes a name stand for an image with one CMD, and returns its digest.
func push(t *testing.T, name, cmd string) string {
	t.Helper()
	image := must(mutate.Config(empty.Image, v1.Config{Cmd: []string{cmd}}))
	must(0, remote.Write(must(Parse(name)).Remote(), image))
	return must(image.Digest()).String()
}

func TestLookUpsAreMergedCachedAndOutliveTheirCaller(t *testing.T) {
	var reads atomic.Int32
	release := make(chan struct{})
	host := serve(t, v1.Config{Cmd: []string{"fn"}}, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodHead {
			reads.Add(1)
			<-release
		}
		return true
	})
	resolver := NewResolver(Options{TagTTL: time.Hour})
	req := Request{Image: must(Parse(host + "/fn:v1"))}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { _, err := resolver.Resolve(gone, req); refused(t, err, "has not answered in time") })
	}
	callers.Wait()
	close(release)
	expect := func(want int32) {
		t.Helper()
		if config := must(resolver.Resolve(t.Context(), req)); reads.Load() != want || config.Cmd[0] != "fn" {
			t.Errorf("%d reads give %v, want %d reads", reads.Load(), config, want)
		}
	}
	expect(1)
	expect(1)
	req.Fresh = true
	expect(2)
	req.Fresh = false
	resolver.options.TagTTL = 0
	expect(3)
}

func TestCachedAnswersStayWithTheirCredentials(t *testing.T) {
	host := serve(t, v1.Config{}, func(w http.ResponseWriter, r *http.Request) bool {
		_, password, _ := r.BasicAuth()
		if password != "right" {
			w.Header().Set("WWW-Authenticate", "Basic")
			http.Error(w, "the server's own words", http.StatusUnauthorized)
		}
		return password == "right"
	})
	resolver := NewResolver(Options{TagTTL: time.Hour})
	login := func(scope, password string) Credential {
		return Credential{scope, authn.AuthConfig{Username: "u", Password: password}}
	}
	config := must(
		resolver.Resolve(t.Context(),
			Request{Image: must(Parse(host + "/fn:v1")), Credentials: []Credential{login(host, "wrong"), login(host, "right")}}),
	)
	must(
		resolver.Resolve(t.Context(),
			Request{Image: must(Parse(host + "/fn@" + config.Digest)), Credentials: []Credential{login(host+"/fn", "right")}}),
	)
	for _, ref := range []string{"/fn:v1", "/fn@" + config.Digest} {
		for _, credentials := range [][]Credential{nil, {login(host, "wrong")}, {login(host+"/f", "right"), login("other.test",
			"right")}} {
			_, err := resolver.Resolve(t.Context(), Request{Image: must(Parse(host + ref)), Credentials: credentials})
			if !IsDenied(err) || strings.Contains(err.Error(), "own words") {
				t.Errorf("%v: got %v", credentials, err)
			}
		}
	}
}

func TestDockerConfigScopes(t *testing.T) {
	credentials := must(
		ParseDockerConfig(
			[]byte(`{"auths": {"https://index.docker.io/v1/": {"auth": "dTpw"}, "*.r.test": {}, "r.test:5000/team": {}}}`),
		),
	)
	for repository, want := range map[string]string{
		"index.docker.io/library/fn": "index.docker.io u", "eu.r.test/fn": "*.r.test ", "r.test:5000/team/fn": "r.test:5000/team ",
		"r.test/fn": "", "a.b.r.test/fn": "", "r.test:5000/teams": "",
	} {
		got := ""
		for _, c := range credentials {
			if c.covers(repository) {
				got += c.Scope + " " + c.Auth.Username
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", repository, got, want)
		}
	}
}

func TestSizesAreCapped(t *testing.T) {
	for want, config := range map[string]v1.Config{
		"config is over the limit":   {Env: []string{strings.Repeat("x", maxBody)}},
		"and CMD are over the limit": {Cmd: []string{strings.Repeat("x", maxArgv+1)}},
	} {
		_, err := NewResolver(Options{}).Resolve(t.Context(), Request{Image: must(Parse(serve(t, config, nil) + "/fn:v1"))})
		refused(t, err, want)
	}
}

func TestGuardChecksEveryHop(t *testing.T) {
	var reached atomic.Int32
	inner := serve(t, v1.Config{}, func(http.ResponseWriter, *http.Request) bool { reached.Add(1); return true })
	_, port, _ := net.SplitHostPort(inner)
	byName := "localhost:" + port
	redirecting := serve(t, v1.Config{}, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/v2/" {
			http.Redirect(w, r, "http://"+byName+r.URL.Path, http.StatusFound)
		}
		return false
	})
	withRealm := serve(t, v1.Config{}, func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token"`, byName))
		w.WriteHeader(http.StatusUnauthorized)
		return false
	})
	resolve := func(host string, allowed ...netip.Prefix) error {
		options := Options{PlainHTTP: []string{redirecting, withRealm}}
		options.Transport = must(options.GuardedTransport(nil, allowed))
		_, err := NewResolver(options).Resolve(t.Context(), Request{Image: must(Parse(host + "/fn:v1"))})
		return err
	}
	for _, host := range []string{inner, byName, redirecting, withRealm} {
		refused(t, resolve(host), "it leads to a loopback or link-local address")
	}
	if reached.Load() != 0 {
		t.Errorf("%d requests got through", reached.Load())
	}
	must(0, resolve(inner, netip.MustParsePrefix("127.0.0.0/8")))
}

func TestGuardedAddresses(t *testing.T) {
	for address, want := range map[string]bool{
		"169.254.1.1": false, "fe80::1%eth0": false, "::ffff:127.0.0.1": false, "::1": false, "0.0.0.0": false, "fd00:ec2::254": false,
		"10.0.0.1": true, "192.0.2.1": true, "fd00::1": true,
	} {
		if got := new(addressGuard).check(netip.MustParseAddr(address)) == nil; got != want {
			t.Errorf("%s allowed: %t", address, got)
		}
	}
}

func TestAllowlist(t *testing.T) {
	list := must(ParseAllowlist([]string{"r.test/team/*", "docker.io/library/fn"}))
	for ref, want := range map[string]bool{"r.test/team/a/b:v1": true, "fn": true, "r.test/teams/a": false,
		"r.test/team": false, "other.test/library/fn": false} {
		if got := list.Check(must(Parse(ref))) == nil; got != want {
			t.Errorf("%s allowed: %t", ref, got)
		}
	}
	_, err := ParseAllowlist([]string{"r.test/fn:v1"})
	refused(t, err, "no tag")
}

type tags []string

func (t tags) Tags(context.Context, Ref, ...Credential) ([]string, error) { return t, nil }

func TestResolveTag(t *testing.T) {
	pinned := "r.test:5/fn:old@sha256:" + strings.Repeat("1", 64)
	available := tags{"latest", "v0.4", "v0.4.0", "v0.3.9", "v0.4.7-git-abc", "sha256-1.sig", "v1.0.0-rc.1"}
	for tag, want := range map[string]string{"": pinned, "v9.9.9": "r.test:5/fn:v9.9.9", "dev": "r.test:5/fn:dev",
		"v0.3": "r.test:5/fn:v0.3", "1": "r.test:5/fn:1", "1.2-alpine": "r.test:5/fn:1.2-alpine", "0.3.x": "r.test:5/fn:v0.3.9",
		"~0.4": "r.test:5/fn:v0.4.0", "<0.4": "r.test:5/fn:v0.3.9"} {
		if got := must(ResolveTag(t.Context(), must(Parse(pinned)), tag, available)).String(); got != want {
			t.Errorf("%q: got %s, want %s", tag, got, want)
		}
	}
}
