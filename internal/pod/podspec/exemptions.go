package podspec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An Exemption is one way in which a pod gives more than the isolation of every evaluator does.
type Exemption struct {
	What string `json:"what"`
	// By is the layer that asked for it.
	By string `json:"by"`
}

// openToCallers is the one exemption that gives the function itself nothing.
const openToCallers = "anything that reaches the pod can call it"

// Exemptions returns none for a pod that has all of the isolation. The pod must have a function container.
func Exemptions(pod *corev1.Pod) []Exemption {
	e := exemptions{pod: pod, fn: templating.Function(pod), origins: Origins(pod)}
	e.addPrivileges()
	e.add(!hasReadOnlyRoot(pod), "the root is writable, and is not reset", "readOnlyRootFilesystem")
	e.add(HasNetwork(pod), "the function has the network", evaluator.EnvNoNetwork)
	e.add(hasToken(pod), "the function has the token of the account "+accountOf(pod), "serviceAccount")
	e.add(Concurrency(pod) != 1, "calls run side by side", evaluator.EnvConcurrency)
	_, resets := keptMounts(pod)
	e.add(!resets, "what a call writes stays for the next", evaluator.EnvKeepMounts)
	isClosed, _ := strconv.ParseBool(setting(pod, evaluator.EnvLoopbackOnly))
	e.add(!isClosed && Token(pod) == "", openToCallers, evaluator.EnvLoopbackOnly)
	e.addData()
	return e.found
}

// Grants returns what a pod gives its function beyond the isolation.
func Grants(pod *corev1.Pod) []string {
	var grants []string
	for _, exemption := range Exemptions(pod) {
		if exemption.What != openToCallers {
			grants = append(grants, exemption.What)
		}
	}
	return grants
}

type exemptions struct {
	pod     *corev1.Pod
	fn      *corev1.Container
	origins []Origin
	found   []Exemption
}

// add takes a part of the path of the field that makes the exemption.
func (e *exemptions) add(applies bool, what, field string) {
	if !applies {
		return
	}
	by := "the pod's author"
	if e.pod.Labels[managedByLabel] == managedBy {
		by = "flags"
	}
	for _, origin := range e.origins {
		setsField := slices.ContainsFunc(origin.Fields, func(path string) bool {
			return strings.Contains(strings.ToLower(path), strings.ToLower(field))
		})
		if setsField && !strings.HasPrefix(origin.Source, webhookSource) {
			by = origin.Source
		}
	}
	e.found = append(e.found, Exemption{What: what, By: by})
}

func (e *exemptions) addPrivileges() {
	spec := e.pod.Spec
	podWide := cmp.Or(spec.SecurityContext, new(corev1.PodSecurityContext))
	own := cmp.Or(e.fn.SecurityContext, new(corev1.SecurityContext))
	uid := cmp.Or(own.RunAsUser, podWide.RunAsUser)
	isNonRoot := ptr.Deref(cmp.Or(own.RunAsNonRoot, podWide.RunAsNonRoot), false)
	e.add(ptr.Deref(uid, 0) == 0 && !isNonRoot, "the function may run as root", ".runAs")
	e.add(ptr.Deref(own.Privileged, false), "the container is privileged", ".privileged")
	e.add(ptr.Deref(own.AllowPrivilegeEscalation, true), "the function may gain privileges", ".allowPrivilegeEscalation")
	for _, capability := range cmp.Or(own.Capabilities, new(corev1.Capabilities)).Add {
		e.add(true, "the function has the capability "+string(capability), ".capabilities")
	}
	e.add(spec.HostNetwork, "the pod shares its node's network", ".hostNetwork")
	e.add(spec.HostPID, "the pod shares its node's processes", ".hostPID")
	e.add(spec.HostIPC, "the pod shares its node's IPC", ".hostIPC")
	e.add(ptr.Deref(spec.ShareProcessNamespace, false), "the function sees the other containers", ".shareProcessNamespace")
}

func (e *exemptions) addData() {
	kept := authorsMounts(e.pod)
	for _, m := range addedMounts(e.pod) {
		what := fmt.Sprintf("the function has the volume %s at %s", m.Name, m.MountPath)
		if secret := volumeNamed(e.pod, m.Name).Secret; secret != nil {
			what = fmt.Sprintf("the function has the Secret %s at %s", secret.SecretName, m.MountPath)
		}
		if slices.Contains(kept, m.MountPath) {
			what += ", which is not reset"
		}
		e.add(!isTokenVolume(m.Name) || !hasToken(e.pod), what, "volumeMounts["+m.MountPath+"]")
	}
	for _, dir := range workspaceDirs(e.pod) {
		e.add(dir != scratchDir, "the function can write to "+dir+", which is reset", evaluator.WritableAnnotation)
	}
	for _, env := range e.fn.Env {
		if from := env.ValueFrom; from != nil && from.SecretKeyRef != nil {
			e.add(true, fmt.Sprintf("the function has the Secret %s in $%s", from.SecretKeyRef.Name, env.Name), "env["+env.Name+"]")
		}
	}
	for _, from := range e.fn.EnvFrom {
		if from.SecretRef != nil {
			e.add(true, "the function has the Secret "+from.SecretRef.Name+" in its environment", ".envFrom")
		}
	}
}
