package podclient

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// A DigestQuery says how a tag is looked up.
type DigestQuery struct {
	// Fresh bypasses any cache.
	Fresh bool
	// Known is the digest that the caller expects, if any. Confirming it takes only a HEAD request to the registry.
	Known string
}

// Resolve returns the digest that a Spec's tag stands for. Whoever fills in the Spec's pods does the lookup: this
// process, or else the webhook, which has its own credentials and its own network path to the registry.
func (c *Client) Resolve(ctx context.Context, spec *podspec.Spec, query DigestQuery) (string, error) {
	pod := spec.Pod(podspec.PodOptions{Namespace: c.Namespace, Refresh: query.Fresh})
	admission.RequestDigest(pod, query.Known)
	if spec.WrapperImage == "" {
		digest, err := c.askWebhook(ctx, pod)
		if !c.mayUpload(err) {
			return digest, err
		}
	}
	config, err := c.registries().LookUp(ctx, pod)
	return config.Digest, err
}

// askWebhook submits a marked pod as a dry run. The webhook denies it, and puts the digest into the denial.
func (c *Client) askWebhook(ctx context.Context, pod *corev1.Pod) (string, error) {
	_, err := c.createPod(ctx, withAnyName(pod), true)
	if answer, ok := apierrors.StatusCause(err, kube.DigestCause); ok {
		return answer.Message, nil
	}
	if image.IsDenied(err) {
		config, err := c.lookUpInstead(ctx, pod, err)
		return config.Digest, err
	}
	// The webhook always denies a digest request, so a success means that it predates them.
	return "", cmp.Or(err, errWebhookTooOld)
}

// lookUpInstead looks an image up with the caller's own credentials, after the registry has refused the webhook's.
func (c *Client) lookUpInstead(ctx context.Context, pod *corev1.Pod, refusal error) (image.Config, error) {
	config, err := admission.Registries{Resolver: c.Images}.LookUp(ctx, pod)
	if image.IsDenied(err) {
		return config, fmt.Errorf("%w; your own Docker credentials were refused too", refusal)
	}
	if err != nil && problem.ReasonOf(err) != problem.ImageNotFound {
		return config, fmt.Errorf("%w\nand with your own Docker credentials: %w", refusal, err)
	}
	return config, err
}
