package admission

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// userLookupTimeout bounds all the lookups that only ask for an image's USER.
const userLookupTimeout = 3 * time.Second

// addRestrictedSettings gives each container of an authored pod what Pod Security's restricted level requires.
func (d *draft) addRestrictedSettings(ctx context.Context) error {
	if !d.in.IsRestricted || !d.getsDefaults() || !d.isFirstPass() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, userLookupTimeout)
	defer cancel()
	defaults := new(corev1.Pod)
	defaults.Spec.InitContainers = d.restrictedDefaults(ctx, d.Pod.Spec.InitContainers)
	defaults.Spec.Containers = d.restrictedDefaults(ctx, d.Pod.Spec.Containers)
	return d.applyFrom(webhookSource+" (Pod Security restricted)", underlay(d.Pod, defaults)...)
}

func (d *draft) restrictedDefaults(ctx context.Context, containers []corev1.Container) []corev1.Container {
	var defaults []corev1.Container
	for _, container := range containers {
		if container.Name == templating.CopyContainer { // The contract gives it these settings.
			continue
		}
		settings := &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			RunAsNonRoot:             new(true),
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
		if merge.Security(d.Pod, &container).RunAsUser == nil && !d.hasNonRootUser(ctx, container.Image) {
			settings.RunAsUser = new(int64(podspec.Nobody))
			settings.RunAsGroup = new(int64(podspec.Nobody))
		}
		defaults = append(defaults, corev1.Container{Name: container.Name, SecurityContext: settings})
	}
	return defaults
}

// hasNonRootUser reports whether an image's USER satisfies runAsNonRoot. It is false for an image that may not or
// cannot be read. That container then runs as nobody, which is safe whatever its USER.
func (d *draft) hasNonRootUser(ctx context.Context, name string) bool {
	if d.in.checkAllowed(name) != nil {
		return false
	}
	pod := d.Pod.DeepCopy()
	templating.Function(pod).Image = name
	config, err := d.in.LookUp(ctx, pod)
	return err == nil && config.NonRoot
}
