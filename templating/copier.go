package templating

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

// Where the wrapper's image has the binary, and the user that it runs as.
const (
	wrapperInImage = "/wrapper-server/wrapper-server"
	wrapperUID     = 10001
)

// addCopyContainer adds the init container, or completes one that has no image:
// that is how a template sets its resources without knowing the wrapper's image.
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
	// Otherwise the uid is left open, for OpenShift to choose.
	if pod := p.pod.Spec.SecurityContext; pod != nil && pod.RunAsUser != nil && *pod.RunAsUser == 0 {
		security.RunAsUser = new(int64(wrapperUID))
	}
	// The API server would give it the token too, and then call every webhook a second time.
	mounts := []corev1.VolumeMount{{Name: ToolsVolume, MountPath: toolsDir}}
	for _, mount := range p.fn.VolumeMounts {
		if strings.HasPrefix(mount.Name, "kube-api-access-") && mount.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount" {
			mounts = append(mounts, mount)
		}
	}
	return corev1.Container{
		Name:    CopyContainer,
		Image:   image,
		Command: []string{wrapperInImage, "copy", toolsDir},
		// A pod is charged the larger of its init and its app containers, so the
		// function's figures cost nothing and suit any quota that the function suits.
		Resources: corev1.ResourceRequirements{
			Requests: computeOnly(p.fn.Resources.Requests),
			Limits:   computeOnly(p.fn.Resources.Limits),
		},
		VolumeMounts:             mounts,
		SecurityContext:          security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

func computeOnly(all corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if quantity, ok := all[name]; ok {
			kept[name] = quantity
		}
	}
	return kept
}
