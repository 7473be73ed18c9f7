package webhook

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An imageReader looks up a pod's image with the pod's own pull secrets. It gets each
// Secret by name when it is needed, and keeps none.
type imageReader struct {
	images *image.Resolver
	core   corev1client.CoreV1Interface
}

func (r imageReader) lookUp(ctx context.Context, namespace string, pod *corev1.Pod) (image.Config, error) {
	req, err := admission.ImageRequest(pod)
	if err != nil {
		return image.Config{}, err
	}
	secrets := pod.Spec.ImagePullSecrets
	var secretsErr error
	req.Credentials, secretsErr = admission.PullCredentials(ctx, r.core, namespace, secrets)
	config, err := r.resolve(ctx, pod, req)
	// For a pool's pod, the caller adds a remedy in its own terms.
	if problem.ReasonOf(err) == problem.ImageLookup && pod.Labels[podspec.HashLabel] == "" {
		return config, fmt.Errorf("%w; an image that only the nodes can reach needs an explicit command", err)
	}
	if !image.IsDenied(err) {
		return config, err
	}
	// The API server has copied the ServiceAccount's pull secrets into the pod, unless the pod has some of its own.
	if len(secrets) > 0 {
		if req.Credentials, _ = admission.ServiceAccountCredentials(ctx, r.core, namespace, pod); len(req.Credentials) > 0 {
			config, err = r.resolve(ctx, pod, req)
		}
	}
	grant := "`kubectl fnrunner install --pull-secrets-from " + namespace + "`"
	switch {
	case !image.IsDenied(err):
		return config, err
	case len(secrets) == 0:
		return config, fmt.Errorf("%w; give the pod a pull secret, and let the webhook read it with %s", err, grant)
	case apierrors.IsForbidden(secretsErr):
		return config, fmt.Errorf("%w; the webhook may not read the pod's pull secrets, which %s allows", err, grant)
	case secretsErr != nil:
		return config, fmt.Errorf("%w; %w", err, secretsErr)
	}
	return config, fmt.Errorf("%w; none of the pod's pull secrets was accepted", err)
}

// resolve asks the registry for each pod that is not a pool's, so that a pod created after a push runs the new image.
// If the registry gives no answer, a pod whose pull policy accepts a node's older copy gets the last known digest.
// A pool's caller has checked the tag itself, as far as its own policy asks.
func (r imageReader) resolve(ctx context.Context, pod *corev1.Pod, req image.Request) (image.Config, error) {
	req.Fresh = req.Fresh || templating.Function(pod).ImagePullPolicy == corev1.PullAlways
	if req.Fresh || pod.Labels[podspec.HashLabel] != "" {
		return r.images.Resolve(ctx, req)
	}
	fresh := req
	fresh.Fresh = true
	config, err := r.images.Resolve(ctx, fresh)
	if problem.ReasonOf(err) != problem.ImageLookup {
		return config, err
	}
	earlier, earlierErr := r.images.Resolve(ctx, req)
	if earlierErr != nil {
		return config, err
	}
	earlier.Warning = cmp.Or(earlier.Warning, "using the last known digest: "+err.Error())
	return earlier, nil
}
