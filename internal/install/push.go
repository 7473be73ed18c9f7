package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

// A Repository is where images are pushed, such as registry.example/team.
type Repository struct {
	host, path string
	registry   name.Registry
	resolver   *image.Resolver
}

// ParseRepository reads HOST[:PORT][/PATH].
func ParseRepository(text string, reach image.Options) (Repository, error) {
	host, path, _ := strings.Cut(strings.TrimSuffix(text, "/"), "/")
	var options []name.Option
	if slices.Contains(reach.PlainHTTP, host) {
		options = append(options, name.Insecure)
	}
	repository, err := name.NewRepository(strings.TrimSuffix(text, "/")+"/image", options...)
	if err != nil || strings.Contains(text, "://") || text == "" {
		return Repository{}, fmt.Errorf("%q is not a repository; write HOST[:PORT][/PATH] in lower case, with no scheme or tag", text)
	}
	if repository.RegistryStr() == name.DefaultRegistry {
		host = "docker.io"
		path = strings.TrimSuffix(repository.RepositoryStr(), "/image")
	}
	reach.Keychain = authn.DefaultKeychain
	return Repository{host: host, path: path, registry: repository.Registry, resolver: image.NewResolver(reach)}, nil
}

// Host returns the registry's name.
func (r Repository) Host() string { return r.host }

// On returns the repository's name, with the given name for its registry.
func (r Repository) On(host string) string { return strings.TrimSuffix(host+"/"+r.path, "/") }

// Push uploads an image with the user's Docker credentials.
func (r Repository) Push(ctx context.Context, base, tag string, index v1.ImageIndex) error {
	return r.resolver.Push(ctx, r.registry.Repo(r.path, base).Tag(tag), index)
}
