package templating

import (
	"errors"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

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
func addCopyContainer(pod *corev1.Pod, wrapperImage string) error {
	i := containerIndex(pod.Spec.InitContainers, CopyContainer)
	if i >= 0 && pod.Spec.InitContainers[i].Image != "" {
		return nil
	}
	if wrapperImage == "" {
		return errors.New("no wrapper image was given")
	}
	ours := copyContainer(pod, wrapperImage)
	if i < 0 {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, ours)
		return nil
	}
	stub := &pod.Spec.InitContainers[i]
	stub.Image = ours.Image
	stub.Command = ours.Command
	if toolsMountIndex(stub) < 0 {
		stub.VolumeMounts = append(stub.VolumeMounts, ours.VolumeMounts[0])
	}
	// The stub gets each request, limit and security setting that it does not name.
	own := &corev1.Pod{Spec: corev1.PodSpec{InitContainers: []corev1.Container{*stub}}}
	defaults := new(corev1.Pod)
	defaults.Spec.InitContainers = []corev1.Container{
		{Name: CopyContainer, Resources: ours.Resources, SecurityContext: ours.SecurityContext},
	}
	merge.Under(own, defaults)
	*stub = own.Spec.InitContainers[0]
	return nil
}

func copyContainer(pod *corev1.Pod, image string) corev1.Container {
	fn := Function(pod)
	security := &corev1.SecurityContext{
		AllowPrivilegeEscalation: new(false),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		ReadOnlyRootFilesystem:   new(true),
		RunAsNonRoot:             new(true),
		SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
	// Set a uid only if the container would otherwise inherit root from the pod. OpenShift refuses a fixed uid.
	if inherited := merge.Security(pod, new(corev1.Container)).RunAsUser; inherited != nil && *inherited == 0 {
		security.RunAsUser = new(int64(wrapperUID))
	}
	// If the function has the ServiceAccount token, mount it here too. Otherwise the API server
	// would add that mount itself, and then call every webhook a second time.
	mounts := []corev1.VolumeMount{{Name: ToolsVolume, MountPath: toolsDir}}
	for _, mount := range fn.VolumeMounts {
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
			Requests: computeOnly(fn.Resources.Requests),
			Limits:   computeOnly(fn.Resources.Limits),
		},
		VolumeMounts:             mounts,
		SecurityContext:          security,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}

// computeOnly leaves out devices and other extended resources, which copying a file does not need.
func computeOnly(all corev1.ResourceList) corev1.ResourceList {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return name != corev1.ResourceCPU && name != corev1.ResourceMemory && name != corev1.ResourceEphemeralStorage
	})
	return kept
}
