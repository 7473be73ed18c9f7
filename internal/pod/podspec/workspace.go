package podspec

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A function's workspace is the set of directories that it can write to: /tmp, and those that the
// pod's annotation makes writable. Each is on an emptyDir, which the wrapper resets after each call.
const (
	scratchVolume = "fnrunner-tmp"
	// ScratchDir is the directory that every function can write to.
	ScratchDir     = "/tmp"
	writablePrefix = "fnrunner-writable-"
	// seedContainer is the init container that copies the image's files from those directories, which the volumes hide.
	seedContainer = "fnrunner-seed"
	toolsDir      = "/" + templating.ToolsVolume
)

func emptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)}}
}

// mountPath returns a mount's path in its clean, absolute form.
func mountPath(m corev1.VolumeMount) string { return path.Join("/", m.MountPath) }

// HasMountAt reports whether a container has a volume mounted at dir.
func HasMountAt(c *corev1.Container, dir string) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return mountPath(m) == dir })
}

// CheckWritable returns an error if dir cannot be made writable.
func CheckWritable(dir string) error {
	if !path.IsAbs(dir) || path.Clean(dir) == "/" || strings.Contains(dir, ",") {
		return fmt.Errorf("%q must be the absolute path of a directory below the image's root, with no comma", dir)
	}
	for _, taken := range []string{"/dev", "/proc", "/sys", toolsDir} {
		if strings.HasPrefix(path.Clean(dir)+"/", taken+"/") {
			return fmt.Errorf("%q is not part of the image; name a directory outside %s", dir, taken)
		}
	}
	return nil
}

// writableDirs returns the directories that the pod's annotation makes writable.
func writableDirs(pod *corev1.Pod) []string {
	var dirs []string
	for dir := range strings.SplitSeq(pod.Annotations[evaluator.WritableAnnotation], ",") {
		dir = strings.TrimSpace(dir)
		if dir != "" {
			dirs = append(dirs, path.Clean(dir))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// ArrangeWorkspace gives each writable directory a volume, and sets the variables that tell the wrapper what to reset.
func ArrangeWorkspace(pod *corev1.Pod) error {
	fn := templating.Function(pod)
	for _, dir := range writableDirs(pod) {
		if err := CheckWritable(dir); err != nil {
			return fmt.Errorf("the annotation %s: %w", evaluator.WritableAnnotation, err)
		}
		if !HasMountAt(fn, dir) {
			name := fmt.Sprintf("%s%.4x", writablePrefix, sha256.Sum256([]byte(dir)))
			pod.Spec.Volumes = append(pod.Spec.Volumes, emptyDir(name))
			fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir})
		}
	}
	addMountPoints(fn, Env(pod, evaluator.EnvMountsDir))
	if slices.Contains(WorkspaceDirs(pod), ScratchDir) {
		defaultEnv(fn, evaluator.EnvScratchDir, ScratchDir)
	}
	if seesOnlyWorkspace(pod) {
		defaultEnv(fn, evaluator.EnvPrestart, "true")
	}
	KeepMounts(pod, AuthorsMounts(pod))
	return nil
}

// addMountPoints lets a volume be mounted inside a directory that calls upload. That directory is read-only, so
// the container runtime cannot create the mount point. The kubelet creates every subPath, so each mount point
// is also mounted as one, below uploadsDir.
func addMountPoints(fn *corev1.Container, uploadsDir string) {
	mounts := slices.Clone(fn.VolumeMounts)
	for _, outer := range mounts {
		name, isUpload := strings.CutPrefix(outer.SubPath, evaluator.MountsSubPath+"/")
		if outer.Name != templating.ToolsVolume || !isUpload || !outer.ReadOnly {
			continue
		}
		for _, inner := range mounts {
			below, isInside := strings.CutPrefix(mountPath(inner), mountPath(outer)+"/")
			point := path.Join(uploadsDir, name, below)
			if isInside && !HasMountAt(fn, point) {
				fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{
					Name:      templating.ToolsVolume,
					MountPath: point,
					SubPath:   path.Join(outer.SubPath, below),
				})
			}
		}
	}
}

// isWorkspace reports whether a mount of the function's is part of its workspace. That is a writable mount of an
// emptyDir that no other container uses, and that either fnrunner added or the function has at /tmp.
func isWorkspace(pod *corev1.Pod, m corev1.VolumeMount) bool {
	if m.ReadOnly || m.Name == templating.ToolsVolume || Volume(pod, m.Name).EmptyDir == nil {
		return false
	}
	isAtTmp := slices.ContainsFunc(templating.Function(pod).VolumeMounts, func(other corev1.VolumeMount) bool {
		return other.Name == m.Name && mountPath(other) == ScratchDir
	})
	isOurs := m.Name == scratchVolume || strings.HasPrefix(m.Name, writablePrefix)
	return (isAtTmp || isOurs) && !isShared(pod, m.Name)
}

// isShared reports whether another container than the function's uses a volume.
// The mount through which the copy container creates /tmp does not count.
func isShared(pod *corev1.Pod, volume string) bool {
	fn := templating.Function(pod)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, m := range c.VolumeMounts {
			createsTmp := c.Name == templating.CopyContainer && m.MountPath == evaluator.TmpVolumeDir
			if m.Name == volume && c.Name != fn.Name && !createsTmp {
				return true
			}
		}
	}
	return false
}

// Volume returns the pod's volume with that name, or the zero value.
func Volume(pod *corev1.Pod, name string) corev1.Volume {
	if i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return pod.Spec.Volumes[i]
	}
	return corev1.Volume{}
}

// WorkspaceDirs returns the directories of the function's workspace.
func WorkspaceDirs(pod *corev1.Pod) []string {
	var dirs []string
	for _, m := range templating.Function(pod).VolumeMounts {
		if isWorkspace(pod, m) {
			dirs = append(dirs, mountPath(m))
		}
	}
	return dirs
}

// AddedMounts returns the function's mounts other than its workspace and fnrunner's own volumes.
func AddedMounts(pod *corev1.Pod) []corev1.VolumeMount {
	return slices.DeleteFunc(slices.Clone(templating.Function(pod).VolumeMounts), func(m corev1.VolumeMount) bool {
		return isWorkspace(pod, m) || m.Name == templating.ToolsVolume || m.Name == DependenciesVolume
	})
}

// seesOnlyWorkspace reports whether the function sees only its image and its workspace. Then no
// file can change between two calls, so the wrapper may start a call's process early.
func seesOnlyWorkspace(pod *corev1.Pod) bool {
	hasReadOnlyRoot := ptr.Deref(merge.Security(pod, templating.Function(pod)).ReadOnlyRootFilesystem, false)
	return !HasServiceAccountToken(pod) && hasReadOnlyRoot && len(AddedMounts(pod)) == 0
}

// HasServiceAccountToken reports whether the pod may be given its ServiceAccount's token.
func HasServiceAccountToken(pod *corev1.Pod) bool {
	return ptr.Deref(pod.Spec.AutomountServiceAccountToken, true)
}

// AuthorsMounts returns the paths of the writable volumes that the pod's author added.
// The wrapper must not reset them, because they may hold the author's data.
func AuthorsMounts(pod *corev1.Pod) []string {
	var paths []string
	for _, m := range AddedMounts(pod) {
		v := Volume(pod, m.Name)
		isReadOnly := m.ReadOnly || v.Secret != nil || v.ConfigMap != nil || v.Projected != nil || v.DownwardAPI != nil
		// A read-only hostPath counts too, because the mounts below it stay writable.
		if !isReadOnly || v.HostPath != nil {
			paths = append(paths, mountPath(m))
		}
	}
	if pod.Spec.HostIPC {
		paths = append(paths, "/dev/shm", "/dev/mqueue")
	}
	return paths
}

// KeptMounts returns the paths that the wrapper was told not to reset. If ok is false, the wrapper resets no mount.
func KeptMounts(pod *corev1.Pod) (paths []string, ok bool) {
	err := json.Unmarshal([]byte(expansion.Unescape(Env(pod, evaluator.EnvKeepMounts))), &paths)
	return paths, err == nil
}

// KeepMounts adds paths to those that the pod's wrapper does not reset.
func KeepMounts(pod *corev1.Pod, paths []string) {
	kept, _ := KeptMounts(pod)
	kept = append([]string{}, slices.Concat(kept, paths)...)
	slices.Sort(kept)
	text, _ := json.Marshal(slices.Compact(kept)) // Strings always encode.
	wanted := corev1.EnvVar{Name: evaluator.EnvKeepMounts, Value: expansion.Escape(string(text))}
	fn := templating.Function(pod)
	defaultEnv(fn, wanted.Name, wanted.Value)
	// Replace an author's value too. If it missed a volume, the wrapper would erase that volume.
	for i, env := range fn.Env {
		if env.Name == wanted.Name {
			fn.Env[i] = wanted
		}
	}
}

// defaultEnv gives a container a variable, unless it has an entry with that name.
func defaultEnv(c *corev1.Container, name, value string) {
	if !slices.ContainsFunc(c.Env, func(env corev1.EnvVar) bool { return env.Name == name }) {
		c.Env = append(c.Env, corev1.EnvVar{Name: name, Value: value})
	}
}

// UnlistedMounts returns the paths of the author's volumes that the wrapper was not told to keep, as when a later
// webhook added them. No call may go to a pod that has any, because the wrapper would reset them.
func UnlistedMounts(pod *corev1.Pod) []string {
	kept, resets := KeptMounts(pod)
	if !resets {
		return nil
	}
	return slices.DeleteFunc(AuthorsMounts(pod), func(path string) bool { return slices.Contains(kept, path) })
}
