package podspec

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func buildService(port int, templates ...templating.Layer) (*corev1.Service, error) {
	service := &corev1.Service{Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeClusterIP}}
	for _, template := range templates {
		var err error
		if service, err = templating.MergeService(service, template); err != nil {
			return nil, err
		}
	}
	if len(service.Spec.Ports) == 0 {
		service.Spec.Ports = []corev1.ServicePort{{Name: "grpc", Port: evaluator.Port, TargetPort: intstr.FromInt32(int32(port))}}
	}
	return service, nil
}

// Service returns the Service for a pod of this Spec, or nil if it has none.
// The pod owns the Service, so Kubernetes deletes it with the pod.
func (s *Spec) Service(pod *corev1.Pod) *corev1.Service {
	if s.service == nil {
		return nil
	}
	service := s.service.DeepCopy()
	service.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Service"}
	service.Namespace = pod.Namespace
	service.Name = serviceName(pod)
	metav1.SetMetaDataLabel(&service.ObjectMeta, HashLabel, s.Hash)
	service.Spec.Selector = map[string]string{podLabel: pod.Name}
	if pod.UID != "" {
		service.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}}
	}
	return service
}

// serviceName includes part of the pod's UID. A later pod of the same name would otherwise
// find a Service that the garbage collector is about to delete.
func serviceName(pod *corev1.Pod) string {
	if pod.UID == "" {
		return pod.Name
	}
	return pod.Name + "-" + string(pod.UID[:min(len(pod.UID), 8)])
}

// ServicePort returns the port of a Service that leads to a pod's wrapper.
func ServicePort(service *corev1.Service, pod *corev1.Pod) int32 {
	for _, port := range service.Spec.Ports {
		if target := port.TargetPort.IntValue(); target == Port(pod) || (target == 0 && int(port.Port) == Port(pod)) {
			return port.Port
		}
	}
	return service.Spec.Ports[0].Port
}
