package webhook

import (
	"cmp"
	"context"
	"errors"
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
	resolver := podResolver{images: r.images, pod: pod}
	config, err := admission.Registries{Resolver: resolver, Core: r.core, Namespace: namespace}.LookUp(ctx, pod)
	denied, isDenied := errors.AsType[*admission.DeniedError](err)
	grant := "`kubectl fnrunner install --pull-secrets-from " + namespace + "`"
	switch {
	case problem.ReasonOf(err) == problem.ImageLookup && pod.Labels[podspec.HashLabel] == "": // A pool's caller has its own remedy.
		return config, fmt.Errorf("%w; an image that only the nodes can reach needs an explicit command", err)
	case !isDenied:
		return config, err
	case len(pod.Spec.ImagePullSecrets) == 0:
		return config, fmt.Errorf("%w; give the pod a pull secret, and let the webhook read it with %s", denied.Err, grant)
	case apierrors.IsForbidden(denied.PodSecretsErr):
		return config, fmt.Errorf("%w; the webhook may not read the pod's pull secrets, which %s allows", denied.Err, grant)
	case denied.PodSecretsErr != nil:
		return config, fmt.Errorf("%w; %w", denied.Err, denied.PodSecretsErr)
	}
	return config, fmt.Errorf("%w; none of the pod's pull secrets was accepted", denied.Err)
}

// A podResolver decides how fresh the answer for one pod must be.
type podResolver struct {
	images *image.Resolver
	pod    *corev1.Pod
}

// Resolve asks the registry for each pod that is not a pool's, so that a pod created after a push runs the new image.
// If the registry gives no answer, a pod whose pull policy accepts a node's older copy gets the last known digest.
// A pool's caller has checked the tag itself, as far as its own policy asks.
func (r podResolver) Resolve(ctx context.Context, req image.Request) (image.Config, error) {
	req.Fresh = req.Fresh || templating.Function(r.pod).ImagePullPolicy == corev1.PullAlways
	if req.Fresh || r.pod.Labels[podspec.HashLabel] != "" {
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
