package testcluster

import (
	"errors"
	"io"
	"log"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/kubectl-fnrunner/fnrunner/internal/image/bundle"
)

// A Registry holds functions that are shell scripts.
type Registry struct {
	*httptest.Server
	t *testing.T
}

// NewRegistry returns an empty registry on loopback. It stops when the test ends.
func NewRegistry(t *testing.T) Registry {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	return Registry{Server: server, t: t}
}

// Prefix returns the repository that the functions are pushed below.
func (r Registry) Prefix() string { return r.Listener.Addr().String() + "/fn" }

// Push adds a function, or moves its tag.
func (r Registry) Push(nameAndTag, script string) {
	r.t.Helper()
	built, buildErr := bundle.Image("amd64", v1.Config{Entrypoint: []string{"sh", "-c", script}})
	ref, parseErr := name.ParseReference(r.Prefix() + "/" + nameAndTag)
	if err := errors.Join(buildErr, parseErr); err != nil {
		r.t.Fatal(err)
	}
	if err := remote.Write(ref, built); err != nil {
		r.t.Fatal(err)
	}
}
