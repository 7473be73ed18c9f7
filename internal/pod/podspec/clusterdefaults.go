package podspec

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// AddClusterTemplate rewrites the function's image, and lays the template below the pod.
func (c *Completion) AddClusterTemplate(cluster *Template) error {
	written, err := image.Parse(Image(c.Pod))
	if err != nil || cluster.Source == "" {
		return nil //nolint:nilerr // a bad name is refused where it is looked up or pulled
	}
	running, err := cluster.rewrites.Apply(written)
	if err != nil {
		return err
	}
	ops, err := defaultsFor(c.Pod, layersFor(written, running, cluster.layers))
	if err == nil {
		err = c.apply(ClusterSource, ops)
	}
	if err != nil {
		return fmt.Errorf("the defaults of %s do not fit this pod: %w", ClusterSource, err)
	}
	if running != written {
		rewrite := add(imagePointer(c.Pod), running.String())
		if err := c.apply(rewriteSource, []templating.Operation{rewrite}); err != nil {
			return err
		}
	}
	return c.recordCluster(cluster, written, running)
}

func defaultsFor(pod *corev1.Pod, layers []templating.Layer) ([]templating.Operation, error) {
	own := templating.Function(pod)
	base := new(corev1.Pod)
	base.Spec.Containers = []corev1.Container{{Name: templating.FunctionContainer, Image: own.Image}}
	defaults, _, err := templating.Merge(base, layers)
	if err != nil {
		return nil, err
	}
	delete(defaults.Labels, templating.PorchLabel)
	makeSidecarsNative(defaults)
	defaults.Spec.InitContainers = slices.DeleteFunc(defaults.Spec.InitContainers, func(c corev1.Container) bool {
		return slices.ContainsFunc(pod.Spec.Containers, func(own corev1.Container) bool { return own.Name == c.Name })
	})
	fn := &defaults.Spec.Containers[0]
	fn.Name = own.Name
	fn.Command = nil
	fn.Args = nil
	keepImageUser(fn, pod)

	ops := underlay(pod, defaults)
	// The API server has filled these in for a pod with no class, and does so again after a webhook's patch.
	if defaults.Spec.PriorityClassName != "" && pod.Spec.PriorityClassName == "" {
		if pod.Spec.Priority != nil {
			ops = append(ops, templating.Operation{Op: "remove", Path: "/spec/priority"})
		}
		if pod.Spec.PreemptionPolicy != nil {
			ops = append(ops, templating.Operation{Op: "remove", Path: "/spec/preemptionPolicy"})
		}
	}
	return ops, nil
}

// keepImageUser drops the function's default uid and gid if the pod's author allows root and sets no uid.
// The function then runs as its image's USER.
func keepImageUser(defaults *corev1.Container, authored *corev1.Pod) {
	own := merge.Security(authored, templating.Function(authored))
	if own.RunAsUser == nil && !ptr.Deref(own.RunAsNonRoot, true) {
		security(defaults).RunAsUser = nil
		security(defaults).RunAsGroup = nil
	}
}
