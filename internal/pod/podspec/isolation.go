package podspec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const nobody = 65534

// isolatedPod is the isolation of every evaluator, whoever makes it: a call gets what kpt on Docker gives it,
// and nothing of any other call. A Spec's layers are laid over it, and the webhook lays it below a labelled pod.
func isolatedPod(image string) *corev1.Pod {
	podUID := &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}
	return &corev1.Pod{Spec: corev1.PodSpec{
		AutomountServiceAccountToken: new(false),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsUser:      new(int64(nobody)),
			RunAsGroup:     new(int64(nobody)),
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
			VolumeMounts: []corev1.VolumeMount{{Name: scratchVolume, MountPath: scratchDir}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false),
				ReadOnlyRootFilesystem:   new(true),
				Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
	}}
}

func hasDefaultAccount(pod *corev1.Pod) bool { return accountOf(pod) == "default" }

func accountOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount, "default")
}

// Isolate gives a labelled pod the isolation wherever its author has written nothing.
// A pool's pod has it already, but other webhooks may have added volumes to either.
func (c *Completion) Isolate() error {
	if c.Pod.Labels[templating.EvaluatorLabel] != "true" { // it is Porch's, which must be able to call it
		return nil
	}
	if GetsDefaults(c.Pod) {
		ops := slices.Concat(underlay(c.Pod, isolationFor(c.Pod, c.original)), c.withoutToken())
		if err := c.apply(webhookSource, ops); err != nil {
			return err
		}
	}
	wanted := c.Pod.DeepCopy()
	if err := arrangeWorkspace(wanted); err != nil {
		return err
	}
	wanted.Spec = corev1.PodSpec{Volumes: wanted.Spec.Volumes, Containers: []corev1.Container{*templating.Function(wanted)}}
	return c.apply(webhookSource, slices.Concat(underlay(c.Pod, wanted), updateKeptMounts(c.Pod, wanted)))
}

// isolationFor returns the isolation less what would override or contradict a pod's own settings.
func isolationFor(pod, authored *corev1.Pod) *corev1.Pod {
	own := templating.Function(pod)
	defaults := isolatedPod(own.Image)
	fn := &defaults.Spec.Containers[0]
	fn.Name = own.Name
	// The pod's other containers are left as they are.
	podWide := defaults.Spec.SecurityContext
	defaults.Spec.SecurityContext = nil
	fn.SecurityContext.RunAsUser = podWide.RunAsUser
	fn.SecurityContext.RunAsGroup = podWide.RunAsGroup
	fn.SecurityContext.RunAsNonRoot = podWide.RunAsNonRoot
	fn.SecurityContext.SeccompProfile = podWide.SeccompProfile
	keepImageUser(fn, authored)
	if !hasDefaultAccount(pod) {
		defaults.Spec.AutomountServiceAccountToken = nil
	}
	if hasMountAt(own, scratchDir) {
		defaults.Spec.Volumes = nil
		fn.VolumeMounts = nil
	}
	declaresPort := slices.ContainsFunc(templating.Function(authored).Ports, func(p corev1.ContainerPort) bool {
		return int(p.ContainerPort) == Port(pod)
	})
	setEnv(fn, evaluator.EnvLoopbackOnly, strconv.FormatBool(!declaresPort))
	return defaults
}

func isTokenVolume(name string) bool { return strings.HasPrefix(name, "kube-api-access-") }

// withoutToken takes back the token that the API server gave the pod before it called the webhook.
// Its operations come after any that append to the same lists.
func (c *Completion) withoutToken() []templating.Operation {
	spec := c.Pod.Spec
	isWanted := !hasDefaultAccount(c.Pod)
	if spec.AutomountServiceAccountToken != nil { // the cluster's template may have set it
		isWanted = *spec.AutomountServiceAccountToken
	}
	if isWanted || c.original.Spec.AutomountServiceAccountToken != nil {
		return nil
	}
	var ops []templating.Operation
	remove := func(path string) { ops = append(ops, templating.Operation{Op: "remove", Path: path}) }
	unmount := func(list string, containers []corev1.Container) {
		for i, container := range containers {
			for j, m := range slices.Backward(container.VolumeMounts) {
				if isTokenVolume(m.Name) {
					remove(fmt.Sprintf("/spec/%s/%d/volumeMounts/%d", list, i, j))
				}
			}
		}
	}
	unmount("containers", spec.Containers)
	unmount("initContainers", spec.InitContainers)
	for i, volume := range slices.Backward(spec.Volumes) {
		if isTokenVolume(volume.Name) {
			remove(fmt.Sprintf("/spec/volumes/%d", i))
		}
	}
	return ops
}
