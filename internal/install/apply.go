package install

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const fieldManager = "fnrunner"

// Apply applies the objects server-side. It calls warn, and goes on, if the cluster refuses an optional object.
func (c Cluster) Apply(ctx context.Context, objects []*unstructured.Unstructured, warn func(string)) error {
	for _, object := range objects {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return c.takeOverFromKubectl(ctx, object) })
		if err == nil {
			err = c.apply(ctx, object)
		}
		if isOptional(object, err) {
			warn(fmt.Sprintf("not everybody may read the cluster's template, so the webhook adds it to their pods: %v", err))
		} else if err != nil {
			return fmt.Errorf("applying %s: %w", Describe(object), kube.Explain(err))
		}
	}
	return c.deleteBrokenPods(ctx)
}

func (c Cluster) apply(ctx context.Context, object *unstructured.Unstructured, dryRun ...string) error {
	options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true, DryRun: dryRun}
	_, err := c.resource(object).Apply(ctx, object.GetName(), object, options)
	return err
}

// isOptional reports whether an error is a policy's refusal of the RoleBinding that lets all users read the cluster's
// pod template. The installation works without it, since the webhook then adds the template.
func isOptional(object *unstructured.Unstructured, err error) bool {
	isRefusal := apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
	return isRefusal && object.GetKind() == "RoleBinding" && object.GetName() == clusterTemplateName
}

// takeOverFromKubectl makes install the only manager of the fields that `kubectl apply` has set on an object.
// An apply removes a field only if no other manager holds it, so a cleared setting would otherwise stay in force.
func (c Cluster) takeOverFromKubectl(ctx context.Context, object *unstructured.Unstructured) error {
	live, err := c.resource(object).Get(ctx, object.GetName(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	kubectl := sets.New("kubectl", "kubectl-client-side-apply")
	// csaupgrade takes over only from updates, so present kubectl's server-side apply as one.
	entries := live.GetManagedFields()
	for i := range entries {
		if kubectl.Has(entries[i].Manager) {
			entries[i].Operation = metav1.ManagedFieldsOperationUpdate
		}
	}
	live.SetManagedFields(entries)
	patch, err := csaupgrade.UpgradeManagedFieldsPatch(live, kubectl, fieldManager)
	if err != nil || patch == nil {
		return err
	}
	_, err = c.resource(object).Patch(ctx, object.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}

// deleteBrokenPods deletes the pods that an earlier attempt left broken, so that they need not wait for the kubelet's back-off.
func (c Cluster) deleteBrokenPods(ctx context.Context) error {
	pods, err := c.Client.CoreV1().Pods(kube.SystemNamespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return kube.Explain(err)
	}
	for _, pod := range pods.Items {
		if podstate.Diagnose(&pod).Stage != podstate.Broken || len(pod.OwnerReferences) == 0 {
			continue
		}
		if err := podclient.Retire(ctx, c.Client.CoreV1(), &pod); err != nil {
			return err
		}
	}
	return nil
}
