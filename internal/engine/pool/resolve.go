package pool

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

// A DigestQuery is about the tag of a Spec's image.
type DigestQuery struct {
	// Fresh accepts no answer from a cache.
	Fresh bool
	// Known is the digest that the asker expects, if any. That answer costs the registry less.
	Known string
}

// Resolve returns the digest that a Spec's tag names. Whoever fills in the Spec's pods looks it up:
// this process, or else the webhook, with its own credentials and its own way to the registry.
func (p *Pool) Resolve(ctx context.Context, spec *podspec.Spec, query DigestQuery) (string, error) {
	pod := spec.Pod(podspec.PodOptions{Namespace: p.Namespace(), Refresh: query.Fresh})
	admission.RequestDigest(pod, query.Known)
	if spec.WrapperImage == "" {
		digest, err := p.askWebhook(ctx, pod)
		if !p.mayUpload(err) {
			return digest, err
		}
	}
	config, err := lookUp(ctx, p.options.Images, pod, p.pullCredentials(ctx, pod))
	return config.Digest, err
}

func (p *Pool) askWebhook(ctx context.Context, question *corev1.Pod) (string, error) {
	_, err := p.createPod(ctx, withAnyName(question), true)
	if answer, ok := apierrors.StatusCause(err, kube.DigestCause); ok {
		return answer.Message, nil
	}
	if image.IsDenied(err) {
		config, err := p.lookUpInstead(ctx, question, err)
		return config.Digest, err
	}
	// A webhook of this release would have answered.
	return "", cmp.Or(err, errWebhookTooOld)
}

// lookUpInstead is for an image that the webhook was refused, as where only the nodes have credentials.
func (p *Pool) lookUpInstead(ctx context.Context, pod *corev1.Pod, refusal error) (image.Config, error) {
	config, err := lookUp(ctx, p.options.Images, pod, nil)
	if image.IsDenied(err) {
		return config, fmt.Errorf("%w; your own Docker credentials were refused too", refusal)
	}
	if err != nil && problem.ReasonOf(err) != problem.ImageNotFound {
		return config, fmt.Errorf("%w\nand with your own Docker credentials: %w", refusal, err)
	}
	return config, err
}

func lookUp(ctx context.Context, images ImageResolver, pod *corev1.Pod, logins []image.Credential) (image.Config, error) {
	request, err := admission.ImageRequest(pod)
	if err != nil {
		return image.Config{}, err
	}
	request.Credentials = logins
	ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
	defer cancel()
	return images.Resolve(ctx, request)
}

// pullCredentials passes over a pull secret that cannot be read. The registry's refusal will tell.
func (p *Pool) pullCredentials(ctx context.Context, pod *corev1.Pod) []image.Credential {
	logins, _ := admission.PullCredentials(ctx, p.options.Client, p.Namespace(), pod.Spec.ImagePullSecrets)
	return logins
}
