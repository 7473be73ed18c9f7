package admission

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	foreignWrapper = "the wrapper is not fnrunner's, so nothing is known to block the network or to reset the pod"
	toolsDir       = "/" + templating.ToolsVolume
)

// checkOtherContainers finds what the pod's other containers could pass on to the function.
func (in *inspection) checkOtherContainers() {
	for i, container := range slices.Concat(in.pod.Spec.Containers, in.pod.Spec.InitContainers) {
		isInit := i >= len(in.pod.Spec.Containers)
		if !isInit && container.Name == in.fn.Name {
			continue
		}
		first := len(in.found)
		if !isInit || ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways {
			// A sidecar has the network, and the function can reach it through a Unix socket.
			in.add(true, "the function can reach the sidecar "+container.Name, "")
		} else {
			in.checkInitContainer(&container)
		}
		// What is allowed for one container is not allowed for another of that name, so the evidence is all of it.
		for j := first; j < len(in.found); j++ {
			in.found[j].field = "containers[" + container.Name + "]"
			in.found[j].evidence = in.containerEvidence(container)
		}
	}
}

func (in *inspection) containerEvidence(container corev1.Container) string {
	container.VolumeMounts = slices.DeleteFunc(slices.Clone(container.VolumeMounts), in.isTokenMount)
	// Keep only the security settings that add privileges. A restricted namespace's defaults fill in the others.
	security := merge.Security(in.pod, &container)
	dropHarmlessProfiles(&security.SELinuxOptions, &security.AppArmorProfile)
	isUnconfined := ptr.Deref(security.SeccompProfile, corev1.SeccompProfile{}).Type == corev1.SeccompProfileTypeUnconfined
	container.SecurityContext = nil
	values := []any{
		container, security.Privileged, security.ProcMount, isUnconfined, security.SELinuxOptions, security.AppArmorProfile,
		ptr.Deref(security.Capabilities, corev1.Capabilities{}).Add,
	}
	for _, mount := range container.VolumeMounts {
		values = append(values, podspec.Volume(in.pod, mount.Name))
	}
	return evidenceOf(values)
}

// checkInitContainer allows an init container that has only empty volumes, and no privilege that the function lacks.
// Only the two that run fnrunner's wrapper may write to the wrapper's volume.
func (in *inspection) checkInitContainer(container *corev1.Container) {
	subject := "the init container " + container.Name
	if !equality.Semantic.DeepEqual(container.SecurityContext, in.fn.SecurityContext) {
		security := merge.Security(in.pod, container)
		in.checkAddedPrivileges(security, subject)
		seccomp := ptr.Deref(security.SeccompProfile, corev1.SeccompProfile{}).Type
		in.add(seccomp == corev1.SeccompProfileTypeUnconfined, subject+" has seccomp turned off", "")
		in.checkUnknownSecurityFields(container.SecurityContext, subject)
	}
	in.checkUnknownContainerFields(container, subject)
	in.checkVariables(container, subject)
	if container.Name == templating.CopyContainer {
		in.add(container.Image != "" && !in.copiesWrapper(container), foreignWrapper, "")
		return
	}
	if in.seedsWorkspace(container) {
		return
	}
	for _, mount := range container.VolumeMounts {
		if mount.Name == templating.ToolsVolume {
			in.add(!mount.ReadOnly, subject+" can replace the wrapper", "")
		} else {
			in.add(podspec.Volume(in.pod, mount.Name).EmptyDir == nil && !in.isTokenMount(mount), in.describeMount(mount, subject), "")
		}
	}
}

// copiesWrapper reports whether the copy container runs fnrunner's own command, with no mount that could replace that
// program. Whether its image is fnrunner's is known only to the webhook, which checks it in Violations.
func (in *inspection) copiesWrapper(copier *corev1.Container) bool {
	isOwnMount := func(mount corev1.VolumeMount) bool {
		isTmp := mount.MountPath == evaluator.TmpVolumeDir && podspec.Volume(in.pod, mount.Name).EmptyDir != nil
		return isToolsMount(mount) || isTmp || in.isTokenMount(mount)
	}
	if slices.ContainsFunc(copier.VolumeMounts, func(mount corev1.VolumeMount) bool { return !isOwnMount(mount) }) {
		return false
	}
	argv := slices.Concat(copier.Command, copier.Args)
	return podspec.IsUploadCommand(copier.Command) || slices.Equal(argv, templating.CopyCommand())
}

func isToolsMount(mount corev1.VolumeMount) bool {
	return equality.Semantic.DeepEqual(mount, corev1.VolumeMount{Name: templating.ToolsVolume, MountPath: toolsDir})
}

// seedsWorkspace reports whether a container only runs the wrapper's seed command, in the function's image,
// after the wrapper has been copied.
func (in *inspection) seedsWorkspace(container *corev1.Container) bool {
	position := func(name string) int {
		return slices.IndexFunc(in.pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
	}
	mounts := slices.DeleteFunc(slices.Clone(container.VolumeMounts), in.isTokenMount)
	return len(container.Command) >= 2 && container.Command[0] == toolsDir+"/wrapper-server" && container.Command[1] == "seed" &&
		container.Image == in.fn.Image && len(mounts) == 1 && isToolsMount(mounts[0]) &&
		position(container.Name) > position(templating.CopyContainer)
}
