package admission

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
)

// checkPrivileges finds what the container runtime gives the function beyond an unprivileged, read-only container.
func (in *inspection) checkPrivileges() {
	security := merge.Security(in.pod, in.fn)
	mayBeRoot := ptr.Deref(security.RunAsUser, 0) == 0 && !ptr.Deref(security.RunAsNonRoot, false)
	in.add(mayBeRoot, "the function may run as root", ".runAs")
	in.checkAddedPrivileges(security, theFunction)
	in.add(ptr.Deref(security.AllowPrivilegeEscalation, true), "the function may gain privileges", ".allowPrivilegeEscalation")
	dropped := cmp.Or(security.Capabilities, new(corev1.Capabilities)).Drop
	in.add(!slices.Contains(dropped, "ALL"), "the function keeps the runtime's default capabilities", ".capabilities", dropped)
	seccomp := cmp.Or(security.SeccompProfile, new(corev1.SeccompProfile))
	in.add(seccomp.Type != corev1.SeccompProfileTypeRuntimeDefault,
		"the function lacks the runtime's default seccomp profile", ".seccompProfile", seccomp)
	// The API server copies this annotation into the security context, but a manifest may have only the annotation.
	appArmor := in.pod.Annotations[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+in.fn.Name]
	in.add(appArmor != "" && appArmor != corev1.DeprecatedAppArmorBetaProfileRuntimeDefault,
		"the function lacks the runtime's default AppArmor profile", "apparmor", appArmor)

	spec := in.pod.Spec
	in.add(spec.HostNetwork, "the pod shares its node's network", ".hostNetwork")
	in.add(spec.HostPID, "the pod shares its node's processes", ".hostPID")
	in.add(spec.HostIPC, "the pod shares its node's IPC", ".hostIPC")
	in.add(ptr.Deref(spec.ShareProcessNamespace, false), "the function sees the other containers", ".shareProcessNamespace")
	in.add(!ptr.Deref(security.ReadOnlyRootFilesystem, false), "the root is writable, and is not reset", "readOnlyRootFilesystem")
	in.add(podspec.HasServiceAccountToken(in.pod),
		"the function has the token of the ServiceAccount "+podspec.ServiceAccount(in.pod), "serviceAccount")
}

// checkAddedPrivileges finds the privileges with which any container could reach beyond itself.
func (in *inspection) checkAddedPrivileges(security corev1.SecurityContext, subject string) {
	in.add(ptr.Deref(security.Privileged, false), subject+" is privileged", ".privileged")
	for _, capability := range cmp.Or(security.Capabilities, new(corev1.Capabilities)).Add {
		in.add(true, subject+" has the capability "+string(capability), ".capabilities")
	}
}
