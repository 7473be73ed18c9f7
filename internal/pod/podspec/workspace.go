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
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/expansion"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A function's workspace is the places where it can write. The wrapper resets them after each call.
const (
	scratchVolume  = "fnrunner-tmp"
	scratchDir     = "/tmp"
	writablePrefix = "fnrunner-writable-"
	// seedContainer copies what the image has in those places, before a volume hides it.
	seedContainer = "fnrunner-seed"
	toolsDir      = "/" + templating.ToolsVolume
)

func emptyDir(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: new(corev1.EmptyDirVolumeSource)}}
}

func hasMountAt(c *corev1.Container, dir string) bool {
	return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return path.Join("/", m.MountPath) == dir })
}

// CheckWritable says why a directory of an image cannot be made writable.
func CheckWritable(dir string) error {
	if !path.IsAbs(dir) || path.Clean(dir) == "/" || strings.Contains(dir, ",") {
		return fmt.Errorf("%q must be the absolute path of a directory below the image's root, with no comma", dir)
	}
	for _, taken := range []string{"/dev", "/proc", "/sys", toolsDir} {
		if strings.HasPrefix(path.Clean(dir)+"/", taken+"/") {
			return fmt.Errorf("%q is no part of the image; name a directory outside %s", dir, taken)
		}
	}
	return nil
}

func writableDirs(pod *corev1.Pod) []string {
	var dirs []string
	for dir := range strings.SplitSeq(pod.Annotations[evaluator.WritableAnnotation], ",") {
		if dir = strings.TrimSpace(dir); dir != "" {
			dirs = append(dirs, path.Clean(dir))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// arrangeWorkspace gives each writable directory a volume, and tells the wrapper what is its to reset.
func arrangeWorkspace(pod *corev1.Pod) error {
	fn := templating.Function(pod)
	for _, dir := range writableDirs(pod) {
		if err := CheckWritable(dir); err != nil {
			return fmt.Errorf("the annotation %s: %w", evaluator.WritableAnnotation, err)
		}
		if !hasMountAt(fn, dir) {
			name := fmt.Sprintf("%s%.4x", writablePrefix, sha256.Sum256([]byte(dir)))
			pod.Spec.Volumes = append(pod.Spec.Volumes, emptyDir(name))
			fn.VolumeMounts = append(fn.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: dir})
		}
	}
	if slices.Contains(workspaceDirs(pod), scratchDir) && setting(pod, evaluator.EnvScratchDir) == "" {
		setEnv(fn, evaluator.EnvScratchDir, scratchDir)
	}
	if seesOnlyWorkspace(pod) && setting(pod, evaluator.EnvPrestart) == "" {
		setEnv(fn, evaluator.EnvPrestart, "true")
	}
	KeepMounts(pod, authorsMounts(pod))
	return nil
}

// isWorkspace holds for a volume that is still our emptyDir, and that no other container uses.
func isWorkspace(pod *corev1.Pod, name string) bool {
	if name != scratchVolume && !strings.HasPrefix(name, writablePrefix) {
		return false
	}
	isShared := func(c corev1.Container) bool {
		mountsIt := slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == name })
		return mountsIt && c.Name != templating.Function(pod).Name
	}
	others := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	return volumeNamed(pod, name).EmptyDir != nil && !slices.ContainsFunc(others, isShared)
}

func volumeNamed(pod *corev1.Pod, name string) corev1.Volume {
	if i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return pod.Spec.Volumes[i]
	}
	return corev1.Volume{}
}

func workspaceDirs(pod *corev1.Pod) []string {
	var dirs []string
	for _, m := range templating.Function(pod).VolumeMounts {
		if isWorkspace(pod, m.Name) {
			dirs = append(dirs, path.Clean(m.MountPath))
		}
	}
	return dirs
}

// addedMounts returns the function's mounts that are not fnrunner's own.
func addedMounts(pod *corev1.Pod) []corev1.VolumeMount {
	return slices.DeleteFunc(slices.Clone(templating.Function(pod).VolumeMounts), func(m corev1.VolumeMount) bool {
		return isWorkspace(pod, m.Name) || m.Name == templating.ToolsVolume || m.Name == DependenciesVolume
	})
}

// seesOnlyWorkspace reports whether nothing that the function can read may change
// between two calls, so that it makes no difference when its process starts.
func seesOnlyWorkspace(pod *corev1.Pod) bool {
	return !hasToken(pod) && hasReadOnlyRoot(pod) && len(addedMounts(pod)) == 0
}

func hasToken(pod *corev1.Pod) bool { return ptr.Deref(pod.Spec.AutomountServiceAccountToken, true) }

func hasReadOnlyRoot(pod *corev1.Pod) bool {
	settings := templating.Function(pod).SecurityContext
	return settings != nil && ptr.Deref(settings.ReadOnlyRootFilesystem, false)
}

// authorsMounts returns the paths that the wrapper must leave alone, since they may hold somebody's data.
func authorsMounts(pod *corev1.Pod) []string {
	var paths []string
	for _, m := range addedMounts(pod) {
		v := volumeNamed(pod, m.Name)
		isReadOnly := m.ReadOnly || v.Secret != nil || v.ConfigMap != nil || v.Projected != nil || v.DownwardAPI != nil
		// The mounts below a host's directory stay writable.
		if !isReadOnly || v.HostPath != nil {
			paths = append(paths, path.Join("/", m.MountPath))
		}
	}
	if pod.Spec.HostIPC {
		paths = append(paths, "/dev/shm", "/dev/mqueue")
	}
	return paths
}

// keptMounts reports false for a pod whose wrapper resets no mount.
func keptMounts(pod *corev1.Pod) (paths []string, ok bool) {
	err := json.Unmarshal([]byte(expansion.Unescape(setting(pod, evaluator.EnvKeepMounts))), &paths)
	return paths, err == nil
}

// KeepMounts adds to the paths that a pod's wrapper leaves alone.
func KeepMounts(pod *corev1.Pod, paths []string) {
	kept, _ := keptMounts(pod)
	kept = append([]string{}, slices.Concat(kept, paths)...)
	slices.Sort(kept)
	setEnv(templating.Function(pod), evaluator.EnvKeepMounts, expansion.Escape(string(encode(slices.Compact(kept)))))
}

// UnlistedMounts returns the volumes that were added to a pod after its wrapper was told which to
// leave alone, as by another webhook. No call may go to such a pod: the wrapper would reset them.
func UnlistedMounts(pod *corev1.Pod) []string {
	kept, resets := keptMounts(pod)
	if !resets {
		return nil
	}
	return slices.DeleteFunc(authorsMounts(pod), func(path string) bool { return slices.Contains(kept, path) })
}

// updateKeptMounts returns the operations that give a variable of the pod's the value that it has in wanted.
func updateKeptMounts(pod, wanted *corev1.Pod) []templating.Operation {
	current := corev1.EnvVar{Name: evaluator.EnvKeepMounts, Value: setting(wanted, evaluator.EnvKeepMounts)}
	var ops []templating.Operation
	for i, env := range templating.Function(pod).Env {
		if env.Name == current.Name && env != current {
			at := fmt.Sprintf("%s/env/%d", functionPointer(pod), i)
			ops = append(ops, templating.Operation{Op: "replace", Path: at, Value: encode(current)})
		}
	}
	return ops
}

// seededDirs returns the places of the workspace in which the image may have files. Its
// history tells that of /tmp, so that most pods need no further init container.
func seededDirs(pod *corev1.Pod, config image.Config) []string {
	isTmpEmpty := config.Digest != "" && !config.UsesTmp && !slices.Contains(writableDirs(pod), scratchDir)
	return slices.DeleteFunc(workspaceDirs(pod), func(dir string) bool { return dir == scratchDir && isTmpEmpty })
}

// seeder returns the init container that runs the wrapper in the function's image, to copy those files.
func seeder(fn *corev1.Container, dirs []string) corev1.Container {
	return corev1.Container{
		Name:                     seedContainer,
		Image:                    fn.Image,
		ImagePullPolicy:          fn.ImagePullPolicy,
		Command:                  append([]string{toolsDir + "/wrapper-server", "seed"}, expansion.EscapeAll(dirs)...),
		Resources:                corev1.ResourceRequirements{Requests: fn.Resources.Requests, Limits: fn.Resources.Limits},
		SecurityContext:          fn.SecurityContext,
		VolumeMounts:             []corev1.VolumeMount{{Name: templating.ToolsVolume, MountPath: toolsDir}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
}
