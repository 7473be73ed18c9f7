package webhook

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/image/registryflags"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// An imageReader looks up a pod's image with the pod's own pull secrets. It gets each
// Secret by name when it is needed, and keeps none.
type imageReader struct {
	images *image.Resolver
	core   corev1client.CoreV1Interface
}

func (r imageReader) lookUp(ctx context.Context, namespace string, pod *corev1.Pod) (image.Config, error) {
	config, err := admission.Registries{Resolver: r.images, Core: r.core, Namespace: namespace}.LookUp(ctx, pod)
	denied, isDenied := errors.AsType[*admission.DeniedError](err)
	grant := registryflags.Reinstall("--pull-secrets-from " + namespace)
	switch {
	case problem.ReasonOf(err) == problem.ImageLookup && pod.Labels[podspec.HashLabel] == "": // A pool's caller has its own remedy.
		return config, fmt.Errorf("%w; an image that only the nodes can reach needs an explicit command", err)
	case !isDenied:
		return config, err
	case len(pod.Spec.ImagePullSecrets) == 0:
		return config, fmt.Errorf("%w; give the pod a pull secret, and to let the webhook read it, %s", denied.Err, grant)
	case apierrors.IsForbidden(denied.SecretsErr):
		return config, fmt.Errorf("%w; the webhook may not read the pod's pull secrets; to allow that, %s", denied.Err, grant)
	case denied.SecretsErr != nil:
		return config, fmt.Errorf("%w; %w", denied.Err, denied.SecretsErr)
	}
	return config, fmt.Errorf("%w; none of the pod's pull secrets was accepted", denied.Err)
}
