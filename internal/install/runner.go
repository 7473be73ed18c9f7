package install

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// IsRunner reports whether an object is the runner's Deployment.
func IsRunner(object *unstructured.Unstructured) bool {
	return object.GetKind() == "Deployment" && object.GetName() == RunnerName
}

// WantsClientCertificates reports whether a patch makes the runner require client certificates.
func WantsClientCertificates(runner *unstructured.Unstructured) bool {
	containers, _, _ := unstructured.NestedSlice(runner.Object, "spec", "template", "spec", "containers")
	return slices.ContainsFunc(containers, func(container any) bool {
		fields, _ := container.(map[string]any)
		args, _, _ := unstructured.NestedStringSlice(fields, "args")
		return slices.ContainsFunc(args, func(arg string) bool {
			flag := strings.TrimLeft(arg, "-")
			return strings.HasPrefix(flag, "tls-client-ca-file") && flag != "tls-client-ca-file="
		})
	})
}

// MayCallRunner reports whether the runner's NetworkPolicy admits the pods of a namespace.
func MayCallRunner(namespace *corev1.Namespace) bool {
	return namespace.Name == "porch-system" || namespace.Labels["fnrunner.dev/runner-client"] == "true"
}

// StopRunner scales the runner to zero, and reports whether there was one.
func (c Cluster) StopRunner(ctx context.Context) (bool, error) {
	_, err := c.Client.AppsV1().Deployments(kube.SystemNamespace).
		Patch(ctx, RunnerName, types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`), metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, kube.Explain(err)
}
