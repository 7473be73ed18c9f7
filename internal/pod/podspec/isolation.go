package podspec

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// Nobody is the uid and gid that a function runs as by default.
const Nobody = 65534

// IsolatedPod returns the default isolation of every evaluator: a call gets what kpt on Docker gives it, and nothing
// of any other call. Build lays a Spec's layers over this pod, and admission lays it under a labelled pod.
func IsolatedPod(image string) *corev1.Pod {
	podUID := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}
	return &corev1.Pod{Spec: corev1.PodSpec{
		AutomountServiceAccountToken: new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsUser:      new(int64(Nobody)),
			RunAsGroup:     new(int64(Nobody)),
			RunAsNonRoot:   new(true),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Volumes: []corev1.Volume{emptyDir(scratchVolume)},
		Containers: []corev1.Container{{
			Name:  templating.FunctionContainer,
			Image: image,
			Env: []corev1.EnvVar{
				{Name: evaluator.EnvPodUID, ValueFrom: podUID},
				{Name: evaluator.EnvConcurrency, Value: "1"},
				{Name: evaluator.EnvNoNetwork, Value: "true"},
				{Name: evaluator.EnvLoopbackOnly, Value: "true"},
			},
			VolumeMounts: []corev1.VolumeMount{{Name: scratchVolume, MountPath: ScratchDir}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				ReadOnlyRootFilesystem:   new(true),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}}
}
