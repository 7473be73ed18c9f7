package admission

import (
	"cmp"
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

// An Exemption is one way in which a pod allows more than the default isolation does.
type Exemption struct {
	What string `json:"what"`
	// By is the template layer, or other source, that asked for it.
	By string `json:"by"`
}

// openToCallers is the one exemption that gives the function itself nothing.
const openToCallers = "anything that reaches the pod can call it"

// Grants returns what a pod's function is given beyond the default isolation.
func Grants(pod *corev1.Pod) []string {
	var grants []string
	for _, exemption := range Judge(pod).Exemptions {
		if exemption.What != openToCallers {
			grants = append(grants, exemption.What)
		}
	}
	return grants
}

// exemptionsOf returns nil for a pod that is fully isolated. The pod must have a function container.
func exemptionsOf(pod *corev1.Pod) []Exemption {
	e := exemptionList{pod: pod, fn: templating.Function(pod), origins: podspec.Origins(pod)}
	e.addPrivileges()
	e.add(podspec.HasNetwork(pod), "the function has the network", evaluator.EnvNoNetwork)
	e.add(podspec.HasServiceAccountToken(pod), "the function has the token of the account "+podspec.ServiceAccount(pod),
		"serviceAccount")
	e.add(podspec.Concurrency(pod) != 1, "calls run side by side", evaluator.EnvConcurrency)
	_, resets := podspec.KeptMounts(pod)
	e.add(!resets, "what a call writes stays for the next", evaluator.EnvKeepMounts)
	isLoopbackOnly, _ := strconv.ParseBool(podspec.Env(pod, evaluator.EnvLoopbackOnly))
	e.add(!isLoopbackOnly && podspec.Token(pod) == "", openToCallers, evaluator.EnvLoopbackOnly)
	e.addMounts()
	e.addSecretVariables()
	return e.found
}

// An exemptionList collects one pod's exemptions.
type exemptionList struct {
	pod     *corev1.Pod
	fn      *corev1.Container
	origins []podspec.Origin
	found   []Exemption
}

// add records an exemption if it applies. It is attributed to the last source that set a field whose path contains field.
func (e *exemptionList) add(applies bool, what, field string) {
	if !applies {
		return
	}
	by := "the pod's author"
	if podspec.IsManaged(e.pod) {
		by = podspec.SettingsSource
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

func (e *exemptionList) addPrivileges() {
	spec := e.pod.Spec
	security := merge.Security(e.pod, e.fn)
	mayBeRoot := ptr.Deref(security.RunAsUser, 0) == 0 && !ptr.Deref(security.RunAsNonRoot, false)
	e.add(mayBeRoot, "the function may run as root", ".runAs")
	e.add(ptr.Deref(security.Privileged, false), "the container is privileged", ".privileged")
	e.add(ptr.Deref(security.AllowPrivilegeEscalation, true), "the function may gain privileges", ".allowPrivilegeEscalation")
	for _, capability := range cmp.Or(security.Capabilities, new(corev1.Capabilities)).Add {
		e.add(true, "the function has the capability "+string(capability), ".capabilities")
	}
	e.add(spec.HostNetwork, "the pod shares its node's network", ".hostNetwork")
	e.add(spec.HostPID, "the pod shares its node's processes", ".hostPID")
	e.add(spec.HostIPC, "the pod shares its node's IPC", ".hostIPC")
	e.add(ptr.Deref(spec.ShareProcessNamespace, false), "the function sees the other containers", ".shareProcessNamespace")
	e.add(!ptr.Deref(security.ReadOnlyRootFilesystem, false), "the root is writable, and is not reset", "readOnlyRootFilesystem")
}

func (e *exemptionList) addMounts() {
	kept := podspec.AuthorsMounts(e.pod)
	for _, mount := range podspec.AddedMounts(e.pod) {
		what := fmt.Sprintf("the function has the volume %s at %s", mount.Name, mount.MountPath)
		if secret := podspec.Volume(e.pod, mount.Name).Secret; secret != nil {
			what = fmt.Sprintf("the function has the Secret %s at %s", secret.SecretName, mount.MountPath)
		}
		if slices.Contains(kept, mount.MountPath) {
			what += ", which is not reset"
		}
		isListedAsToken := isTokenVolume(mount.Name) && podspec.HasServiceAccountToken(e.pod)
		e.add(!isListedAsToken, what, "volumeMounts["+mount.MountPath+"]")
	}
	for _, dir := range podspec.WorkspaceDirs(e.pod) {
		e.add(dir != podspec.ScratchDir, "the function can write to "+dir+", which is reset", evaluator.WritableAnnotation)
	}
}

func (e *exemptionList) addSecretVariables() {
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
