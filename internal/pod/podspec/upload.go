package podspec

import (
	"cmp"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// UploadImage has the shell that takes the wrapper, where no webhook names an image with it.
const UploadImage = "docker.io/library/busybox:1.37"

// Busybox is that image's one program.
const Busybox = "/bin/busybox"

//go:embed upload.sh
var uploadScript string

// LeaveToWebhook returns a copy of a pod that is invalid unless the webhook fills it in. So a function never runs bare.
func LeaveToWebhook(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	fn := templating.Function(pod)
	hasVolume := volumeNamed(pod, templating.ToolsVolume).Name != ""
	if !hasVolume && !hasMountAt(fn, toolsDir) {
		fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: templating.ToolsVolume, MountPath: toolsDir, ReadOnly: true})
	}
	if hasVolume && containerNamed(pod.Spec.InitContainers, templating.CopyContainer).Name == "" {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: templating.CopyContainer})
	}
	return pod
}

// UploadedWrapper is the Wrapper of a pod that is to take one of these archives, which are by architecture.
func (s *Spec) UploadedWrapper(archives map[string][]byte) (Wrapper, error) {
	if s.brokenClusterTemplate != nil { // there is no webhook to add its last good version
		return Wrapper{}, s.brokenClusterTemplate
	}
	busybox, _ := image.Parse(UploadImage) // it is valid
	busybox, err := s.rewrites.Apply(busybox)
	return Wrapper{Image: busybox.String(), Architectures: slices.Sorted(maps.Keys(archives))}, err
}

// AwaitUpload has a pod that was filled in with an UploadedWrapper wait for one of the archives.
func AwaitUpload(pod *corev1.Pod, archives map[string][]byte) {
	i := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == templating.CopyContainer })
	copier := pod.Spec.InitContainers[i]
	copier.Command = []string{Busybox, "sh", "-c", expansion.Escape(uploadScript), "upload"}
	for _, architecture := range slices.Sorted(maps.Keys(archives)) {
		archive := archives[architecture]
		copier.Args = append(copier.Args, fmt.Sprintf("%s:%d:%x", architecture, len(archive), sha256.Sum256(archive)))
	}
	copier.Stdin = true
	copier.StdinOnce = true
	if pod.Spec.SecurityContext == nil || pod.Spec.SecurityContext.RunAsUser == nil { // the image's own user is root
		security(&copier).RunAsUser = cmp.Or(security(&copier).RunAsUser, new(int64(nobody)))
	}
	// It goes first, so that its creator need not wait for the others.
	pod.Spec.InitContainers = slices.Insert(slices.Delete(pod.Spec.InitContainers, i, i+1), 0, copier)
}

// TakesUpload reports whether a pod gets its wrapper from its creator.
func TakesUpload(pod *corev1.Pod) bool {
	return containerNamed(pod.Spec.InitContainers, templating.CopyContainer).Stdin
}
