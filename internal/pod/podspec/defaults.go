package podspec

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// DefaultTTL is how long a pod waits for a call before it retires.
	DefaultTTL = 30 * time.Minute

	// addedTTL is the TTL of a pod that was added for a burst of load.
	addedTTL = 90 * time.Second
	// DependenciesVolume holds a script's dependencies. It is filled before the function starts, and never reset.
	DependenciesVolume = "fnrunner-dependencies"

	healthPort = 9447
)

func defaultResources() corev1.ResourceRequirements {
	return corev1.ResourceRequirements{
		Requests: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("25m"),
			corev1.ResourceMemory: resource.MustParse("64Mi"),
		},
		Limits: corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("2Gi")},
	}
}

// defaultPod returns the pod that a Spec's layers are laid over: an isolated pod that a pool can manage.
func defaultPod(image string, settings Settings) *corev1.Pod {
	pod := IsolatedPod(image)
	pod.Annotations = map[string]string{
		// An emptyDir would otherwise keep the autoscaler from removing the node.
		"cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
		"kubectl.kubernetes.io/default-container":        templating.FunctionContainer,
	}
	pod.Spec.EnableServiceLinks = new(false)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	if settings.TokenOfNamedAccount {
		pod.Spec.AutomountServiceAccountToken = nil
	}
	fn := &pod.Spec.Containers[0]
	fn.ImagePullPolicy = corev1.PullIfNotPresent
	fn.Resources = defaultResources()
	fn.ReadinessProbe = ReadinessProbe(healthPort)
	fn.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	SetEnv(fn, evaluator.EnvIdleTimeout, DefaultTTL.String())
	SetEnv(fn, evaluator.EnvHealthPort, strconv.Itoa(healthPort))
	return pod
}

// ReadinessProbe returns a probe of the wrapper's gRPC health service.
func ReadinessProbe(port int32) *corev1.Probe {
	handler := corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: port}}
	return &corev1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 5}
}

// makeSidecarsNative turns the other containers into native sidecars, so that they end when the function's does.
func makeSidecarsNative(pod *corev1.Pod) {
	function := *templating.Function(pod)
	for _, c := range pod.Spec.Containers {
		if c.Name != function.Name {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
		}
	}
	pod.Spec.Containers = []corev1.Container{function}
}

// enforceFixedFields sets what no layer may change, so that the merged pod can start and retire.
func enforceFixedFields(pod *corev1.Pod, settings Settings) (warnings []string) {
	if policy := pod.Spec.RestartPolicy; policy != "" && policy != corev1.RestartPolicyOnFailure {
		warnings = append(warnings,
			fmt.Sprintf("the template's restartPolicy %s became OnFailure, so that an idle pod can retire", policy))
	}
	pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure

	makeSidecarsNative(pod)
	fn := &pod.Spec.Containers[0]

	if pod.Spec.AutomountServiceAccountToken == nil && HasDefaultServiceAccount(pod) {
		pod.Spec.AutomountServiceAccountToken = new(settings.ServiceAccount != "")
	}
	// Porch's template mounts the wrapper's volume writable. A function could then replace the wrapper.
	for i, m := range fn.VolumeMounts {
		if m.Name == templating.ToolsVolume && m.SubPath == "" {
			fn.VolumeMounts[i].ReadOnly = true
		}
	}
	SetEnv(fn, evaluator.EnvNoNetwork, strconv.FormatBool(!settings.Network))
	SetEnv(fn, evaluator.EnvLoopbackOnly, strconv.FormatBool(!settings.Service))
	merge.Yield(pod, withoutYieldingDefaults(pod))
	return warnings
}

// withoutYieldingDefaults returns a copy of a merged pod without the defaults that a layer or a setting may
// contradict. The copy container is left out too, since the contract gives it settings of its own.
func withoutYieldingDefaults(pod *corev1.Pod) *corev1.Pod {
	explicit := pod.DeepCopy()
	if explicit.Spec.SecurityContext != nil {
		explicit.Spec.SecurityContext.RunAsNonRoot = nil
	}
	explicit.Spec.InitContainers = slices.DeleteFunc(explicit.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == templating.CopyContainer
	})
	deleteEqual := func(list, defaults corev1.ResourceList) {
		for name, quantity := range defaults {
			if quantity.Equal(list[name]) {
				delete(list, name)
			}
		}
	}
	resources := templating.Function(explicit).Resources
	deleteEqual(resources.Requests, defaultResources().Requests)
	deleteEqual(resources.Limits, defaultResources().Limits)
	return explicit
}

// security returns a container's security context, which it creates if there is none.
func security(c *corev1.Container) *corev1.SecurityContext {
	if c.SecurityContext == nil {
		c.SecurityContext = new(corev1.SecurityContext)
	}
	return c.SecurityContext
}

// SetEnv sets one of a container's variables, in place of any entry with that name.
func SetEnv(c *corev1.Container, name, value string) {
	c.Env = append(slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == name }),
		corev1.EnvVar{Name: name, Value: value})
}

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
