package podspec

import (
	"crypto/sha256"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// WorkspaceOperations returns the operations that make the workspace look as it does on Docker: /tmp has mode 1777,
// and each directory has the image's files. They apply to filled, which is pod with the contract filled in.
// A pod that brings its own copy container gets none, because only fnrunner's wrapper can do this work.
func WorkspaceOperations(pod, filled *corev1.Pod, config image.Config) []templating.Operation {
	copier := initContainerIndex(pod, templating.CopyContainer)
	if copier >= 0 && pod.Spec.InitContainers[copier].Image != "" {
		return nil
	}
	ops := stickyTmpOperations(filled)
	dirs := seededDirs(pod, config)
	if len(dirs) > 0 && initContainerIndex(pod, seedContainer) < 0 {
		ops = append(ops, add("/spec/initContainers/-", seeder(templating.Function(filled), dirs)))
	}
	return ops
}

// stickyTmpOperations has the copy container create a directory with mode 1777 on the volume of /tmp, and mounts
// that directory at /tmp. Each other mount of the volume gets its own directory, so that no mount contains another.
func stickyTmpOperations(filled *corev1.Pod) []templating.Operation {
	fn := templating.Function(filled)
	tmp := slices.IndexFunc(fn.VolumeMounts, func(m corev1.VolumeMount) bool { return mountPath(m) == ScratchDir })
	if tmp < 0 || !isWorkspace(filled, fn.VolumeMounts[tmp]) {
		return nil
	}
	volume := fn.VolumeMounts[tmp].Name
	var ops []templating.Operation
	copier := initContainerIndex(filled, templating.CopyContainer)
	if !HasMountAt(&filled.Spec.InitContainers[copier], evaluator.TmpVolumeDir) {
		at := fmt.Sprintf("/spec/initContainers/%d/volumeMounts/-", copier)
		ops = append(ops, add(at, corev1.VolumeMount{Name: volume, MountPath: evaluator.TmpVolumeDir}))
	}
	container := slices.IndexFunc(filled.Spec.Containers, func(c corev1.Container) bool { return c.Name == fn.Name })
	for i, m := range fn.VolumeMounts {
		if m.Name != volume {
			continue
		}
		at := fmt.Sprintf("/spec/containers/%d/volumeMounts/%d", container, i)
		if m.SubPathExpr != "" {
			ops = append(ops, templating.Operation{Op: "remove", Path: at + "/subPathExpr"})
		}
		subPath := evaluator.TmpSubPath
		if i != tmp {
			subPath = fmt.Sprintf("%.4x", sha256.Sum256([]byte(mountPath(m))))
		}
		ops = append(ops, add(at+"/subPath", subPath))
	}
	return ops
}

func initContainerIndex(pod *corev1.Pod, name string) int {
	return slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
}
