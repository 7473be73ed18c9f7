package runner

import (
	"bytes"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/pool"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// scan first runs an interval after the start, when Porch's own replicas have
// been rolled away and no longer use their pods.
func (p *pods) scan(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*kube.RequestLimit)
	defer cancel()
	err := p.pool.Sweep(ctx)
	if p.opts.removePorchs {
		err = errors.Join(err, p.removePorchPods(ctx), p.removePorchServices(ctx))
	}
	if err != nil {
		p.logError("cannot scan the pods", err)
	}
}

func (p *pods) removePorchPods(ctx context.Context) error {
	found, err := p.core.ListPods(ctx, p.opts.namespace, templating.PorchLabel)
	if err != nil {
		return err
	}
	for _, pod := range found {
		if !madeByPorch(pod) || !p.isLeftOver(pod.ObjectMeta) {
			continue
		}
		p.log.Info("deleting a pod of Porch's runner", "pod", pod.Name)
		if err := pool.Retire(ctx, p.core, pod); err != nil {
			return err
		}
	}
	return nil
}

// isLeftOver does not hold for what was made since our start: porch-server may create such pods itself.
func (p *pods) isLeftOver(object metav1.ObjectMeta) bool {
	isOlder := object.CreationTimestamp.Time.Before(p.started.Truncate(time.Second)) // the timestamp is in whole seconds
	return isOlder && len(object.OwnerReferences) == 0 && object.DeletionTimestamp == nil
}

func madeByPorch(pod *corev1.Pod) bool {
	_, versioned := pod.Annotations["fn.kpt.dev/template-version"]
	_, expiring := pod.Annotations["fn.kpt.dev/reclaim-after"]
	managed := len(pod.ManagedFields) > 0 && pod.ManagedFields[0].Manager == "krm-function-runner"
	return versioned || expiring || managed
}

// removePorchServices knows them by their name, which is the label that they select.
func (p *pods) removePorchServices(ctx context.Context) error {
	services := p.core.Services(p.opts.namespace)
	list, err := services.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, s := range list.Items {
		if s.Spec.Selector[templating.PorchLabel] != s.Name || !p.isLeftOver(s.ObjectMeta) {
			continue
		}
		err := services.Delete(ctx, s.Name, *metav1.NewPreconditionDeleteOptions(string(s.UID)))
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// copyPullSecret keeps the pods' pull secret equal to the mounted Docker config.
func (p *pods) copyPullSecret(ctx context.Context) error {
	text, _, err := p.registry.dockerConfig()
	if text == nil {
		return err
	}
	secrets := p.core.Secrets(p.opts.namespace)
	data := map[string][]byte{corev1.DockerConfigJsonKey: text}
	secret, err := secrets.Get(ctx, p.opts.authSecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: p.opts.authSecret},
			Type:       corev1.SecretTypeDockerConfigJson,
			Data:       data,
		}
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else if err == nil && !bytes.Equal(secret.Data[corev1.DockerConfigJsonKey], text) {
		secret.Data = data
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) { // another replica was first
		return nil
	}
	return err
}
