package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// possible returns every object that an installation in this cluster may have,
// in the order of removal: admission first, or pods would be refused once its server has gone.
func (c Cluster) possible(ctx context.Context) ([]*unstructured.Unstructured, error) {
	everything := Config{WithRunner: true, RegistryCA: []byte("any")}
	bindings, err := c.Client.RbacV1().
		RoleBindings("").
		List(ctx, metav1.ListOptions{LabelSelector: partOfLabel + "=" + partOf, FieldSelector: "metadata.name=" + pullSecretsName})
	if err != nil {
		return nil, kube.Explain(err)
	}
	for i := range bindings.Items {
		everything.PullSecretsFrom = append(everything.PullSecretsFrom, bindings.Items[i].Namespace)
	}
	objects, err := Render(everything)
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

// deleteAllBut returns what it deleted.
func (c Cluster) deleteAllBut(ctx context.Context, keep []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	objects, err := c.possible(ctx)
	if err != nil {
		return nil, err
	}
	var deleted []*unstructured.Unstructured
	for _, object := range objects {
		isSame := func(o *unstructured.Unstructured) bool {
			return o.GetKind() == object.GetKind() && o.GetNamespace() == object.GetNamespace() && o.GetName() == object.GetName()
		}
		if slices.ContainsFunc(keep, isSame) {
			continue
		}
		isOurs, err := c.deleteIfOurs(ctx, object)
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return deleted, fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), kube.Explain(err))
		}
		if isOurs {
			deleted = append(deleted, object)
		}
	}
	return deleted, nil
}

// deleteIfOurs leaves alone what someone else has made under our name.
func (c Cluster) deleteIfOurs(ctx context.Context, object *unstructured.Unstructured) (isOurs bool, err error) {
	found, err := c.resource(object).Get(ctx, object.GetName(), metav1.GetOptions{})
	if err != nil {
		return false, err
	}
	if found.GetLabels()[partOfLabel] != partOf {
		return false, nil
	}
	if found.GetDeletionTimestamp() != nil {
		return true, nil
	}
	options := metav1.NewPreconditionDeleteOptions(string(found.GetUID()))
	return true, c.resource(object).Delete(ctx, object.GetName(), *options)
}

// Prune deletes what an earlier installation had and this one has not, such as a grant.
func (c Cluster) Prune(ctx context.Context, objects []*unstructured.Unstructured) error {
	deleted, err := c.deleteAllBut(ctx, objects)
	if err != nil {
		return err
	}
	return c.awaitNamespaces(ctx, deleted)
}

// Remove deletes the installation and fnrunner's own pods. It reports whether there was anything to delete.
func (c Cluster) Remove(ctx context.Context) (found bool, err error) {
	deleted, err := c.deleteAllBut(ctx, nil)
	found = len(deleted) > 0
	if err != nil {
		return found, err
	}
	pods, err := c.Client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: podspec.HashLabel})
	if err != nil {
		return found, kube.Explain(err)
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if !podspec.IsOurs(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		found = true
		if err := pool.Retire(ctx, c.Client.CoreV1(), pod); err != nil {
			return found, err
		}
	}
	return found, c.awaitNamespaces(ctx, deleted)
}

// awaitNamespaces waits because nothing can be installed into one that is being deleted.
func (c Cluster) awaitNamespaces(ctx context.Context, deleted []*unstructured.Unstructured) error {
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

// RemoveOrphanedAdmission is for after an install that failed. If no replica of the webhook serves, it deletes the
// webhook's configurations, which would refuse every labelled pod. It reports whether there were any.
func (c Cluster) RemoveOrphanedAdmission(ctx context.Context, objects []*unstructured.Unstructured) (bool, error) {
	webhook, err := c.Client.AppsV1().Deployments(kube.SystemNamespace).Get(ctx, WebhookName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, kube.Explain(err)
	}
	if err == nil && webhook.Status.AvailableReplicas > 0 {
		return false, nil
	}
	removed := false
	for _, object := range objects {
		if !strings.HasSuffix(object.GetKind(), "WebhookConfiguration") {
			continue
		}
		isOurs, err := c.deleteIfOurs(ctx, object)
		if err != nil && !apierrors.IsNotFound(err) {
			return removed, fmt.Errorf("deleting %s %s: %w", object.GetKind(), object.GetName(), kube.Explain(err))
		}
		removed = removed || isOurs
	}
	return removed, nil
}
