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

// UploadImage runs the copy container where there is no webhook. Its shell receives the wrapper from the pod's creator.
const UploadImage = "docker.io/library/busybox:1.37"

// Busybox is the path of the only program in UploadImage.
const Busybox = "/bin/busybox"

//go:embed upload.sh
var uploadScript string

// LeaveToWebhook returns a copy of the pod that the API server refuses unless the webhook fills it in.
// That keeps a function from running without its wrapper where the webhook is missing.
func LeaveToWebhook(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	fn := templating.Function(pod)
	hasVolume := Volume(pod, templating.ToolsVolume).Name != ""
	if !hasVolume && !HasMountAt(fn, toolsDir) {
		fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: templating.ToolsVolume, MountPath: toolsDir, ReadOnly: true})
	}
	if hasVolume && InitContainer(pod, templating.CopyContainer).Name == "" {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: templating.CopyContainer})
	}
	return pod
}

// UploadImage returns the name under which the Spec's pods pull UploadImage, after the rewrite rules.
func (s *Spec) UploadImage() (string, error) {
	// Fail on a broken cluster template: only the webhook remembers the last valid one, and there is no webhook here.
	if s.brokenClusterTemplate != nil {
		return "", s.brokenClusterTemplate
	}
	busybox, _ := image.Parse(UploadImage) // The constant is valid.
	busybox, err := s.rewrites.Apply(busybox)
	return busybox.String(), err
}

// AwaitUpload makes the copy container of a filled pod wait for the wrapper on its stdin.
// The archives hold the wrapper, by architecture, and the container accepts only one with a matching checksum.
func AwaitUpload(pod *corev1.Pod, archives map[string][]byte) {
	i := initContainerIndex(pod, templating.CopyContainer)
	copier := pod.Spec.InitContainers[i]
	copier.Command = uploadCommand()
	for _, architecture := range slices.Sorted(maps.Keys(archives)) {
		archive := archives[architecture]
		copier.Args = append(copier.Args, fmt.Sprintf("%s:%d:%x", architecture, len(archive), sha256.Sum256(archive)))
	}
	copier.Stdin = true
	copier.StdinOnce = true
	if pod.Spec.SecurityContext == nil || pod.Spec.SecurityContext.RunAsUser == nil { // The image's own user is root.
		security(&copier).RunAsUser = cmp.Or(security(&copier).RunAsUser, new(int64(Nobody)))
	}
	// The container goes first, so that the pod's creator need not wait for other init containers to upload.
	pod.Spec.InitContainers = slices.Insert(slices.Delete(pod.Spec.InitContainers, i, i+1), 0, copier)
}

func uploadCommand() []string {
	return []string{Busybox, "sh", "-c", expansion.Escape(uploadScript), "upload"}
}

// IsUploadCommand reports whether a command has the form of the one that AwaitUpload sets, in this or another release.
func IsUploadCommand(command []string) bool {
	return len(command) == len(uploadCommand()) && command[0] == Busybox && command[len(command)-1] == "upload"
}

// TakesUpload reports whether a pod gets its wrapper from its creator.
func TakesUpload(pod *corev1.Pod) bool {
	return InitContainer(pod, templating.CopyContainer).Stdin
}
