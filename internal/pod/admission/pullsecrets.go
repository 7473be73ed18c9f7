package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// maxPullSecrets bounds the requests that one pod can cause.
const maxPullSecrets = 16

// A DeniedError is a registry's refusal of every credential that was tried.
type DeniedError struct {
	Err error
	// SecretsErr says why some pull secrets, of the pod or of its ServiceAccount, could not be tried.
	SecretsErr error
}

func (e *DeniedError) Unwrap() error { return e.Err }

func (e *DeniedError) Error() string {
	if e.SecretsErr == nil {
		return fmt.Sprintf("%v; for a private image, add a pull secret to the pod or to its ServiceAccount", e.Err)
	}
	return fmt.Sprintf("%v; some pull secrets were not tried: %v", e.Err, kube.Explain(e.SecretsErr))
}

// PullCredentials returns the registry credentials in a pod's pull secrets, in order. Like the kubelet, it skips
// a Secret that cannot be used. The error names each of those, and comes with the credentials of the others.
func PullCredentials(
	ctx context.Context, client corev1client.SecretsGetter, namespace string, secrets []corev1.LocalObjectReference,
) ([]image.Credential, error) {
	var all []image.Credential
	var errs []error
	for _, ref := range secrets[:min(len(secrets), maxPullSecrets)] {
		credentials, err := readPullSecret(ctx, client.Secrets(namespace), ref.Name)
		if err != nil {
			errs = append(errs, fmt.Errorf("the pull secret %q: %w", ref.Name, err))
		}
		all = append(all, credentials...)
	}
	return all, errors.Join(errs...)
}

// serviceAccountCredentials is PullCredentials for those of the ServiceAccount's pull secrets that the pod does not name.
func serviceAccountCredentials(
	ctx context.Context, client corev1client.CoreV1Interface, namespace string, pod *corev1.Pod,
) ([]image.Credential, error) {
	account, err := client.ServiceAccounts(namespace).Get(ctx, podspec.ServiceAccount(pod), metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // The API server reports this when the pod is created.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(account.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
		return slices.Contains(pod.Spec.ImagePullSecrets, secret)
	})
	return PullCredentials(ctx, client, namespace, others)
}

func readPullSecret(ctx context.Context, secrets corev1client.SecretInterface, name string) ([]image.Credential, error) {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return image.ParsePullSecret(secret)
}
