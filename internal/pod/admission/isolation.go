package admission

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// getsDefaults reports whether the pod's isolation is still to be added.
func (d *draft) getsDefaults() bool { return isAuthored(d.original) && !d.in.IsPrebuilt }

// isFirstPass reports whether the pod arrived incomplete. The API server calls the webhook again if another
// webhook changes the pod, and what that one has added is left as it is.
func (d *draft) isFirstPass() bool {
	return d.authorsName != templating.FunctionContainer || len(templating.Check(d.original)) > 0
}

// addIsolation gives an authored pod the isolation, wherever neither its author nor the cluster's template has set a field.
func (d *draft) addIsolation(context.Context) error {
	if !d.getsDefaults() {
		return nil
	}
	return d.applyFrom(webhookSource, slices.Concat(underlay(d.Pod, d.isolation()), d.removeToken())...)
}

// isolation returns podspec's isolated pod, fitted to this one.
func (d *draft) isolation() *corev1.Pod {
	own := templating.Function(d.Pod)
	defaults := podspec.IsolatedPod(own.Image)
	fn := templating.Function(defaults)
	fn.Name = own.Name
	// The pod-level settings move to the function's container, so that the author's other containers are left alone.
	fn.SecurityContext = new(merge.Security(defaults, fn))
	defaults.Spec.SecurityContext = nil
	keepImageUser(fn, d.original)
	if !podspec.HasDefaultServiceAccount(d.Pod) {
		defaults.Spec.AutomountServiceAccountToken = nil
	}
	if podspec.HasMountAt(own, podspec.ScratchDir) {
		defaults.Spec.Volumes = nil
		fn.VolumeMounts = nil
	}
	declaresPort := slices.ContainsFunc(templating.Function(d.original).Ports, func(port corev1.ContainerPort) bool {
		return int(port.ContainerPort) == podspec.Port(d.Pod)
	})
	podspec.SetEnv(fn, evaluator.EnvLoopbackOnly, strconv.FormatBool(!declaresPort))
	return defaults
}

// keepImageUser drops the function's default uid and gid if the pod's author allows root and sets no uid.
// The function then runs as its image's USER.
func keepImageUser(defaults *corev1.Container, authored *corev1.Pod) {
	own := merge.Security(authored, templating.Function(authored))
	if defaults.SecurityContext != nil && own.RunAsUser == nil && !ptr.Deref(own.RunAsNonRoot, true) {
		defaults.SecurityContext.RunAsUser = nil
		defaults.SecurityContext.RunAsGroup = nil
	}
}

// isTokenVolume recognizes the volume in which the API server gives a pod its ServiceAccount's token.
func isTokenVolume(name string) bool { return strings.HasPrefix(name, "kube-api-access-") }

// removeToken returns the operations that remove the ServiceAccount token, unless the pod is meant to have it.
// The API server mounts the token before it calls any webhook, so automountServiceAccountToken would come too late.
// The operations use the pod's present indexes, which appending to the same lists does not change.
func (d *draft) removeToken() []templating.Operation {
	spec := d.Pod.Spec
	isWanted := ptr.Deref(spec.AutomountServiceAccountToken, !podspec.HasDefaultServiceAccount(d.Pod))
	if isWanted || d.original.Spec.AutomountServiceAccountToken != nil {
		return nil
	}
	ops := slices.Concat(unmountToken("containers", spec.Containers), unmountToken("initContainers", spec.InitContainers))
	for i, volume := range slices.Backward(spec.Volumes) {
		if isTokenVolume(volume.Name) {
			ops = append(ops, remove(fmt.Sprintf("/spec/volumes/%d", i)))
		}
	}
	return ops
}

func unmountToken(list string, containers []corev1.Container) []templating.Operation {
	var ops []templating.Operation
	for i, container := range containers {
		for j, mount := range slices.Backward(container.VolumeMounts) {
			if isTokenVolume(mount.Name) {
				ops = append(ops, remove(fmt.Sprintf("/spec/%s/%d/volumeMounts/%d", list, i, j)))
			}
		}
	}
	return ops
}

// addReadinessProbe gives an authored pod's function a probe of the wrapper's health, if it has none.
func (d *draft) addReadinessProbe(context.Context) error {
	flags, _ := templating.Argv(d.Pod)
	// If the wrapper's flags refer to a variable, only the kubelet will know the port.
	if !d.getsDefaults() || !d.isFirstPass() || strings.Contains(strings.Join(flags, " "), "$(") {
		return nil
	}
	port, _ := strconv.ParseInt(podspec.Env(d.Pod, evaluator.EnvHealthPort), 10, 32)
	if port <= 0 {
		port = int64(podspec.Port(d.Pod))
	}
	defaults := new(corev1.Pod)
	defaults.Spec.Containers = []corev1.Container{
		{Name: templating.Function(d.Pod).Name, ReadinessProbe: podspec.ReadinessProbe(int32(port))},
	}
	return d.applyFrom(webhookSource, underlay(d.Pod, defaults)...)
}
