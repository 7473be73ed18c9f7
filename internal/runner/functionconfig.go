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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

var porchGroup = schema.GroupVersion{Group: "config.porch.kpt.dev", Version: "v1alpha1"}

// porchFinalizer is put on every FunctionConfig by Porch's runner, and nobody else would take it off.
const porchFinalizer = "config.porch.kpt.dev/functionconfig-function-runner"

// A functionConfig is the part of Porch's FunctionConfig that concerns a runner.
type functionConfig struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              functionConfigSpec `json:"spec"`
	Status            struct {
		Observed int64 `json:"functionRunnerObservedGeneration"`
	} `json:"status"`
}

type functionConfigSpec struct {
	Image       string   `json:"image"`
	Prefixes    []string `json:"prefixes"`
	PodExecutor *struct {
		Tags                    []string          `json:"tags"`
		TimeToLive              string            `json:"timeToLive"`
		MaxParallelExecutions   int               `json:"maxParallelExecutions"`
		PreferredMaxQueueLength int               `json:"preferredMaxQueueLength"`
		TemplateOverrides       templateOverrides `json:"templateOverrides"`
	} `json:"podExecutor"`
	BinaryExecutor *struct {
		Tags []string `json:"tags"`
		Path string   `json:"path"`
	} `json:"binaryExecutor"`
}

type templateOverrides struct {
	ServiceAccountName string                     `json:"serviceAccountName"`
	SecurityContext    *corev1.PodSecurityContext `json:"securityContext"`
	InitContainer      *containerOverrides        `json:"initContainer"`
	Container          *containerOverrides        `json:"container"`
}

type containerOverrides struct {
	Resources *corev1.ResourceRequirements `json:"resources"`
	Env       []corev1.EnvVar              `json:"env"`
	EnvFrom   []corev1.EnvFromSource       `json:"envFrom"`
}

// repositories are matched whole, so an image of the same name elsewhere gets nothing of this one's.
func (f functionConfigSpec) repositories(defaultPrefix string) (names []string) {
	for _, prefix := range f.Prefixes {
		names = append(names, strings.TrimSuffix(cmp.Or(prefix, defaultPrefix), "/")+"/"+f.Image)
	}
	if len(names) == 0 {
		return []string{strings.TrimSuffix(defaultPrefix, "/") + "/" + f.Image}
	}
	return names
}

func tagged(repository, tag string) string {
	if strings.HasPrefix(tag, "sha256:") {
		return repository + "@" + tag
	}
	return strings.TrimSuffix(repository+":"+tag, ":")
}

func (c *config) binaries(defaultPrefix string) map[string]string {
	paths := map[string]string{}
	for _, f := range c.functions {
		for _, repository := range f.repositories(defaultPrefix) {
			for i := 0; f.BinaryExecutor != nil && i < len(f.BinaryExecutor.Tags); i++ {
				paths[tagged(repository, f.BinaryExecutor.Tags[i])] = f.BinaryExecutor.Path
			}
		}
	}
	return paths
}

// apply replaces, as Porch does, but finds the containers by name.
func (o templateOverrides) apply(pod *corev1.Pod) {
	if o.ServiceAccountName != "" {
		pod.Spec.ServiceAccountName = o.ServiceAccountName
		pod.Spec.DeprecatedServiceAccount = ""
	}
	if o.SecurityContext != nil {
		pod.Spec.SecurityContext = o.SecurityContext.DeepCopy()
	}
	o.Container.apply(templating.Function(pod))
	if o.InitContainer != nil {
		i := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == templating.CopyContainer })
		if i < 0 {
			i = 0
			pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 0, corev1.Container{Name: templating.CopyContainer})
		}
		o.InitContainer.apply(&pod.Spec.InitContainers[i])
	}
}

func (o *containerOverrides) apply(c *corev1.Container) {
	if o == nil {
		return
	}
	if o.Resources != nil {
		c.Resources = *o.Resources.DeepCopy()
	}
	if o.Env != nil { // the wrapper's own settings stay
		c.Env = append(
			slices.DeleteFunc(c.Env, func(e corev1.EnvVar) bool { return !strings.HasPrefix(e.Name, evaluator.EnvPrefix) }),
			o.Env...)
	}
	if o.EnvFrom != nil {
		c.EnvFrom = o.EnvFrom
	}
}

func (p *pods) readFunctionConfigs(ctx context.Context, hadSome bool) (specs []functionConfigSpec, err error) {
	client := p.dynamic.Resource(porchGroup.WithResource("functionconfigs")).Namespace(p.opts.namespace)
	list, err := client.List(ctx, metav1.ListOptions{})
	if isAbsent(err, hadSome) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		var f functionConfig
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &f); err != nil {
			return nil, fmt.Errorf("%s: %w", item.GetName(), err)
		}
		if err := acknowledge(ctx, client, &f); err != nil {
			p.log.Warn("cannot update a FunctionConfig", "name", f.Name, "error", err.Error())
		}
		if f.DeletionTimestamp == nil {
			specs = append(specs, f.Spec)
		}
	}
	return specs, nil
}

// acknowledge releases Porch's finalizer, and records that the runner has seen the object.
func acknowledge(ctx context.Context, client dynamic.ResourceInterface, f *functionConfig) error {
	if i := slices.Index(f.Finalizers, porchFinalizer); i >= 0 {
		at := fmt.Sprintf("/metadata/finalizers/%d", i)
		patch, _ := json.Marshal(
			[]templating.Operation{{Op: "test", Path: at, Value: []byte(`"` + porchFinalizer + `"`)}, {Op: "remove", Path: at}},
		)
		if _, err := client.Patch(ctx, f.Name, types.JSONPatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	if f.Status.Observed == f.Generation || f.DeletionTimestamp != nil {
		return nil
	}
	patch := fmt.Appendf(nil, `{"status":{"functionRunnerObservedGeneration":%d}}`, f.Generation)
	_, err := client.Patch(ctx, f.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
