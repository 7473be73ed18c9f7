package admission

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// wrapperLookupTimeout bounds the lookup of the wrapper's architectures, which a pod can do without.
const wrapperLookupTimeout = 3 * time.Second

// An ImageResolver looks images up in their registries.
type ImageResolver interface {
	Resolve(ctx context.Context, request image.Request) (image.Config, error)
}

// Registries says how a process reaches registries.
type Registries struct {
	Resolver ImageResolver
	// Core, if set, reads the pod's pull secrets in Namespace. They are tried before the Resolver's own credentials.
	Core      corev1client.CoreV1Interface
	Namespace string
}

// LookUp reads the image of a pod's function.
func (r Registries) LookUp(ctx context.Context, pod *corev1.Pod) (image.Config, error) {
	request, err := ImageRequest(pod)
	if err != nil {
		return image.Config{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
	defer cancel()
	if r.Core == nil {
		return r.Resolver.Resolve(ctx, request)
	}
	var ownErr, accountErr error
	request.Credentials, ownErr = PullCredentials(ctx, r.Core, r.Namespace, pod.Spec.ImagePullSecrets)
	config, err := r.Resolver.Resolve(ctx, request)
	if !image.IsDenied(err) {
		return config, err
	}
	// The ServiceAccount is read only now, so that a public image costs no further request.
	request.Credentials, accountErr = r.serviceAccountCredentials(ctx, pod)
	if len(request.Credentials) > 0 {
		config, err = r.Resolver.Resolve(ctx, request)
	}
	if image.IsDenied(err) {
		return config, &DeniedError{Err: err, SecretsErr: errors.Join(ownErr, accountErr)}
	}
	return config, err
}

// architecturesOf returns nil for an image that only the nodes can read.
func (r Registries) architecturesOf(ctx context.Context, name string) []string {
	ref, err := image.Parse(name)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, wrapperLookupTimeout)
	defer cancel()
	config, _ := r.Resolver.Resolve(ctx, image.Request{Image: ref})
	return config.Architectures
}

// AdmitLocally does the webhook's work in the caller's process, for a pod that podspec has built.
func AdmitLocally(ctx context.Context, pod *corev1.Pod, wrapper Wrapper, registries Registries) (*corev1.Pod, error) {
	if len(wrapper.Architectures) == 0 {
		wrapper.Architectures = registries.architecturesOf(ctx, wrapper.Image)
	}
	result, err := Admit(ctx, pod, Inputs{Wrapper: wrapper, LookUp: registries.LookUp, IsPrebuilt: true})
	return result.Pod, err
}

// WithArgv returns a copy of a pool's pod that has all that comes from its image, so that the webhook
// can fill in the rest with no lookup. It is for an image that the caller may read, and the webhook may not.
func WithArgv(ctx context.Context, pod *corev1.Pod, config image.Config) (*corev1.Pod, error) {
	result, err := Admit(ctx, pod, Inputs{
		Wrapper:    Wrapper{Image: "left to the webhook"},
		LookUp:     func(context.Context, *corev1.Pod) (image.Config, error) { return config, nil },
		IsPrebuilt: true,
	})
	if err != nil {
		return nil, err
	}
	pod = pod.DeepCopy()
	fn := templating.Function(pod)
	filled := templating.Function(result.Pod)
	fn.Image = filled.Image
	fn.Command = filled.Command
	fn.Args = filled.Args
	pod.Spec.Affinity = result.Pod.Spec.Affinity
	pod.Annotations[podspec.ImageCommandAnnotation] = result.Pod.Annotations[podspec.ImageCommandAnnotation]
	return pod, nil
}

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
func (r Registries) serviceAccountCredentials(ctx context.Context, pod *corev1.Pod) ([]image.Credential, error) {
	account, err := r.Core.ServiceAccounts(r.Namespace).Get(ctx, podspec.ServiceAccount(pod), metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // The API server reports this when the pod is created.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	others := slices.DeleteFunc(account.ImagePullSecrets, func(secret corev1.LocalObjectReference) bool {
		return slices.Contains(pod.Spec.ImagePullSecrets, secret)
	})
	return PullCredentials(ctx, r.Core, r.Namespace, others)
}

func readPullSecret(ctx context.Context, secrets corev1client.SecretInterface, name string) ([]image.Credential, error) {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return image.ParsePullSecret(secret)
}
