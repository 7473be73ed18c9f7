package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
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

// CheckNodes returns the number of nodes, or zero if the user may not list them.
// It fails if no node can run images of these architectures.
func (c Cluster) CheckNodes(ctx context.Context, architectures []string) (int, error) {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 500})
	if apierrors.IsForbidden(err) || (err == nil && len(nodes.Items) == 0) {
		return 0, nil
	}
	if err != nil {
		return 0, kube.Explain(err)
	}
	canRun := func(n corev1.Node) bool { return slices.Contains(architectures, n.Status.NodeInfo.Architecture) }
	if slices.ContainsFunc(nodes.Items, canRun) {
		return len(nodes.Items), nil
	}
	theirs := nodes.Items[0].Status.NodeInfo.Architecture
	return 0, fmt.Errorf(
		"the images are for %s, and the nodes are %s; build them with `make install ARCHS=%s`, or use a release archive",
		strings.Join(architectures, " and "),
		theirs,
		theirs,
	)
}

// NodeArchitectures returns those of the candidates that a node has, or all of them if that is not known.
func (c Cluster) NodeArchitectures(ctx context.Context, candidates []string) []string {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 500})
	if err != nil { // CheckNodes reports the error.
		return candidates
	}
	found := slices.DeleteFunc(slices.Clone(candidates), func(architecture string) bool {
		return !slices.ContainsFunc(nodes.Items, func(n corev1.Node) bool { return n.Status.NodeInfo.Architecture == architecture })
	})
	if len(found) == 0 {
		return candidates
	}
	return found
}

// CheckPullSecret fails if one of the namespaces is known to lack the Secret.
func (c Cluster) CheckPullSecret(ctx context.Context, name string, namespaces ...string) error {
	var errs []error
	for _, namespace := range namespaces {
		if _, err := c.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			continue
		}
		remedy := fmt.Sprintf(
			"kubectl create secret docker-registry %s -n %s --docker-server HOST --docker-username USER --docker-password PASSWORD",
			name,
			namespace,
		)
		if _, err := c.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			remedy = "kubectl create namespace " + namespace + "\n  " + remedy
		}
		errs = append(errs, fmt.Errorf("the namespace %s has no Secret %q; create it first:\n  %s", namespace, name, remedy))
	}
	return errors.Join(errs...)
}
