package install

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// TrialLabels mark the pods with which install checks a cluster.
var TrialLabels = map[string]string{"fnrunner.dev/install-trial": "true"}

// EnsureNamespace creates fnrunner-system from the rendered objects if it is missing, and waits until it admits pods.
// The returned function deletes the namespace again if this call has created it.
func (c Cluster) EnsureNamespace(ctx context.Context, objects []*unstructured.Unstructured) (undo func(), err error) {
	undo = func() {}
	isSystem := func(o *unstructured.Unstructured) bool { return Describe(o) == "namespace/"+kube.SystemNamespace }
	i := slices.IndexFunc(objects, isSystem)
	if i < 0 {
		return undo, nil
	}
	_, err = c.Client.CoreV1().Namespaces().Get(ctx, kube.SystemNamespace, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return undo, kube.Explain(err)
	}
	if err := c.apply(ctx, objects[i]); err != nil {
		return undo, kube.Explain(err)
	}
	undo = func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), kube.RequestLimit)
		defer cancel()
		// Wait, so that the user can run install again at once. An empty namespace that stays does no harm.
		if c.resource(objects[i]).Delete(ctx, kube.SystemNamespace, metav1.DeleteOptions{}) == nil {
			_ = c.AwaitNamespaces(ctx, objects[i:i+1])
		}
	}
	err = wait.PollUntilContextCancel(ctx, pollPeriod, true, func(ctx context.Context) (bool, error) {
		_, err := c.Client.CoreV1().ServiceAccounts(kube.SystemNamespace).Get(ctx, "default", metav1.GetOptions{})
		return !apierrors.IsNotFound(err), nil
	})
	if err != nil {
		return undo, fmt.Errorf("the namespace %s got no default ServiceAccount: %w", kube.SystemNamespace, err)
	}
	return undo, nil
}

// IsolateTrialPods creates a NetworkPolicy that lets nobody connect to the trial pods, and returns a function that deletes it.
func (c Cluster) IsolateTrialPods(ctx context.Context) (remove func(), err error) {
	policy := new(networkingv1.NetworkPolicy)
	policy.Name = "fnrunner-trial-" + strings.ToLower(rand.Text()[:8])
	policy.Labels = map[string]string{partOfLabel: partOf}
	policy.Spec.PodSelector.MatchLabels = TrialLabels
	policy.Spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
	policies := c.Client.NetworkingV1().NetworkPolicies(kube.SystemNamespace)
	if _, err := policies.Create(ctx, policy, metav1.CreateOptions{}); err != nil {
		return nil, kube.Explain(err)
	}
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), kube.RequestLimit)
		defer cancel()
		_ = policies.Delete(ctx, policy.Name, metav1.DeleteOptions{}) // A policy that stays selects only trial pods.
	}, nil
}
