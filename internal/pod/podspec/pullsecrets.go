package podspec

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
)

const maxPullSecrets = 16

// PullCredentials returns the logins in a pod's pull secrets, in order. As for
// the kubelet, one that cannot be used is passed over; the error tells of those.
func PullCredentials(
	ctx context.Context, client corev1client.SecretsGetter, namespace string, secrets []corev1.LocalObjectReference,
) (all []image.Credential, err error) {
	for _, ref := range secrets[:min(len(secrets), maxPullSecrets)] {
		credentials, readErr := readPullSecret(ctx, client.Secrets(namespace), ref.Name)
		if readErr != nil {
			err = errors.Join(err, fmt.Errorf("the pull secret %q: %w", ref.Name, readErr))
		}
		all = append(all, credentials...)
	}
	return all, err
}

func readPullSecret(ctx context.Context, secrets corev1client.SecretInterface, name string) ([]image.Credential, error) {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return image.ParsePullSecret(secret)
}
