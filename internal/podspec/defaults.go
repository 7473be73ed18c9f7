package podspec

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// DefaultTTL is how long a pod waits for a call before it retires.
	DefaultTTL = 30 * time.Minute

	// DependenciesVolume is filled before the function starts, and then stays as it is.
	DependenciesVolume = "fnrunner-dependencies"

	healthPort    = 9447
	nobody        = 65534
	scratchVolume = "fnrunner-tmp"
	scratchDir    = "/tmp"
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

func defaultPod(image string, asPorch bool) *corev1.Pod {
	pod := isolatedPod(image)
	if fn := &pod.Spec.Containers[0]; asPorch {
		pod.Spec.AutomountServiceAccountToken = nil
		pod.Spec.EnableServiceLinks = nil
		pod.Spec.SecurityContext = nil
		pod.Spec.Volumes = nil
		fn.SecurityContext = nil
		fn.VolumeMounts = nil
		fn.Resources = corev1.ResourceRequirements{}
		setEnv(fn, evaluator.EnvConcurrency, "0")
	}
	return pod
}

func isolatedPod(image string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
			// An emptyDir would otherwise keep the autoscaler from removing the node.
			"cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
			"kubectl.kubernetes.io/default-container":        templating.FunctionContainer,
		}},
		Spec: corev1.PodSpec{
			AutomountServiceAccountToken: new(false),
			EnableServiceLinks:           new(false),
			NodeSelector:                 map[string]string{corev1.LabelOSStable: "linux"},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsUser: new(int64(nobody)), RunAsGroup: new(int64(nobody)), RunAsNonRoot: new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: scratchVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
			Containers: []corev1.Container{{
				Name: templating.FunctionContainer, Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
				Env: []corev1.EnvVar{
					{
						Name:      evaluator.EnvPodUID,
						ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}},
					},
					{Name: evaluator.EnvIdleTimeout, Value: DefaultTTL.String()},
					{Name: evaluator.EnvConcurrency, Value: "1"},
					{Name: evaluator.EnvHealthPort, Value: strconv.Itoa(healthPort)},
				},
				Resources:      defaultResources(),
				VolumeMounts:   []corev1.VolumeMount{{Name: scratchVolume, MountPath: scratchDir}},
				ReadinessProbe: readinessProbe(corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: healthPort}}),
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			}},
		},
	}
}

func readinessProbe(handler corev1.ProbeHandler) *corev1.Probe {
	return &corev1.Probe{ProbeHandler: handler, PeriodSeconds: 1, TimeoutSeconds: 5}
}

// makeSidecarsNative has the other containers end when the function's does.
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

// settle makes a merged pod one that can start and retire, whatever the layers said.
func settle(pod *corev1.Pod, settings Settings) (warnings []string) {
	if policy := pod.Spec.RestartPolicy; policy != "" && policy != corev1.RestartPolicyOnFailure {
		warnings = append(warnings,
			fmt.Sprintf("the template's restartPolicy %s became OnFailure, so that an idle pod can retire", policy))
	}
	pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure

	makeSidecarsNative(pod)
	fn := &pod.Spec.Containers[0]

	if isScratchOurs(pod, fn) {
		setEnv(fn, evaluator.EnvScratchDir, scratchDir)
		if seesOnlyScratch(pod, fn) && setting(pod, evaluator.EnvPrestart) == "" {
			setEnv(fn, evaluator.EnvPrestart, "true")
		}
	}
	setEnv(fn, evaluator.EnvNoNetwork, strconv.FormatBool(!settings.Network))
	setEnv(fn, evaluator.EnvLoopbackOnly, strconv.FormatBool(!settings.Service))
	yieldDefaultResources(&fn.Resources)
	allowRoot(pod, fn)
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; c.Name != templating.CopyContainer {
			allowRoot(pod, c)
		}
	}
	return warnings
}

// isScratchOurs reports whether /tmp is still our emptyDir, and no other container's too.
func isScratchOurs(pod *corev1.Pod, fn *corev1.Container) bool {
	isScratch := func(m corev1.VolumeMount) bool { return m.Name == scratchVolume }
	isAtTmp := func(m corev1.VolumeMount) bool { return isScratch(m) && path.Clean(m.MountPath) == scratchDir }
	isEmptyDir := func(v corev1.Volume) bool { return v.Name == scratchVolume && v.EmptyDir != nil }
	mountsScratch := func(c corev1.Container) bool { return slices.ContainsFunc(c.VolumeMounts, isScratch) }
	return slices.ContainsFunc(fn.VolumeMounts, isAtTmp) &&
		slices.ContainsFunc(pod.Spec.Volumes, isEmptyDir) &&
		!slices.ContainsFunc(pod.Spec.InitContainers, mountsScratch)
}

// seesOnlyScratch reports whether nothing that the function can read may change
// between two calls, so that it makes no difference when its process starts.
func seesOnlyScratch(pod *corev1.Pod, fn *corev1.Container) bool {
	is := func(flag *bool, want bool) bool { return flag != nil && *flag == want }
	return is(pod.Spec.AutomountServiceAccountToken, false) && fn.SecurityContext != nil &&
		is(fn.SecurityContext.ReadOnlyRootFilesystem, true) &&
		!slices.ContainsFunc(fn.VolumeMounts, func(m corev1.VolumeMount) bool {
			return m.Name != scratchVolume && m.Name != templating.ToolsVolume && m.Name != DependenciesVolume
		})
}

// yieldDefaultResources moves a default that contradicts a figure of the user's.
func yieldDefaultResources(r *corev1.ResourceRequirements) {
	defaults := defaultResources()
	for name, request := range r.Requests {
		limit, ok := r.Limits[name]
		if !ok || request.Cmp(limit) <= 0 {
			continue
		}
		if request.Equal(defaults.Requests[name]) {
			r.Requests[name] = limit
		} else if limit.Equal(defaults.Limits[name]) {
			r.Limits[name] = request
		}
	}
}

// allowRoot lifts the default runAsNonRoot for a container that was told to be root.
func allowRoot(pod *corev1.Pod, c *corev1.Container) {
	var uid *int64
	if pod.Spec.SecurityContext != nil {
		uid = pod.Spec.SecurityContext.RunAsUser
	}
	if c.SecurityContext != nil && c.SecurityContext.RunAsUser != nil {
		uid = c.SecurityContext.RunAsUser
	}
	if uid != nil && *uid == 0 && security(c).RunAsNonRoot == nil {
		c.SecurityContext.RunAsNonRoot = new(false)
	}
}

func security(c *corev1.Container) *corev1.SecurityContext {
	if c.SecurityContext == nil {
		c.SecurityContext = new(corev1.SecurityContext)
	}
	return c.SecurityContext
}

func setEnv(c *corev1.Container, name, value string) {
	c.Env = append(slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return e.Name == name }),
		corev1.EnvVar{Name: name, Value: value})
}
