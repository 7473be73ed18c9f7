package admission

import (
	"context"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// revisionAnnotation is on a pool's pod, and holds the revision of the program that filled it in.
	revisionAnnotation = "fnrunner.dev/revision"
	// revision is raised when callers must stop using the pods that earlier releases fill in.
	revision = 2
)

// IsCurrentRevision reports whether a pool's pod was filled in by a program that is at least as new as this one needs.
func IsCurrentRevision(pod *corev1.Pod) bool {
	recorded, err := strconv.Atoi(pod.Annotations[revisionAnnotation])
	return err == nil && recorded >= revision
}

// addContract fills in the contract's four points, and then what depends on the function's image or on the wrapper.
// It changes nothing in a pod that meets the contract already.
func (d *draft) addContract(context.Context) error {
	before := d.Pod
	functionImage := templating.Image{Digest: d.config.Digest, Entrypoint: d.config.Entrypoint, Cmd: d.config.Cmd}
	ops, warnings, err := templating.Patch(before, d.in.Wrapper.Image, functionImage)
	if err != nil || len(ops) == 0 {
		return err
	}
	d.Warnings = append(d.Warnings, warnings...)
	affinity, err := architectureAffinity(before, d.config.Architectures, d.in.Wrapper.Architectures)
	if err != nil {
		return err
	}
	if err := d.apply(slices.Concat(ops, qualifyImage(before, d.config.Digest), affinity)...); err != nil {
		return err
	}
	return d.apply(slices.Concat(podspec.WorkspaceOperations(before, d.Pod, d.config), annotate(d.Pod, records(before, d.Pod)))...)
}

// qualifyImage adds the registry that was asked to a short image name. CRI-O might otherwise pull from another one.
func qualifyImage(pod *corev1.Pod, digest string) []templating.Operation {
	ref, err := image.Parse(podspec.Image(pod))
	if err != nil || digest == "" || ref.Qualified() == ref.String() {
		return nil
	}
	name, _, _ := strings.Cut(ref.Qualified(), "@")
	return []templating.Operation{setImage(pod, name+"@"+digest)}
}

// records returns the annotations from which a caller can later tell how a pod was filled in.
func records(before, filled *corev1.Pod) map[string]string {
	annotations := map[string]string{}
	if before.Labels[podspec.HashLabel] != "" {
		annotations[revisionAnnotation] = strconv.Itoa(revision)
	}
	if templating.NeedsImage(before) {
		annotations[podspec.ImageCommandAnnotation] = podspec.CommandHash(before, filled)
	}
	return annotations
}
