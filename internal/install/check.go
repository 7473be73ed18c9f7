package install

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// checkOwner fails unless install may upgrade a webhook's Deployment: install itself must have set its image,
// or kubectl from the manifests that install printed. Any other tool would undo the upgrade, or lose its settings to it.
func checkOwner(webhook *appsv1.Deployment) error {
	hasRecord := webhook.Annotations[recordAnnotation] != ""
	var others []string
	isOurs := hasRecord
	for _, entry := range webhook.ManagedFields {
		if entry.FieldsV1 == nil || !bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:image"`)) {
			continue
		}
		switch {
		case entry.Manager == fieldManager:
			isOurs = true
		case !hasRecord || !strings.HasPrefix(entry.Manager, "kubectl"):
			others = append(others, entry.Manager)
		}
	}
	if isOurs && len(others) == 0 {
		return nil
	}
	tool := "another tool"
	if len(others) > 0 {
		tool = strings.Join(slices.Compact(others), " and ")
	}
	return fmt.Errorf("this installation is managed by %s, whose settings would be lost; "+
		"upgrade it the way it was made, or remove it that way first", tool)
}

// CheckNamespaces fails for each namespace that does not exist, or is being deleted.
func (c Cluster) CheckNamespaces(ctx context.Context, names []string) error {
	var errs []error
	for _, name := range names {
		namespace, err := c.Client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || (err == nil && namespace.Status.Phase == corev1.NamespaceTerminating) {
			errs = append(errs, fmt.Errorf("the namespace %s does not exist, or is being deleted", name))
		}
	}
	return errors.Join(errs...)
}

// CheckCertificate fails unless a Secret of fnrunner-system holds a certificate that the webhook would serve.
func (c Cluster) CheckCertificate(ctx context.Context, name string) error {
	secret, err := c.Client.CoreV1().Secrets(kube.SystemNamespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("the namespace %s has no Secret %q; create it first", kube.SystemNamespace, name)
	}
	if err != nil {
		return kube.Explain(err)
	}
	if err := checkKeyPair(secret); err != nil {
		return fmt.Errorf("the webhook cannot serve the tls.crt and tls.key of the Secret %q: %w", name, err)
	}
	return nil
}

func checkKeyPair(secret *corev1.Secret) error {
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	if time.Now().After(pair.Leaf.NotAfter) {
		return errors.New("it has expired")
	}
	return pair.Leaf.VerifyHostname(WebhookHost)
}

// Check applies the objects as a server-side dry run, and returns all that the API server would refuse.
// It cannot judge the objects of a namespace that does not exist yet.
func (c Cluster) Check(ctx context.Context, objects []*unstructured.Unstructured) error {
	var errs []error
	for _, object := range objects {
		err := c.apply(ctx, object, metav1.DryRunAll)
		if err != nil && !apierrors.IsNotFound(err) && !isOptional(object, err) {
			errs = append(errs, fmt.Errorf("the cluster would refuse %s: %w", Describe(object), kube.Explain(err)))
		}
	}
	return errors.Join(errs...)
}

// CheckPullSecret fails if one of the namespaces is known to lack the Secret.
func (c Cluster) CheckPullSecret(ctx context.Context, name string, namespaces ...string) error {
	var errs []error
	for _, namespace := range namespaces {
		if _, err := c.Client.CoreV1().Secrets(namespace).Get(ctx, name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			continue
		}
		remedy := "kubectl create secret docker-registry " + name + " -n " + namespace +
			" --docker-server HOST --docker-username USER --docker-password PASSWORD"
		if _, err := c.Client.CoreV1().Namespaces().Get(ctx, namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			remedy = "kubectl create namespace " + namespace + "\n  " + remedy
		}
		errs = append(errs, fmt.Errorf("the namespace %s has no Secret %q; create it first:\n  %s", namespace, name, remedy))
	}
	return errors.Join(errs...)
}

// RequiresClientCertificates reports whether a runner with this pod spec refuses callers that have no client certificate.
func RequiresClientCertificates(runner corev1.PodSpec) bool {
	return slices.ContainsFunc(runner.Containers, func(container corev1.Container) bool {
		return slices.ContainsFunc(container.Args, func(arg string) bool {
			flag := strings.TrimLeft(arg, "-")
			return strings.HasPrefix(flag, "tls-client-ca-file") && flag != "tls-client-ca-file="
		})
	})
}

// MayCallRunner reports whether the runner's NetworkPolicy admits the pods of a namespace.
func MayCallRunner(namespace *corev1.Namespace) bool {
	return namespace.Name == "porch-system" || namespace.Labels["fnrunner.dev/runner-client"] == "true"
}
