package admission

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// checkMounts finds the files that the function has beyond its image, its call's uploads and /tmp.
func (in *inspection) checkMounts() {
	mounts := podspec.AddedMounts(in.pod)
	// AddedMounts leaves out fnrunner's own volumes by their names, so check that those are used as fnrunner uses them.
	// Mounted anywhere else, or after the wrapper, their files could hide the wrapper through a symbolic link in the image.
	tools := slices.IndexFunc(in.fn.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.MountPath == toolsDir })
	for i, mount := range in.fn.VolumeMounts {
		switch mount.Name {
		case templating.ToolsVolume:
			isForUploads := strings.HasPrefix(mount.SubPath+"/", evaluator.MountsSubPath+"/")
			in.add(!isForUploads && (i != tools || !mount.ReadOnly), "the function can replace its wrapper", mountField(mount))
		case podspec.DependenciesVolume:
			isInPlace := mount.MountPath == "/dependencies" && (tools < 0 || i < tools)
			if !isInPlace || !mount.ReadOnly || podspec.Volume(in.pod, mount.Name).EmptyDir == nil {
				mounts = append(mounts, mount)
			}
		}
	}
	kept := podspec.AuthorsMounts(in.pod)
	for _, mount := range mounts {
		what := in.describeMount(mount, theFunction)
		if slices.Contains(kept, mount.MountPath) {
			what += ", which is not reset"
		}
		in.add(!in.isTokenMount(mount), what, mountField(mount), mount, podspec.Volume(in.pod, mount.Name))
	}
	for _, dir := range podspec.WorkspaceDirs(in.pod) {
		if dir != podspec.ScratchDir {
			what := "the function can write to " + dir + ", which is reset"
			in.found = append(in.found, finding{what: what, field: evaluator.WritableAnnotation, isTolerated: true})
		}
	}
}

func mountField(mount corev1.VolumeMount) string { return "volumeMounts[" + mount.MountPath + "]" }

func (in *inspection) describeMount(mount corev1.VolumeMount, subject string) string {
	if secret := podspec.Volume(in.pod, mount.Name).Secret; secret != nil {
		return fmt.Sprintf("%s has the Secret %s at %s", subject, secret.SecretName, mount.MountPath)
	}
	return fmt.Sprintf("%s has the volume %s at %s", subject, mount.Name, mount.MountPath)
}

// isTokenMount reports whether a mount holds the ServiceAccount's token, which checkPrivileges reports, and no Secret.
func (in *inspection) isTokenMount(mount corev1.VolumeMount) bool {
	projected := podspec.Volume(in.pod, mount.Name).Projected
	if projected == nil || !podspec.HasServiceAccountToken(in.pod) {
		return false
	}
	isTokensPart := func(source corev1.VolumeProjection) bool {
		isCA := source.ConfigMap != nil && strings.HasSuffix(source.ConfigMap.Name, "-ca.crt")
		return isCA || source.DownwardAPI != nil || (source.ServiceAccountToken != nil && source.ServiceAccountToken.Audience == "")
	}
	return isTokenVolume(mount.Name) && mount.MountPath == "/var/run/secrets/kubernetes.io/serviceaccount" &&
		!slices.ContainsFunc(projected.Sources, func(source corev1.VolumeProjection) bool { return !isTokensPart(source) })
}

// checkVariables finds the variables that a container gets from the cluster. A literal value, like an argument,
// gives it nothing that the pod's author did not have, and neither does a field of the pod itself.
func (in *inspection) checkVariables(container *corev1.Container, subject string) {
	for _, env := range container.Env {
		from := env.ValueFrom
		if from == nil || from.FieldRef != nil || from.ResourceFieldRef != nil {
			continue
		}
		source := "a value from outside the pod's spec"
		if from.SecretKeyRef != nil {
			source = "the Secret " + from.SecretKeyRef.Name
		}
		in.add(true, fmt.Sprintf("%s has %s in $%s", subject, source, env.Name), "env["+env.Name+"]", env)
	}
	for _, from := range container.EnvFrom {
		source := "values from outside the pod's spec"
		if from.SecretRef != nil {
			source = "the Secret " + from.SecretRef.Name
		}
		in.add(true, subject+" has "+source+" in its environment", ".envFrom", from)
	}
}
