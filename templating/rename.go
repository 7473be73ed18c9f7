package templating

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Rename returns the operations that name one of a pod's containers "function", and a warning for the pod's author.
// They also update the annotations and the fields that refer to the container by name. [Patch] does this for a pod's
// only container, so Rename is for a caller that can tell which of several containers is the function's.
func Rename(pod *corev1.Pod, index int) (ops []Operation, warning string) {
	p := newPatcher(pod, index)
	p.rename()
	return p.ops, fmt.Sprintf(`the container %q was renamed "function", as the function contract requires`, p.fn.Name)
}

func (p *patcher) rename() {
	old := p.fn.Name
	set(p, p.at+"/name", FunctionContainer)

	annotation := func(key string) string { return "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1") }
	for _, key := range []string{"kubectl.kubernetes.io/default-container", "kubectl.kubernetes.io/default-logs-container"} {
		if name, ok := p.pod.Annotations[key]; ok && name == old {
			set(p, annotation(key), FunctionContainer)
		}
	}
	prefixes := []string{
		"container.apparmor.security.beta.kubernetes.io/",
		"container.seccomp.security.alpha.kubernetes.io/",
	}
	for _, prefix := range prefixes {
		if profile, ok := p.pod.Annotations[prefix+old]; ok && !strings.ContainsAny(old, "~/") {
			p.ops = append(p.ops, Operation{Op: "remove", Path: annotation(prefix + old)})
			set(p, annotation(prefix+FunctionContainer), profile)
		}
	}

	redirect := func(ref *corev1.ResourceFieldSelector, at string) {
		if ref != nil && ref.ContainerName == old && old != "" {
			set(p, at+"/resourceFieldRef/containerName", FunctionContainer)
		}
	}
	inEnv := func(containers []corev1.Container, at string) {
		for i := range containers {
			for j, env := range containers[i].Env {
				if env.ValueFrom != nil {
					redirect(env.ValueFrom.ResourceFieldRef, fmt.Sprintf("%s/%d/env/%d/valueFrom", at, i, j))
				}
			}
		}
	}
	inFiles := func(files []corev1.DownwardAPIVolumeFile, at string) {
		for i, file := range files {
			redirect(file.ResourceFieldRef, fmt.Sprintf("%s/downwardAPI/items/%d", at, i))
		}
	}
	inEnv(p.pod.Spec.Containers, "/spec/containers")
	inEnv(p.pod.Spec.InitContainers, "/spec/initContainers")
	for i, volume := range p.pod.Spec.Volumes {
		if volume.DownwardAPI != nil {
			inFiles(volume.DownwardAPI.Items, fmt.Sprintf("/spec/volumes/%d", i))
		}
		if volume.Projected == nil {
			continue
		}
		for j, source := range volume.Projected.Sources {
			if source.DownwardAPI != nil {
				inFiles(source.DownwardAPI.Items, fmt.Sprintf("/spec/volumes/%d/projected/sources/%d", i, j))
			}
		}
	}
}
