package merge

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Yield changes the defaults that would contradict or override what is explicit in own, and no others.
func Yield(defaults, own *corev1.Pod) {
	yieldContainers(&defaults.Spec.InitContainers, own.Spec.InitContainers, defaults, own)
	yieldContainers(&defaults.Spec.Containers, own.Spec.Containers, defaults, own)
}

func yieldContainers(list *[]corev1.Container, ownList []corev1.Container, defaults, own *corev1.Pod) {
	for _, container := range ownList {
		i := slices.IndexFunc(*list, func(c corev1.Container) bool { return c.Name == container.Name })
		if i < 0 { // The pod-level defaults reach this container too.
			i = len(*list)
			*list = append(*list, corev1.Container{Name: container.Name})
		}
		target := &(*list)[i]
		yieldResources(&target.Resources, container.Resources)
		if podLevel := own.Spec.Resources; podLevel != nil { // No container may exceed these.
			lower(target.Resources.Limits, container.Resources.Limits, podLevel.Limits)
			lower(target.Resources.Requests, container.Resources.Requests, podLevel.Limits)
			lower(target.Resources.Requests, container.Resources.Requests, podLevel.Requests)
		}
		explicit := Security(own, &container)
		if target.SecurityContext != nil {
			yieldSecurity(target.SecurityContext, ptr.Deref(container.SecurityContext, corev1.SecurityContext{}), explicit)
		}
		// The kubelet refuses to start root under runAsNonRoot, and only the container can override the pod's.
		if asksForRoot(explicit) && ptr.Deref(Security(defaults, target).RunAsNonRoot, false) {
			target.SecurityContext = cmp.Or(target.SecurityContext, new(corev1.SecurityContext))
			target.SecurityContext.RunAsNonRoot = new(false)
		}
	}
}

// yieldResources raises a default limit to an explicit request, and lowers a default request to an explicit limit.
func yieldResources(defaults *corev1.ResourceRequirements, own corev1.ResourceRequirements) {
	for name, request := range own.Requests {
		_, isExplicit := own.Limits[name]
		if limit, ok := defaults.Limits[name]; ok && !isExplicit && request.Cmp(limit) > 0 {
			defaults.Limits[name] = request
		}
	}
	lower(defaults.Requests, own.Requests, own.Limits)
}

// lower brings each default that has no explicit value down to its ceiling.
func lower(defaults, explicit, ceilings corev1.ResourceList) {
	for name, ceiling := range ceilings {
		_, isExplicit := explicit[name]
		if quantity, ok := defaults[name]; ok && !isExplicit && quantity.Cmp(ceiling) > 0 {
			defaults[name] = ceiling
		}
	}
}

// yieldSecurity takes the container's own settings, and those that are explicit for it at either level.
// A default on the container would override the pod's setting, so it is dropped if the pod has one.
func yieldSecurity(defaults *corev1.SecurityContext, own, explicit corev1.SecurityContext) {
	if explicit.RunAsUser != nil {
		defaults.RunAsUser = own.RunAsUser
	}
	if explicit.RunAsGroup != nil {
		defaults.RunAsGroup = own.RunAsGroup
	}
	if explicit.RunAsNonRoot != nil || asksForRoot(explicit) {
		defaults.RunAsNonRoot = own.RunAsNonRoot
	}
	if explicit.SeccompProfile != nil {
		defaults.SeccompProfile = own.SeccompProfile
	}
	// The API server refuses such a container if it may not escalate its privileges.
	added := cmp.Or(own.Capabilities, new(corev1.Capabilities)).Add
	if ptr.Deref(own.Privileged, false) || slices.Contains(added, "CAP_SYS_ADMIN") {
		defaults.AllowPrivilegeEscalation = own.AllowPrivilegeEscalation
	}
}

func asksForRoot(explicit corev1.SecurityContext) bool {
	return ptr.Deref(explicit.RunAsUser, -1) == 0 && explicit.RunAsNonRoot == nil
}

// Security returns the settings that a container runs with: its own, over its pod's user, group and seccomp profile.
func Security(pod *corev1.Pod, container *corev1.Container) corev1.SecurityContext {
	settings := ptr.Deref(container.SecurityContext, corev1.SecurityContext{})
	podLevel := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{})
	settings.RunAsUser = cmp.Or(settings.RunAsUser, podLevel.RunAsUser)
	settings.RunAsGroup = cmp.Or(settings.RunAsGroup, podLevel.RunAsGroup)
	settings.RunAsNonRoot = cmp.Or(settings.RunAsNonRoot, podLevel.RunAsNonRoot)
	settings.SeccompProfile = cmp.Or(settings.SeccompProfile, podLevel.SeccompProfile)
	return settings
}
