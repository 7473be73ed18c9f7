package admission

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// isFirstPass reports whether the pod arrived incomplete. The API server calls the webhook again if another
// webhook changes the pod, and what that one has added is left as it is.
func (d *draft) isFirstPass() bool {
	return d.authorsName != templating.FunctionContainer || len(templating.Check(d.original)) > 0
}

// addDefaults gives an authored pod the isolation, wherever neither its author nor the cluster's template has set a field.
// A pool's pod only has its workspace arranged again, since another webhook may have added a volume to it.
func (d *draft) addDefaults(ctx context.Context) error {
	if !hasEvaluatorLabel(d.pod) || d.in.IsPrebuilt {
		return nil
	}
	if isAuthored(d.original) {
		d.removeToken()
		merge.Under(d.pod, d.isolation())
	}
	if err := podspec.ArrangeWorkspace(d.pod); err != nil {
		return err
	}
	isNew := isAuthored(d.original) && d.isFirstPass()
	if isNew {
		addReadinessProbe(d.pod)
	}
	d.creditTo(webhookSource)
	if isNew && d.in.IsRestricted {
		d.addRestrictedSettings(ctx)
	}
	return nil
}

// isolation returns podspec's isolated pod, fitted to this one.
func (d *draft) isolation() *corev1.Pod {
	own := templating.Function(d.pod)
	defaults := podspec.IsolatedPod(own.Image)
	fn := templating.Function(defaults)
	fn.Name = own.Name
	// The pod-level settings move to the function's container, so that the author's other containers are left alone.
	fn.SecurityContext = new(merge.Security(defaults, fn))
	defaults.Spec.SecurityContext = nil
	keepImageUser(fn, d.original)
	if !podspec.HasDefaultServiceAccount(d.pod) {
		defaults.Spec.AutomountServiceAccountToken = nil
	}
	if podspec.HasMountAt(own, podspec.ScratchDir) {
		defaults.Spec.Volumes = nil
		fn.VolumeMounts = nil
	}
	declaresPort := slices.ContainsFunc(templating.Function(d.original).Ports, func(port corev1.ContainerPort) bool {
		return int(port.ContainerPort) == podspec.Port(d.pod)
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

// removeToken removes the ServiceAccount token, unless the pod is meant to have it.
// The API server mounts the token before it calls any webhook, so automountServiceAccountToken would come too late.
func (d *draft) removeToken() {
	spec := &d.pod.Spec
	isWanted := ptr.Deref(spec.AutomountServiceAccountToken, !podspec.HasDefaultServiceAccount(d.pod))
	if isWanted || d.original.Spec.AutomountServiceAccountToken != nil {
		return
	}
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return isTokenVolume(v.Name) })
	isToken := func(m corev1.VolumeMount) bool { return isTokenVolume(m.Name) }
	for _, containers := range [][]corev1.Container{spec.Containers, spec.InitContainers} {
		for i, c := range containers {
			containers[i].VolumeMounts = slices.DeleteFunc(c.VolumeMounts, isToken)
		}
	}
}

// addReadinessProbe gives the function a probe of the wrapper's health, if it has none.
func addReadinessProbe(pod *corev1.Pod) {
	fn := templating.Function(pod)
	flags, _ := templating.Argv(pod)
	// If the wrapper's flags refer to a variable, only the kubelet will know the port.
	if fn.ReadinessProbe != nil || strings.Contains(strings.Join(flags, " "), "$(") {
		return
	}
	port, _ := strconv.ParseInt(podspec.Env(pod, evaluator.EnvHealthPort), 10, 32)
	if port <= 0 {
		port = int64(podspec.Port(pod))
	}
	fn.ReadinessProbe = podspec.ReadinessProbe(int32(port))
}

// userLookupTimeout bounds all the lookups that only ask for an image's USER.
const userLookupTimeout = 3 * time.Second

// addRestrictedSettings gives each container of an authored pod what Pod Security's restricted level requires.
func (d *draft) addRestrictedSettings(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, userLookupTimeout)
	defer cancel()
	defaults := new(corev1.Pod)
	defaults.Spec.InitContainers = d.restrictedDefaults(ctx, d.pod.Spec.InitContainers)
	defaults.Spec.Containers = d.restrictedDefaults(ctx, d.pod.Spec.Containers)
	merge.Under(d.pod, defaults)
	d.creditTo(webhookSource + " (Pod Security restricted)")
}

func (d *draft) restrictedDefaults(ctx context.Context, containers []corev1.Container) []corev1.Container {
	var defaults []corev1.Container
	for _, container := range containers {
		if container.Name == templating.CopyContainer { // The contract gives it these settings.
			continue
		}
		settings := &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			RunAsNonRoot:             new(true),
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
		if merge.Security(d.pod, &container).RunAsUser == nil && !d.hasNonRootUser(ctx, container.Image) {
			settings.RunAsUser = new(int64(podspec.Nobody))
			settings.RunAsGroup = new(int64(podspec.Nobody))
		}
		defaults = append(defaults, corev1.Container{Name: container.Name, SecurityContext: settings})
	}
	return defaults
}

// hasNonRootUser reports whether an image's USER satisfies runAsNonRoot. It is false for an image that may not or
// cannot be read. That container then runs as nobody, which is safe whatever its USER.
func (d *draft) hasNonRootUser(ctx context.Context, name string) bool {
	if d.in.checkAllowed(name) != nil {
		return false
	}
	pod := d.pod.DeepCopy()
	templating.Function(pod).Image = name
	config, err := d.in.LookUp(ctx, pod)
	return err == nil && config.NonRoot
}
