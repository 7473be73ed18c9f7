package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// possible returns every object that an installation in this cluster may have, in the order of removal.
// The admission configurations come first, since they would refuse pods once the webhook has gone.
func (c Cluster) possible(ctx context.Context) ([]*unstructured.Unstructured, error) {
	var everything Values
	everything.Runner.Enabled = true
	everything.Runner.AllowOpen = true
	everything.Registries.CA = "any"
	bindings, err := c.Client.RbacV1().
		RoleBindings("").
		List(ctx, metav1.ListOptions{LabelSelector: partOfLabel + "=" + partOf, FieldSelector: "metadata.name=" + pullSecretsName})
	if err != nil {
		return nil, kube.Explain(err)
	}
	for i := range bindings.Items {
		everything.Registries.PullSecretsFrom = append(everything.Registries.PullSecretsFrom, bindings.Items[i].Namespace)
	}
	objects, err := Render(Config{Values: everything})
	slices.Reverse(objects)
	rank := func(o *unstructured.Unstructured) int {
		if strings.HasPrefix(o.GetAPIVersion(), "admissionregistration.") {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return rank(a) - rank(b) })
	return objects, err
}

// Installed returns the objects of the installation, in the order of removal.
// It leaves out objects that have one of our names but lack our label.
func (c Cluster) Installed(ctx context.Context) ([]*unstructured.Unstructured, error) {
	possible, err := c.possible(ctx)
	if err != nil {
		return nil, err
	}
	return c.existing(ctx, possible)
}

func (c Cluster) existing(ctx context.Context, objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	var existing []*unstructured.Unstructured
	for _, object := range objects {
		found, err := c.resource(object).Get(ctx, object.GetName(), metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("reading %s %s: %w", object.GetKind(), object.GetName(), kube.Explain(err))
		}
		if found.GetLabels()[partOfLabel] == partOf {
			existing = append(existing, found)
		}
	}
	return existing, nil
}

// Delete deletes objects that were read from the cluster.
func (c Cluster) Delete(ctx context.Context, objects []*unstructured.Unstructured) error {
	for _, object := range objects {
		if object.GetDeletionTimestamp() != nil {
			continue
		}
		err := c.resource(object).Delete(ctx, object.GetName(), *metav1.NewPreconditionDeleteOptions(string(object.GetUID())))
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), kube.Explain(err))
		}
	}
	return nil
}

// Unwanted returns the objects that the installation has and that are not among wanted, such as a revoked RoleBinding.
func (c Cluster) Unwanted(ctx context.Context, wanted []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	installed, err := c.Installed(ctx)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(installed, func(object *unstructured.Unstructured) bool {
		return slices.ContainsFunc(wanted, func(o *unstructured.Unstructured) bool {
			return Describe(o) == Describe(object)
		})
	}), nil
}

// UserBindings names the bindings of the ClusterRole fnrunner-user. Users created them, so uninstall leaves them.
func (c Cluster) UserBindings(ctx context.Context) ([]string, error) {
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "fnrunner-user"}
	local, localErr := c.Client.RbacV1().RoleBindings("").List(ctx, metav1.ListOptions{})
	global, globalErr := c.Client.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{})
	if err := cmp.Or(localErr, globalErr); err != nil {
		return nil, kube.Explain(err)
	}
	var names []string
	for _, binding := range local.Items {
		if binding.RoleRef == role {
			names = append(names, "rolebinding/"+binding.Name+" in "+binding.Namespace)
		}
	}
	for _, binding := range global.Items {
		if binding.RoleRef == role {
			names = append(names, "clusterrolebinding/"+binding.Name)
		}
	}
	return names, nil
}

// AwaitNamespaces waits until the namespaces among the deleted objects are gone.
// Nothing can be installed into a namespace that is still terminating.
func (c Cluster) AwaitNamespaces(ctx context.Context, deleted []*unstructured.Unstructured) error {
	for _, object := range deleted {
		if object.GetKind() != "Namespace" {
			continue
		}
		err := wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
			_, err := c.resource(object).Get(ctx, object.GetName(), metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				return true, nil
			}
			return false, err
		})
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("the namespace %s is still being deleted; `kubectl describe namespace %[1]s` says why", object.GetName())
		}
		if err != nil {
			return kube.Explain(err)
		}
	}
	return nil
}

// RemoveOrphanedAdmission deletes the webhook's configurations if no replica of the webhook serves, and reports whether
// it deleted any. After a failed install, they would refuse every labelled pod.
func (c Cluster) RemoveOrphanedAdmission(ctx context.Context, objects []*unstructured.Unstructured) (bool, error) {
	webhook, err := c.Deployment(ctx, WebhookName)
	if err != nil {
		return false, err
	}
	if webhook != nil && webhook.Status.AvailableReplicas > 0 {
		return false, nil
	}
	configurations, err := c.existing(ctx, slices.DeleteFunc(slices.Clone(objects), func(object *unstructured.Unstructured) bool {
		return !strings.HasSuffix(object.GetKind(), "WebhookConfiguration")
	}))
	if err != nil {
		return false, err
	}
	return len(configurations) > 0, c.Delete(ctx, configurations)
}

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
