package admission

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const notKnownHarmless = " is not known to be harmless"

// These fields either give a function nothing, or are judged by another check. Any other field that is set
// counts as loosened, and that includes each field that a later version of the API adds.
var (
	knownPodFields = strings.Fields(`
		activeDeadlineSeconds affinity automountServiceAccountToken containers dnsConfig dnsPolicy enableServiceLinks
		hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride imagePullSecrets initContainers
		nodeName nodeSelector os overhead preemptionPolicy priority priorityClassName readinessGates resources
		restartPolicy schedulerName schedulingGates securityContext serviceAccount serviceAccountName setHostnameAsFQDN
		shareProcessNamespace subdomain terminationGracePeriodSeconds tolerations topologySpreadConstraints volumes`)
	knownContainerFields = strings.Fields(`
		args command env envFrom image imagePullPolicy lifecycle livenessProbe name ports readinessProbe resizePolicy
		resources restartPolicy restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
		terminationMessagePolicy tty volumeMounts workingDir`)
	knownSecurityFields = strings.Fields(`
		allowPrivilegeEscalation capabilities fsGroup fsGroupChangePolicy privileged readOnlyRootFilesystem runAsGroup
		runAsNonRoot runAsUser seLinuxChangePolicy seccompProfile supplementalGroups supplementalGroupsPolicy`)
	computeResources = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}
)

// checkUnknownFields finds the fields of the pod and of its function that are not known to be harmless.
func (in *inspection) checkUnknownFields() {
	in.checkFields(in.pod.Spec, knownPodFields, "the pod")
	if in.pod.Spec.SecurityContext != nil {
		security := *in.pod.Spec.SecurityContext
		dropHarmlessProfiles(&security.SELinuxOptions, &security.AppArmorProfile)
		in.checkFields(security, knownSecurityFields, "the pod")
	}
	in.checkUnknownContainerFields(in.fn, theFunction)
	in.checkUnknownSecurityFields(in.fn.SecurityContext, theFunction)
}

func (in *inspection) checkUnknownSecurityFields(own *corev1.SecurityContext, subject string) {
	security := ptr.Deref(own, corev1.SecurityContext{})
	dropHarmlessProfiles(&security.SELinuxOptions, &security.AppArmorProfile)
	if ptr.Deref(security.ProcMount, "") == corev1.DefaultProcMount {
		security.ProcMount = nil
	}
	in.checkFields(security, knownSecurityFields, subject)
}

// dropHarmlessProfiles clears the default AppArmor profile, and an SELinux level that has no range, as OpenShift sets.
func dropHarmlessProfiles(seLinux **corev1.SELinuxOptions, appArmor **corev1.AppArmorProfile) {
	level := ptr.Deref(*seLinux, corev1.SELinuxOptions{}).Level
	if *seLinux != nil && **seLinux == (corev1.SELinuxOptions{Level: level}) && !strings.ContainsAny(level, "-.") {
		*seLinux = nil
	}
	if *appArmor != nil && (*appArmor).Type == corev1.AppArmorProfileTypeRuntimeDefault {
		*appArmor = nil
	}
}

func (in *inspection) checkUnknownContainerFields(container *corev1.Container, subject string) {
	in.checkFields(*container, knownContainerFields, subject)
	// The kubelet runs these commands itself, so the wrapper's network filter and its reset do not cover them.
	runsCommand := func(name string, action *corev1.ExecAction) {
		in.add(action != nil, subject+"'s "+name+" runs a command outside the wrapper", "."+name, action)
	}
	runsCommand("startupProbe", ptr.Deref(container.StartupProbe, corev1.Probe{}).Exec)
	runsCommand("readinessProbe", ptr.Deref(container.ReadinessProbe, corev1.Probe{}).Exec)
	runsCommand("livenessProbe", ptr.Deref(container.LivenessProbe, corev1.Probe{}).Exec)
	lifecycle := ptr.Deref(container.Lifecycle, corev1.Lifecycle{})
	runsCommand("lifecycle", ptr.Deref(lifecycle.PostStart, corev1.LifecycleHandler{}).Exec)
	runsCommand("lifecycle", ptr.Deref(lifecycle.PreStop, corev1.LifecycleHandler{}).Exec)

	for _, port := range container.Ports {
		in.add(port.HostPort != 0, subject+" has a port on its node", ".ports", port)
	}
	// A device has a limit, since the API server requires that of every extended resource.
	for _, name := range slices.Sorted(maps.Keys(container.Resources.Limits)) {
		in.add(!slices.Contains(computeResources, name), subject+" has the resource "+string(name), ".resources")
	}
	in.add(len(container.Resources.Claims) > 0, subject+" has a resource claim", ".resources", container.Resources.Claims)
}

// checkFields adds a finding for each field of an API struct that is set and is not among the known ones.
func (in *inspection) checkFields(object any, known []string, subject string) {
	for field, value := range reflect.ValueOf(object).Fields() {
		if value.IsZero() || (value.Kind() == reflect.Slice && value.Len() == 0) {
			continue
		}
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !slices.Contains(known, name) {
			in.add(true, subject+"'s field "+name+notKnownHarmless, "."+name, value.Interface())
		}
	}
}
