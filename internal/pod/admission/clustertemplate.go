package admission

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// addClusterTemplate lays the cluster's template under the pod, and applies its rewrite rules to the function's image.
// It skips a pod whose creator has done both, and a trial, since no rule may redirect the wrapper's own image.
func (d *draft) addClusterTemplate(ctx context.Context) error {
	hasTemplate := d.pod.Annotations[podspec.ClusterVersionAnnotation] != ""
	if d.in.ClusterTemplate == nil || !hasEvaluatorLabel(d.pod) || hasTemplate || d.in.isWrapper(podspec.Image(d.pod)) {
		return nil
	}
	cluster, warnings, err := d.in.ClusterTemplate(ctx)
	if err != nil {
		return err
	}
	d.warnings = append(d.warnings, warnings...)
	written, err := image.Parse(podspec.Image(d.pod))
	if err != nil || cluster.Source == "" {
		return nil //nolint:nilerr // An invalid name is refused where it is looked up or pulled.
	}
	running, err := cluster.Rewrites().Apply(written)
	if err != nil {
		return err
	}
	if err := layUnder(d.pod, cluster, written, running); err != nil {
		return fmt.Errorf("the defaults of %s do not fit this pod: %w", cluster.Source, err)
	}
	d.creditTo(cluster.Source)
	d.annotate(podspec.ClusterVersionAnnotation, cluster.ClusterVersion(written))
	if running != written {
		templating.Function(d.pod).Image = running.String()
		d.creditTo(podspec.RewriteSource)
		d.annotate(podspec.ImageAnnotation, cmp.Or(d.pod.Annotations[podspec.ImageAnnotation], written.String()))
	}
	return nil
}

// layUnder fits a template's pod to the author's, and adds it. It fails if the result would break the contract.
func layUnder(pod *corev1.Pod, template *podspec.Template, written, running image.Ref) error {
	defaults, err := template.Defaults(written, running)
	if err != nil {
		return err
	}
	// If the pod has a container with a sidecar's name, the author's container stands in for that sidecar.
	defaults.Spec.InitContainers = slices.DeleteFunc(defaults.Spec.InitContainers, func(c corev1.Container) bool {
		return slices.ContainsFunc(pod.Spec.Containers, func(own corev1.Container) bool { return own.Name == c.Name })
	})
	fn := templating.Function(defaults)
	fn.Name = templating.Function(pod).Name
	fn.Command = nil
	fn.Args = nil
	keepImageUser(fn, pod)

	// The API server set these two for a pod with no priority class. It sets them again after a webhook's patch.
	if defaults.Spec.PriorityClassName != "" && pod.Spec.PriorityClassName == "" {
		pod.Spec.Priority = nil
		pod.Spec.PreemptionPolicy = nil
	}
	merge.Under(pod, defaults)
	if violations := templating.Check(pod).Violations(); len(violations) > 0 {
		return violations
	}
	return nil
}
