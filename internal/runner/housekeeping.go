package runner

import (
	"bytes"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podclient"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// scan deletes finished pods, and what Porch's runner has left behind. It first runs one
// --scan-interval after the start, when the rollout has replaced Porch's replicas.
func (s *service) scan(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*kube.RequestLimit)
	defer cancel()
	err := s.pool.Sweep(ctx)
	if s.opts.removePorchPods {
		err = errors.Join(err, s.removePorchPods(ctx), s.removePorchServices(ctx))
	}
	if err != nil {
		s.logError("cannot scan the pods", err)
	}
}

func (s *service) removePorchPods(ctx context.Context) error {
	found, err := s.cluster.core.ListPods(ctx, s.opts.namespace, templating.PorchLabel)
	if err != nil {
		return err
	}
	for _, pod := range found {
		if !madeByPorch(pod) || !s.isLeftOver(pod.ObjectMeta) {
			continue
		}
		s.log.Info("deleting a pod of Porch's runner", "pod", pod.Name)
		if err := podclient.Retire(ctx, s.cluster.core, pod); err != nil {
			return err
		}
	}
	return nil
}

// isLeftOver reports whether an object has no owner and is older than this runner.
// A newer one may be in use, since porch-server can create function pods itself.
func (s *service) isLeftOver(object metav1.ObjectMeta) bool {
	isOlder := object.CreationTimestamp.Time.Before(s.started.Truncate(time.Second)) // Timestamps are in whole seconds.
	return isOlder && len(object.OwnerReferences) == 0 && object.DeletionTimestamp == nil
}

// madeByPorch reports whether a pod has the annotations or the field manager of any release of Porch's runner.
func madeByPorch(pod *corev1.Pod) bool {
	_, versioned := pod.Annotations["fn.kpt.dev/template-version"]
	_, expiring := pod.Annotations["fn.kpt.dev/reclaim-after"]
	managed := len(pod.ManagedFields) > 0 && pod.ManagedFields[0].Manager == "krm-function-runner"
	return versioned || expiring || managed
}

// removePorchServices deletes the Services of Porch's pods. Each is named after the label value that it selects.
func (s *service) removePorchServices(ctx context.Context) error {
	services := s.cluster.core.Services(s.opts.namespace)
	list, err := services.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, svc := range list.Items {
		if svc.Spec.Selector[templating.PorchLabel] != svc.Name || !s.isLeftOver(svc.ObjectMeta) {
			continue
		}
		err := services.Delete(ctx, svc.Name, *metav1.NewPreconditionDeleteOptions(string(svc.UID)))
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// copyPullSecret creates or updates the pods' pull secret from the mounted Docker config.
func (s *service) copyPullSecret(ctx context.Context) error {
	text, _, err := s.registry.dockerConfig()
	if text == nil {
		return err
	}
	secrets := s.cluster.core.Secrets(s.opts.namespace)
	data := map[string][]byte{corev1.DockerConfigJsonKey: text}
	secret, err := secrets.Get(ctx, s.opts.authSecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: s.opts.authSecretName},
			Type:       corev1.SecretTypeDockerConfigJson,
			Data:       data,
		}
		_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
	} else if err == nil && !bytes.Equal(secret.Data[corev1.DockerConfigJsonKey], text) {
		secret.Data = data
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) { // Another replica was first.
		return nil
	}
	return err
}
