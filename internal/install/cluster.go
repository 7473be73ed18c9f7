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

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podstate"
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

// HasRunner reports whether the runner is installed.
func (c Cluster) HasRunner(ctx context.Context) (bool, error) {
	_, err := c.Client.AppsV1().Deployments(kube.SystemNamespace).Get(ctx, RunnerName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, kube.Explain(err)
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

// Apply applies the objects server-side. If a policy refuses the RoleBinding that lets all users read the cluster's
// pod template, Apply only calls warn, since the webhook then adds the template.
func (c Cluster) Apply(ctx context.Context, objects []*unstructured.Unstructured, warn func(string)) error {
	for _, object := range objects {
		options := metav1.ApplyOptions{FieldManager: "fnrunner", Force: true}
		_, err := c.resource(object).Apply(ctx, object.GetName(), object, options)
		isForEverybody := object.GetKind() == "RoleBinding" && object.GetName() == clusterTemplateName
		if isForEverybody && (apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)) {
			warn(fmt.Sprintf("not everybody may read the cluster's template, so the webhook adds it to their pods: %v", err))
			continue
		}
		if err != nil {
			return fmt.Errorf("applying %s %s: %w", object.GetKind(), object.GetName(), kube.Explain(err))
		}
	}
	// Delete the pods that an earlier attempt left broken, so that they need not wait for the kubelet's back-off.
	pods, err := c.Client.CoreV1().Pods(kube.SystemNamespace).List(ctx, metav1.ListOptions{})
	for i := 0; err == nil && i < len(pods.Items); i++ {
		if pod := &pods.Items[i]; podstate.Diagnose(pod).Stage == podstate.Broken && len(pod.OwnerReferences) > 0 {
			err = pool.Retire(ctx, c.Client.CoreV1(), pod)
		}
	}
	return kube.Explain(err)
}
