package podspec

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// ScriptEnvironment returns the scriptEnvironment of the pod's Deployment, or "" for a pod that runs no scripts.
func ScriptEnvironment(pod *corev1.Pod) string { return pod.Annotations[scriptAnnotation] }

// Deployment returns a Deployment of the Spec's evaluators, which never retire, and their Service if the Spec has one.
// The name depends only on the function, so that a change of settings is a rollout.
func (s *Spec) Deployment(replicas int32, scriptEnvironment string) (*appsv1.Deployment, *corev1.Service) {
	identity := sha256.Sum256([]byte(s.Image.String() + scriptEnvironment))
	name := fmt.Sprintf("%s-%.3x", slug(path.Base(s.Image.Repository())+"-"+s.Image.Tag()), identity)
	selector := map[string]string{deploymentLabel: name}

	pod := s.pod.DeepCopy()
	pod.Labels[deploymentLabel] = name
	pod.Labels[templating.EvaluatorLabel] = "true"
	delete(pod.Annotations, TemplateAnnotation)
	delete(pod.Annotations, TemplateVersionAnnotation)
	if scriptEnvironment != "" {
		pod.Annotations[scriptAnnotation] = scriptEnvironment
	}
	pod.Spec.RestartPolicy = corev1.RestartPolicyAlways
	pod.Spec.ActiveDeadlineSeconds = nil
	// Make the grace period as long as a call's timeout, so that a rollout waits for the calls under way.
	if pod.Spec.TerminationGracePeriodSeconds == nil {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(evaluator.DefaultTimeout.Seconds()))
	}
	fn := templating.Function(pod)
	fn.Env = slices.DeleteFunc(fn.Env, func(env corev1.EnvVar) bool { return env.Name == evaluator.EnvIdleTimeout })
	// A Deployment's manifest may be kept in Git, so it has no token. Its pods then accept only port-forward.
	if s.token {
		SetEnv(fn, evaluator.EnvLoopbackOnly, "true")
	}
	keepOutOfMeshes(pod)
	spread(pod, deploymentLabel, appsv1.DefaultDeploymentUniqueLabelKey)

	deployment := &appsv1.Deployment{
		TypeMeta:   metav1.TypeMeta{APIVersion: "apps/v1", Kind: "Deployment"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(selector)},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas,
			Selector: &metav1.LabelSelector{MatchLabels: selector},
			Strategy: appsv1.DeploymentStrategy{
				RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0))},
			},
			Template: corev1.PodTemplateSpec{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec},
		},
	}
	if s.service == nil || s.token {
		return deployment, nil
	}
	service := s.service.DeepCopy()
	service.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	service.Name = name
	service.Spec.Selector = selector
	return deployment, service
}
