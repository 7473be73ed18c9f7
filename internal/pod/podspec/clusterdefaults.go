package podspec

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"k8s.io/utils/ptr"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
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
	yieldResources(&fn.Resources, own.Resources)
	yieldSecurity(defaults, pod)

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

// yieldResources drops the default requests and limits that contradict the author's.
func yieldResources(defaults *corev1.ResourceRequirements, own corev1.ResourceRequirements) {
	for name, request := range own.Requests {
		if limit, ok := defaults.Limits[name]; ok && request.Cmp(limit) > 0 {
			delete(defaults.Limits, name)
		}
	}
	for name, limit := range own.Limits {
		if request, ok := defaults.Requests[name]; ok && request.Cmp(limit) > 0 {
			delete(defaults.Requests, name)
		}
	}
}

// yieldSecurity drops the defaults that would override the author's settings for the pod, or keep root from starting.
func yieldSecurity(defaults, pod *corev1.Pod) {
	own := cmp.Or(pod.Spec.SecurityContext, new(corev1.PodSecurityContext))
	ownFunction := cmp.Or(templating.Function(pod).SecurityContext, new(corev1.SecurityContext))
	fn := security(&defaults.Spec.Containers[0])
	if own.RunAsUser != nil {
		fn.RunAsUser = nil
	}
	if own.RunAsGroup != nil {
		fn.RunAsGroup = nil
	}
	if own.RunAsNonRoot != nil {
		fn.RunAsNonRoot = nil
	}
	if own.SeccompProfile != nil {
		fn.SeccompProfile = nil
	}
	// Kubernetes refuses such a container unless it may escalate.
	added := cmp.Or(ownFunction.Capabilities, new(corev1.Capabilities)).Add
	if ptr.Deref(ownFunction.Privileged, false) || slices.Contains(added, "CAP_SYS_ADMIN") {
		fn.AllowPrivilegeEscalation = nil
	}
	// Who allows root and names no uid means the image's.
	if !ptr.Deref(cmp.Or(ownFunction.RunAsNonRoot, own.RunAsNonRoot), true) {
		fn.RunAsUser = nil
		fn.RunAsGroup = nil
	}
	if uid := cmp.Or(ownFunction.RunAsUser, own.RunAsUser); uid == nil || *uid != 0 {
		return
	}
	fn.RunAsNonRoot = nil
	if defaults.Spec.SecurityContext != nil {
		defaults.Spec.SecurityContext.RunAsNonRoot = nil
	}
}
