package templating

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

// These are the path of the binary in the wrapper's image, and that image's user.
const (
	wrapperInImage = "/wrapper-server/wrapper-server"
	wrapperUID     = 10001
)

// CopyCommand returns the command with which the wrapper's image copies the wrapper to ToolsVolume.
func CopyCommand() []string { return []string{wrapperInImage, "copy", toolsDir} }

// addCopyContainer adds the init container that copies the wrapper, or completes a stub of it that has no image.
// With a stub, a template can set that container's resources without knowing the wrapper's image.
func (p *patcher) addCopyContainer(wrapperImage string) {
	existing := p.pod.Spec.InitContainers
	i := containerIndex(existing, CopyContainer)
	if i >= 0 && existing[i].Image != "" {
		return
	}
	if wrapperImage == "" {
		p.err = errors.Join(p.err, errors.New("no wrapper image was given"))
	}
	ours := p.copyContainer(wrapperImage)
	if i < 0 {
		push(p, "/spec/initContainers", existing, ours)
		return
	}
	stub := &existing[i]
	at := fmt.Sprintf("/spec/initContainers/%d", i)
	set(p, at+"/image", ours.Image)
	set(p, at+"/command", ours.Command)
	if toolsMountIndex(stub) < 0 {
		push(p, at+"/volumeMounts", stub.VolumeMounts, ours.VolumeMounts[0])
	}
	// The stub gets each request, limit and security setting that it does not name.
	own := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: existing}}
	defaults := new(corev1.Pod)
	defaults.Spec.InitContainers = []corev1.Container{
		{Name: CopyContainer, Resources: ours.Resources, SecurityContext: ours.SecurityContext},
	}
	for _, addition := range merge.Under(own, defaults) {
		set(p, addition.Pointer, addition.Value)
	}
}

func (p *patcher) copyContainer(image string) corev1.Container {
	security := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		ReadOnlyRootFilesystem:   new(true),
		RunAsNonRoot:             new(true),
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	// Set a uid only if the container would otherwise inherit root from the pod. OpenShift refuses a fixed uid.
	if pod := p.pod.Spec.SecurityContext; pod != nil && pod.RunAsUser != nil && *pod.RunAsUser == 0 {
		security.RunAsUser = new(int64(wrapperUID))
	}
	// If the function has the ServiceAccount token, mount it here too. Otherwise the API server
	// would add that mount itself, and then call every webhook a second time.
	mounts := []corev1.VolumeMount{{Name: ToolsVolume, MountPath: toolsDir}}
	for _, mount := range p.fn.VolumeMounts {
		if strings.HasPrefix(mount.Name, "kube-api-access-") && mount.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount" {
			mounts = append(mounts, mount)
		}
	}
	return corev1.Container{
		Name:    CopyContainer,
		Image:   image,
		Command: CopyCommand(),
		// Use the function's resources. A pod is charged for the larger of its init and its app
		// containers, so these cost nothing more, and they satisfy any quota that the function does.
		Resources: corev1.ResourceRequirements{
			Requests: computeOnly(p.fn.Resources.Requests),
			Limits:   computeOnly(p.fn.Resources.Limits),
		},
		VolumeMounts:             mounts,
		SecurityContext:          security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// computeOnly leaves out devices and other extended resources, which copying a file does not need.
func computeOnly(all corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if quantity, ok := all[name]; ok {
			kept[name] = quantity
		}
	}
	return kept
}
