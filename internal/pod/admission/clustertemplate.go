package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// addClusterTemplate lays the cluster's template under the pod, and applies its rewrite rules to the function's image.
// It skips a pod whose creator has done both, and a trial, since no rule may redirect the wrapper's own image.
func (d *draft) addClusterTemplate(ctx context.Context) error {
	hasTemplate := d.Pod.Annotations[podspec.ClusterVersionAnnotation] != ""
	if d.in.ClusterTemplate == nil || !hasEvaluatorLabel(d.Pod) || hasTemplate || d.in.isWrapper(podspec.Image(d.Pod)) {
		return nil
	}
	cluster, warnings, err := d.in.ClusterTemplate(ctx)
	if err != nil {
		return err
	}
	d.Warnings = append(d.Warnings, warnings...)
	written, err := image.Parse(podspec.Image(d.Pod))
	if err != nil || cluster.Source == "" {
		return nil //nolint:nilerr // An invalid name is refused where it is looked up or pulled.
	}
	running, err := cluster.Rewrites().Apply(written)
	if err != nil {
		return err
	}
	defaults, err := cluster.Defaults(written, running)
	if err == nil {
		err = d.applyFrom(cluster.Source, templateOperations(d.Pod, defaults)...)
	}
	if err != nil {
		return fmt.Errorf("the defaults of %s do not fit this pod: %w", cluster.Source, err)
	}

	records := map[string]string{podspec.ClusterVersionAnnotation: cluster.ClusterVersion(written)}
	if running != written {
		if err := d.applyFrom(podspec.RewriteSource, setImage(d.Pod, running.String())); err != nil {
			return err
		}
		if d.Pod.Annotations[podspec.ImageAnnotation] == "" {
			records[podspec.ImageAnnotation] = written.String()
		}
	}
	return d.apply(annotate(d.Pod, records)...)
}

// templateOperations fits a template's pod to the author's, and returns the operations that add it.
func templateOperations(pod, defaults *corev1.Pod) []templating.Operation {
	// If the pod has a container with a sidecar's name, the author's container stands in for that sidecar.
	defaults.Spec.InitContainers = slices.DeleteFunc(defaults.Spec.InitContainers, func(c corev1.Container) bool {
		return slices.ContainsFunc(pod.Spec.Containers, func(own corev1.Container) bool { return own.Name == c.Name })
	})
	fn := templating.Function(defaults)
	fn.Name = templating.Function(pod).Name
	fn.Command = nil
	fn.Args = nil
	keepImageUser(fn, pod)

	ops := underlay(pod, defaults)
	if defaults.Spec.PriorityClassName == "" || pod.Spec.PriorityClassName != "" {
		return ops
	}
	// The API server set these two for a pod with no priority class. It sets them again after a webhook's patch.
	if pod.Spec.Priority != nil {
		ops = append(ops, remove("/spec/priority"))
	}
	if pod.Spec.PreemptionPolicy != nil {
		ops = append(ops, remove("/spec/preemptionPolicy"))
	}
	return ops
}
