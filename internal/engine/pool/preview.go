package pool

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// fillIn does the webhook's work, unless the Spec leaves that to the webhook.
func (p *Pool) fillIn(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod) (*corev1.Pod, error) {
	if spec.WrapperImage == "" {
		return pod, nil
	}
	return Fill(ctx, p.options.Images, pod, spec.Wrapper(), p.pullCredentials(ctx, pod))
}

// Fill does the webhook's work, with the caller's own way to the registries.
func Fill(
	ctx context.Context, images ImageResolver, pod *corev1.Pod, wrapper podspec.Wrapper, logins []image.Credential,
) (*corev1.Pod, error) {
	if len(wrapper.Architectures) == 0 {
		wrapper.Architectures = architecturesOf(ctx, images, wrapper.Image)
	}
	if !templating.NeedsImage(pod) {
		return podspec.Fill(pod, wrapper, image.Config{})
	}
	config, err := lookUp(ctx, images, pod, logins)
	if err != nil {
		return nil, err
	}
	return podspec.Fill(pod, wrapper, config)
}

// architecturesOf returns none for an image that only the nodes can read.
func architecturesOf(ctx context.Context, images ImageResolver, name string) []string {
	ref, err := image.Parse(name)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	config, _ := images.Resolve(ctx, image.Request{Image: ref})
	return config.Architectures
}

// Preview returns a slot's pod as it would be sent or, with onServer set, as it would be stored.
func (p *Pool) Preview(ctx context.Context, spec *podspec.Spec, slot int, onServer bool) (*corev1.Pod, error) {
	options := podspec.PodOptions{Namespace: p.Namespace(), Slot: slot, Refresh: onServer}
	pod, err := p.fillIn(ctx, spec, spec.Pod(options))
	if err != nil || !onServer {
		return pod, err
	}
	pod, err = p.submit(ctx, spec, withAnyName(pod), true)
	if err != nil {
		return nil, err
	}
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Name = spec.Name(slot)
	pod.GenerateName = ""
	pod.UID = ""
	return pod, checkAdmitted(pod, "")
}

// withAnyName is for a dry run, which would find a slot's name in use.
func withAnyName(pod *corev1.Pod) *corev1.Pod {
	pod.GenerateName = pod.Name + "-"
	pod.Name = ""
	return pod
}
