package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var functionConfigResource = schema.GroupVersionResource{
	Group:    "config.porch.kpt.dev",
	Version:  "v1alpha1",
	Resource: "functionconfigs",
}

// porchFinalizer is put on every FunctionConfig by Porch's runner. Unless we remove it, a deletion hangs for ever.
const porchFinalizer = "config.porch.kpt.dev/functionconfig-function-runner"

// functionConfigSpec is the part of a FunctionConfig's spec that concerns a runner.
type functionConfigSpec struct {
	Image          string         `json:"image"`
	Prefixes       []string       `json:"prefixes"`
	PodExecutor    *podExecutor   `json:"podExecutor"`
	BinaryExecutor binaryExecutor `json:"binaryExecutor"`
}

type podExecutor struct {
	Tags                    []string          `json:"tags"`
	TimeToLive              string            `json:"timeToLive"`
	MaxParallelExecutions   int               `json:"maxParallelExecutions"`
	PreferredMaxQueueLength int               `json:"preferredMaxQueueLength"`
	TemplateOverrides       templateOverrides `json:"templateOverrides"`
}

// appliesTo reports whether the executor is for a tag. Porch releases that know no ranges use
// the tags only for the warm-up, so a list with no range applies to every tag, as "*" does.
func (e *podExecutor) appliesTo(tag string) bool {
	if !slices.ContainsFunc(e.Tags, image.IsRange) || slices.Contains(e.Tags, "*") {
		return true
	}
	return slices.ContainsFunc(e.Tags, func(pattern string) bool { return image.TagMatches(pattern, tag) })
}

type binaryExecutor struct {
	Tags []string `json:"tags"`
	Path string   `json:"path"`
}

// A functionConfig is one of Porch's FunctionConfig objects, ready for use.
type functionConfig struct {
	// repositories has the image's full name under each prefix, and is never empty.
	// An image with the same last segment in another repository does not match.
	repositories []string
	binary       binaryExecutor
	// pods is nil if there is no podExecutor, and overlays holds its templateOverrides.
	pods     *podExecutor
	overlays []templating.Layer
}

func parseFunctionConfig(object *unstructured.Unstructured, defaultPrefix string) (functionConfig, error) {
	var typed struct {
		Spec functionConfigSpec `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed); err != nil {
		return functionConfig{}, err
	}
	spec := typed.Spec
	f := functionConfig{binary: spec.BinaryExecutor, pods: spec.PodExecutor}
	if len(spec.Prefixes) == 0 {
		spec.Prefixes = []string{defaultPrefix}
	}
	for _, prefix := range spec.Prefixes {
		f.repositories = append(f.repositories, strings.TrimSuffix(cmp.Or(prefix, defaultPrefix), "/")+"/"+spec.Image)
	}
	if f.pods == nil {
		return f, nil
	}
	var err error
	f.overlays, err = f.pods.TemplateOverrides.overlays("FunctionConfig " + object.GetName())
	return f, err
}

// acknowledge removes Porch's finalizer, and records in the status that the runner has seen the object.
func acknowledge(ctx context.Context, client dynamic.ResourceInterface, object *unstructured.Unstructured) error {
	if i := slices.Index(object.GetFinalizers(), porchFinalizer); i >= 0 {
		path := fmt.Sprintf("/metadata/finalizers/%d", i)
		patch, err := json.Marshal([]templating.Operation{
			{Op: "test", Path: path, Value: []byte(`"` + porchFinalizer + `"`)},
			{Op: "remove", Path: path},
		})
		if err != nil {
			return err
		}
		if _, err := client.Patch(ctx, object.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	const field = "functionRunnerObservedGeneration"
	observed, _, _ := unstructured.NestedInt64(object.Object, "status", field) // A missing field counts as 0.
	if observed == object.GetGeneration() || object.GetDeletionTimestamp() != nil {
		return nil
	}
	patch := fmt.Appendf(nil, `{"status":{%q:%d}}`, field, object.GetGeneration())
	_, err := client.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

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
