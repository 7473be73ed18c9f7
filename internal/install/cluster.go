// Package install puts fnrunner into a cluster and takes it out again.
//
// [Render] renders the embedded Helm chart, with the pushed images named by digest, and applies the operator's patches.
// [Cluster.Check] then finds what would stop the installation, before [Cluster.Apply] changes anything.
// The objects are applied server-side, so installing again is an upgrade, and leaves the caBundle to the webhook.
package install

import (
	"context"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const pollPeriod = 200 * time.Millisecond

// A Cluster is where fnrunner is installed.
type Cluster struct {
	Client  kubernetes.Interface
	Dynamic dynamic.Interface
}

// resource returns the client for an object. It needs no discovery, since every kind in the manifests has a regular plural.
func (c Cluster) resource(object *unstructured.Unstructured) dynamic.ResourceInterface {
	plural, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
	return c.Dynamic.Resource(plural).Namespace(object.GetNamespace())
}

// NodeArchitectures returns the architecture of each node. It returns none if the user may not list nodes.
func (c Cluster) NodeArchitectures(ctx context.Context) ([]string, error) {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 500})
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, kube.Explain(err)
	}
	var architectures []string
	for _, node := range nodes.Items {
		architectures = append(architectures, node.Status.NodeInfo.Architecture)
	}
	return architectures, nil
}

// Deployment returns one of the installation's Deployments, or nil if it does not exist.
func (c Cluster) Deployment(ctx context.Context, name string) (*appsv1.Deployment, error) {
	deployment, err := c.Client.AppsV1().Deployments(kube.SystemNamespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil //nolint:nilnil // The caller checks for nil.
	}
	return deployment, kube.Explain(err)
}

// Describe returns an object's KIND/NAME, and its namespace if it has one.
func Describe(object *unstructured.Unstructured) string {
	name := strings.ToLower(object.GetKind()) + "/" + object.GetName()
	if object.GetNamespace() == "" {
		return name
	}
	return name + " in " + object.GetNamespace()
}
