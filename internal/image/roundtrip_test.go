package image

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// A plainRegistry has no TLS, asks for a password, and notes whether it heard one.
type plainRegistry struct{ heardLogin bool }

func (r *plainRegistry) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme == "https" {
		return nil, http.ErrSchemeMismatch
	}
	r.heardLogin = r.heardLogin || req.Header.Get("Authorization") != ""
	header := http.Header{"Www-Authenticate": {`Basic realm="r"`}}
	return &http.Response{StatusCode: http.StatusUnauthorized, Header: header, Body: io.NopCloser(strings.NewReader("")),
		Request: req}, nil
}

func TestALoginCrossesPlainHTTPOnlyWhereItMay(t *testing.T) {
	for host, isAllowed := range map[string]bool{
		"10.0.0.1:5000": false, "registry.local:5000": false, "10.0.0.2:5000": true, "127.0.0.1:5000": true, "localhost:5000": true,
	} {
		registry := new(plainRegistry)
		ref, err := Parse(host + "/fn:v1")
		if err != nil {
			t.Fatal(err)
		}
		login := Credential{Scope: host, Auth: authn.AuthConfig{Username: "u", Password: "p"}}
		resolver := NewResolver(Options{Transport: registry, PlainHTTP: []string{"10.0.0.2:5000"}})
		_, err = resolver.Resolve(t.Context(), Request{Image: ref, Credentials: []Credential{login}})
		if registry.heardLogin != isAllowed || slices.Contains(problem.Reasons(err), problem.RegistryPlainHTTP) == isAllowed {
			t.Errorf("%s heard a login: %t; %v", host, registry.heardLogin, err)
		}
	}
}
