package podspec

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// SeedWorkspace makes the workspace look as it does on Docker: /tmp has mode 1777, and each directory has the image's files.
// The pod must meet the contract with fnrunner's own wrapper, which does that work.
func SeedWorkspace(pod *corev1.Pod, config image.Config) {
	makeTmpSticky(pod)
	// Leaving out a /tmp that is known to be empty saves most pods an init container.
	isTmpEmpty := config.Digest != "" && !config.UsesTmp && !slices.Contains(writableDirs(pod), ScratchDir)
	dirs := slices.DeleteFunc(WorkspaceDirs(pod), func(dir string) bool { return dir == ScratchDir && isTmpEmpty })
	if len(dirs) == 0 || initContainerIndex(pod, seedContainer) >= 0 {
		return
	}
	fn := templating.Function(pod).DeepCopy()
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{
		Name:                     seedContainer,
		Image:                    fn.Image,
		ImagePullPolicy:          fn.ImagePullPolicy,
		Command:                  append([]string{toolsDir + "/wrapper-server", "seed"}, expansion.EscapeAll(dirs)...),
		Resources:                corev1.ResourceRequirements{Requests: fn.Resources.Requests, Limits: fn.Resources.Limits},
		SecurityContext:          fn.SecurityContext,
		VolumeMounts:             []corev1.VolumeMount{{Name: templating.ToolsVolume, MountPath: toolsDir}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	})
}

// makeTmpSticky has the copy container create a directory with mode 1777 on the volume of /tmp, and mounts
// that directory at /tmp. Each other mount of the volume gets its own directory, so that no mount contains another.
func makeTmpSticky(pod *corev1.Pod) {
	mounts := templating.Function(pod).VolumeMounts
	tmp := slices.IndexFunc(mounts, func(m corev1.VolumeMount) bool { return mountPath(m) == ScratchDir })
	if tmp < 0 || !isWorkspace(pod, mounts[tmp]) {
		return
	}
	volume := mounts[tmp].Name
	copier := &pod.Spec.InitContainers[initContainerIndex(pod, templating.CopyContainer)]
	if !HasMountAt(copier, evaluator.TmpVolumeDir) {
		copier.VolumeMounts = append(copier.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: evaluator.TmpVolumeDir})
	}
	for i, m := range mounts {
		if m.Name == volume {
			mounts[i].SubPathExpr = ""
			mounts[i].SubPath = fmt.Sprintf("%.4x", sha256.Sum256([]byte(mountPath(m))))
		}
	}
	mounts[tmp].SubPath = evaluator.TmpSubPath
}
