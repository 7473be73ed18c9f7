package image

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

func TestABrokenDockerConfigStopsOnlyPrivateImages(t *testing.T) {
	public := serve(t, v1.Config{}, nil)
	private := serve(t, v1.Config{}, func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("WWW-Authenticate", "Basic")
		w.WriteHeader(http.StatusUnauthorized)
		return false
	})
	for name, c := range map[string]struct{ config, want string }{
		"a missing store":  {config: `{"credsStore": "gone"}`, want: "names docker-credential-gone, which is not installed"},
		"a missing helper": {config: `{"credHelpers": {"` + private + `": "gone"}}`, want: "names docker-credential-gone"},
		"a failing helper": {config: `{"credsStore": "failing"}`, want: "Docker's config.json"},
		"invalid JSON":     {config: `{"auths": hidden`, want: "config.json is invalid"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			must(0, os.WriteFile(filepath.Join(dir, "config.json"), []byte(c.config), 0o600))
			must(0, os.WriteFile(filepath.Join(dir, "docker-credential-failing"), []byte("#!/bin/sh\necho hidden\nexit 1\n"), 0o700))
			t.Setenv("DOCKER_CONFIG", dir)
			t.Setenv("PATH", dir)
			operations := func(host string) map[string]error {
				resolver := NewResolver(Options{Keychain: authn.DefaultKeychain})
				ref := must(Parse(host + "/fn:v1"))
				copied := must(Parse(host + "/copy:v1"))
				errs := map[string]error{}
				_, errs["Resolve"] = resolver.Resolve(t.Context(), Request{Image: ref})
				_, errs["Digest"] = resolver.Digest(t.Context(), ref)
				_, errs["Tags"] = resolver.Tags(t.Context(), ref)
				errs["Copy"] = resolver.Copy(t.Context(), ref, copied)
				errs["Push"] = resolver.Push(t.Context(), copied.Remote(), empty.Image)
				return errs
			}
			for operation, err := range operations(public) {
				if err != nil {
					t.Errorf("%s of a public image: %v", operation, err)
				}
			}
			for operation, err := range operations(private) {
				if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hidden") {
					t.Errorf("%s of a private image: got %v", operation, err)
				}
			}
		})
	}
}

// At a loopback or private address, the library also tries plain HTTP, which a TLS port answers with 400.
func TestAnUnknownCAIsNamedAtAPrivateAddress(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	ref := must(Parse(server.Listener.Addr().String() + "/fn:v1"))
	resolver := NewResolver(Options{})
	_, lookupErr := resolver.Digest(t.Context(), ref)
	for _, err := range []error{lookupErr, resolver.Push(t.Context(), ref.Remote(), empty.Image)} {
		if !slices.Contains(problem.Reasons(err), problem.RegistryCertificate) {
			t.Errorf("got %v", err)
		}
	}
}
