package pool

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// fillIn admits a pod in this process, unless the Spec leaves that to the webhook.
func (p *Pool) fillIn(ctx context.Context, spec *podspec.Spec, pod *corev1.Pod) (*corev1.Pod, error) {
	if spec.WrapperImage == "" {
		return pod, nil
	}
	return p.admit(ctx, pod, admission.Wrapper{Image: spec.WrapperImage, Architectures: spec.WrapperArchitectures})
}

func (p *Pool) admit(ctx context.Context, pod *corev1.Pod, wrapper admission.Wrapper) (*corev1.Pod, error) {
	registries := admission.Registries{Resolver: p.options.Images, Core: p.options.Client, Namespace: p.Namespace()}
	return admission.AdmitLocally(ctx, pod, wrapper, registries)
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

// withAnyName lets the API server choose a pod's name. A dry run would fail if a pod had the slot's name already.
func withAnyName(pod *corev1.Pod) *corev1.Pod {
	pod.GenerateName = pod.Name + "-"
	pod.Name = ""
	return pod
}
