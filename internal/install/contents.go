package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// OperatorsObjects returns what else would be lost with the namespaces among an installation's objects:
// all that neither fnrunner nor Kubernetes itself has created. It fails if it cannot list a kind.
func (c Cluster) OperatorsObjects(
	ctx context.Context, objects []*unstructured.Unstructured,
) ([]*unstructured.Unstructured, error) {
	var found []*unstructured.Unstructured
	for _, object := range objects {
		if object.GetKind() != "Namespace" {
			continue
		}
		contents, err := c.contents(ctx, object.GetName())
		if err != nil {
			return nil, fmt.Errorf("cannot list what would be lost with the namespace %s: %w", object.GetName(), kube.Explain(err))
		}
		found = append(found, slices.DeleteFunc(contents, func(content *unstructured.Unstructured) bool {
			isInstalled := func(o *unstructured.Unstructured) bool { return o.GetUID() == content.GetUID() }
			return isGenerated(content) || slices.ContainsFunc(objects, isInstalled)
		})...)
	}
	return found, nil
}

func (c Cluster) contents(ctx context.Context, namespace string) ([]*unstructured.Unstructured, error) {
	kinds, err := discovery.ServerPreferredNamespacedResources(c.Client.Discovery())
	// Go on if an aggregated API is down. Kubernetes does not finish deleting the namespace until that API is back.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	deletable := discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, kinds)
	resources, err := discovery.GroupVersionResources(deletable)
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for resource := range resources {
		// Kubernetes derives these from other objects, and listing endpoints draws a deprecation warning.
		if resource.Resource == "events" || resource.Resource == "endpoints" {
			continue
		}
		list, err := c.Dynamic.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			objects = append(objects, &list.Items[i])
		}
	}
	slices.SortFunc(objects, func(a, b *unstructured.Unstructured) int { return strings.Compare(Describe(a), Describe(b)) })
	return objects, nil
}

// isGenerated reports whether the runner, the webhook, a controller or Kubernetes itself has created an object.
func isGenerated(object *unstructured.Unstructured) bool {
	if object.GetLabels()[podspec.HashLabel] != "" || len(object.GetOwnerReferences()) > 0 {
		return true
	}
	name := object.GetKind() + "/" + object.GetName()
	if name == "ServiceAccount/default" {
		return object.Object["imagePullSecrets"] == nil && len(object.GetAnnotations()) == 0
	}
	return name == "ConfigMap/kube-root-ca.crt" || name == "Secret/"+WebhookName
}
