package install

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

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
