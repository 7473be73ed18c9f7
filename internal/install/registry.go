package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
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

// Hosting is how a development cluster describes its local registry (KEP-1755):
// its name to the user, to the nodes and to pods. The zero value is no registry.
type Hosting struct {
	Host                     string `json:"host"`
	HostFromContainerRuntime string `json:"hostFromContainerRuntime"`
	HostFromClusterNetwork   string `json:"hostFromClusterNetwork"`
	Help                     string `json:"help"`
}

// ReadHosting reads kube-public/local-registry-hosting, if there is one.
func ReadHosting(ctx context.Context, client corev1client.ConfigMapsGetter) (Hosting, error) {
	var h Hosting
	cm, err := client.ConfigMaps(metav1.NamespacePublic).Get(ctx, "local-registry-hosting", metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return h, nil
	}
	if err != nil {
		return h, kube.Explain(err)
	}
	if err := yaml.Unmarshal([]byte(cm.Data["localRegistryHosting.v1"]), &h); err != nil {
		return h, fmt.Errorf("the ConfigMap kube-public/local-registry-hosting: %w", err)
	}
	// kind's recipe for a local registry publishes only the user's name for it, and always names its container kind-registry.
	if h.HostFromClusterNetwork == "" && h.HostFromContainerRuntime == "" && strings.Contains(h.Help, "kind.sigs.k8s.io") {
		h.HostFromClusterNetwork = "kind-registry:5000"
	}
	return h, nil
}

// ForNodes returns the name under which nodes pull from a registry that the user calls host.
func (h Hosting) ForNodes(host string) string {
	if host == h.Host {
		return cmp.Or(h.HostFromContainerRuntime, host)
	}
	return host
}

// Mirrors returns the mirrors that send the webhook's registry lookups to the address that pods can reach.
func (h Hosting) Mirrors() (mirrors []image.Mirror) {
	forPods := cmp.Or(h.HostFromClusterNetwork, h.HostFromContainerRuntime)
	for i, from := range []string{h.Host, h.HostFromContainerRuntime} {
		// Add a mirror even if the names are equal, since a local registry speaks only plain HTTP.
		if mirror, err := image.ParseMirror(from + "=http://" + forPods); err == nil && (i == 0 || from != h.Host) {
			mirrors = append(mirrors, mirror)
		}
	}
	return mirrors
}
