package runner

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// templateOverrides are a FunctionConfig's changes to the pod template.
//
// Porch replaces each of these fields whole. Here that would drop the default isolation and limits, so
// they are merged like any overlay. Only env and envFrom replace the template's, as they do in Porch:
// an operator may rely on that to keep the template's variables from one function.
type templateOverrides struct {
	ServiceAccountName string                     `json:"serviceAccountName"`
	SecurityContext    *corev1.PodSecurityContext `json:"securityContext"`
	InitContainer      *containerOverrides        `json:"initContainer"`
	Container          containerOverrides         `json:"container"`
}

type containerOverrides struct {
	Resources corev1.ResourceRequirements `json:"resources"`
	Env       []corev1.EnvVar             `json:"env"`
	EnvFrom   []corev1.EnvFromSource      `json:"envFrom"`
}

// overlays returns the overrides that are merged, as template layers.
func (o templateOverrides) overlays(source string) ([]templating.Layer, error) {
	spec := corev1.PodSpec{
		ServiceAccountName: o.ServiceAccountName,
		SecurityContext:    o.SecurityContext,
		Containers:         []corev1.Container{{Name: templating.FunctionContainer, Resources: o.Container.Resources}},
	}
	if o.InitContainer != nil {
		spec.InitContainers = []corev1.Container{{Name: templating.CopyContainer, Resources: o.InitContainer.Resources}}
	}
	text, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	layers, _, err := templating.ParseOverlays(source, text) // Text made from typed fields gives no warnings.
	return layers, err
}

// override adds a FunctionConfig's templateOverrides to the settings of its pods.
func (f functionConfig) override(settings *podspec.Settings) {
	overrides := f.pods.TemplateOverrides
	settings.Overlays = f.overlays
	settings.OverlaySource = "FunctionConfig"
	// The pod cache file's resources are applied after the overlays, and must not undo them.
	for name := range overrides.Container.Resources.Requests {
		delete(settings.Requests, name)
	}
	for name := range overrides.Container.Resources.Limits {
		delete(settings.Limits, name)
	}
	settings.Edit = func(pod *corev1.Pod) {
		overrides.Container.replaceEnv(templating.Function(pod))
		for i, c := range pod.Spec.InitContainers {
			if c.Name == templating.CopyContainer && overrides.InitContainer != nil {
				overrides.InitContainer.replaceEnv(&pod.Spec.InitContainers[i])
			}
		}
	}
}

// replaceEnv replaces a container's env and envFrom. It keeps the variables that configure the wrapper.
func (o containerOverrides) replaceEnv(c *corev1.Container) {
	if o.Env != nil {
		isReplaced := func(variable corev1.EnvVar) bool { return !strings.HasPrefix(variable.Name, evaluator.EnvPrefix) }
		c.Env = append(slices.DeleteFunc(c.Env, isReplaced), o.Env...)
	}
	if o.EnvFrom != nil {
		c.EnvFrom = o.EnvFrom
	}
}
