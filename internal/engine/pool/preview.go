package pool

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// fillIn fills in the contract, unless the Spec leaves that to the webhook.
func (p *Pool) fillIn(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod) (*corev1.Pod, error) {
	if spec.WrapperImage == "" {
		return pod, nil
	}
	return Fill(ctx, p.options.Images, pod, spec.Wrapper())
}

// Fill does the webhook's work, with the caller's own way to the registries.
func Fill(ctx context.Context, images ImageResolver, pod *corev1.Pod, wrapper podspec.Wrapper) (*corev1.Pod, error) {
	if len(wrapper.Architectures) == 0 && !podspec.IsTagCheck(pod) {
		wrapper.Architectures = architecturesOf(ctx, images, wrapper.Image)
	}
	if !templating.NeedsImage(pod) {
		return podspec.Fill(pod, wrapper, image.Config{})
	}
	config, err := resolve(ctx, images, pod)
	if err != nil {
		return nil, &problem.Error{Reason: problem.ImageLookup, Err: err}
	}
	return podspec.Fill(pod, wrapper, config)
}

// architecturesOf returns none for an image that only the nodes can read.
func architecturesOf(ctx context.Context, images ImageResolver, name string) []string {
	ref, err := image.Parse(name)
	if err != nil || images == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	config, _ := images.Resolve(ctx, image.Request{Image: ref})
	return config.Architectures
}

func resolve(ctx context.Context, images ImageResolver, pod *corev1.Pod) (image.Config, error) {
	request, err := podspec.ImageRequest(pod)
	if err != nil {
		return image.Config{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, kube.RequestLimit)
	defer cancel()
	return images.Resolve(ctx, request)
}

// Preview returns a slot's pod as it would be sent or, with onServer set, as it would be stored.
func (p *Pool) Preview(ctx context.Context, spec *podspec.Spec, slot int, onServer bool) (*corev1.Pod, error) {
	return p.preview(ctx, spec, spec.Pod(p.Namespace(), slot, onServer || spec.WrapperImage != ""), onServer)
}

// CurrentDigest returns the digest that a new pod would get. A dry run has the webhook look, with its own credentials.
func (p *Pool) CurrentDigest(ctx context.Context, spec *podspec.Spec, known string) (string, error) {
	pod := spec.Pod(p.Namespace(), 0, true)
	podspec.AskWhetherMoved(pod, known)
	pod, err := p.preview(ctx, spec, pod, spec.WrapperImage == "")
	if err != nil {
		return "", err
	}
	return podspec.Digest(pod), nil
}

func (p *Pool) preview(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod, onServer bool) (*corev1.Pod, error) {
	pod, err := p.fillIn(ctx, spec, pod)
	if err != nil || !onServer {
		return pod, err
	}
	// The slot may be in use, and a dry run checks that too.
	name := pod.Name
	pod.Name = ""
	pod.GenerateName = name + "-"
	pod, err = p.submit(ctx, pod, true)
	if err != nil {
		return nil, err
	}
	if len(templating.Check(pod)) > 0 {
		return nil, p.noWebhook()
	}
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Name = name
	pod.GenerateName = ""
	pod.UID = ""
	return pod, nil
}
