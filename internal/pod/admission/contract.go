package admission

import (
	"fmt"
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
func (d *draft) addContract() error {
	if len(templating.Check(d.pod)) == 0 {
		return nil
	}
	before := d.pod.DeepCopy()
	// Add the registry that was asked to a short image name. CRI-O might otherwise pull from another one.
	if ref, err := image.Parse(podspec.Image(d.pod)); err == nil && d.config.Digest != "" {
		templating.Function(d.pod).Image = ref.Qualified()
	}
	functionImage := templating.Image{Digest: d.config.Digest, Entrypoint: d.config.Entrypoint, Cmd: d.config.Cmd}
	warnings, err := templating.Fill(d.pod, d.in.Wrapper.Image, functionImage)
	if err != nil {
		return err
	}
	d.warnings = append(d.warnings, warnings...)
	if bringsOwnWrapper := podspec.InitContainer(before, templating.CopyContainer).Image != ""; !bringsOwnWrapper {
		podspec.SeedWorkspace(d.pod, d.config)
	}
	// From these annotations, a caller can later tell how the pod was filled in.
	if d.pod.Labels[podspec.HashLabel] != "" {
		d.annotate(revisionAnnotation, strconv.Itoa(revision))
	}
	if templating.NeedsImage(before) {
		d.annotate(podspec.ImageCommandAnnotation, podspec.CommandHash(before, d.pod))
	}
	return addArchitectureAffinity(d.pod, d.config.Architectures, d.in.Wrapper.Architectures)
}

// anyArchitectureAnnotation, set to "true", leaves a pod free to run on any node, as where nodes emulate.
const anyArchitectureAnnotation = "fnrunner.dev/any-architecture"

// addArchitectureAffinity keeps a pod on nodes that can run both the function's image and the wrapper.
// Either list of architectures is empty if it is not known.
func addArchitectureAffinity(pod *corev1.Pod, function, wrapper []string) error {
	isPlaced := pod.Spec.NodeName != "" || pod.Spec.NodeSelector[corev1.LabelArchStable] != ""
	if isPlaced || pod.Annotations[anyArchitectureAnnotation] == "true" {
		return nil
	}
	// Somebody else's pod keeps its own node affinity, and is never refused over its architectures.
	isManaged := podspec.IsManaged(pod)
	hasNodeAffinity := pod.Spec.Affinity != nil && pod.Spec.Affinity.NodeAffinity != nil
	if !isManaged && (!isAuthored(pod) || hasNodeAffinity) {
		return nil
	}
	both := wrapper
	if len(function) > 0 {
		wrapperLacks := func(architecture string) bool { return len(wrapper) > 0 && !slices.Contains(wrapper, architecture) }
		both = slices.DeleteFunc(slices.Clone(function), wrapperLacks)
	}
	if len(both) == 0 && len(function) > 0 && isManaged {
		return fmt.Errorf("the function's image is for %s, and fnrunner's wrapper for %s; use a wrapper "+
			"image that has the function's architecture or, if the nodes emulate, annotate the pod with %s=true",
			strings.Join(function, " and "), strings.Join(wrapper, " and "), anyArchitectureAnnotation)
	}
	// With both common architectures no rule is added: other nodes are rare, and GKE acts on a rule that names arm64.
	hasCommonOnes := slices.Contains(both, "amd64") && slices.Contains(both, "arm64")
	if len(both) > 0 && !hasCommonOnes {
		podspec.RequireArchitectures(pod, both)
	}
	return nil
}
