package podspec

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

// DefaultTemplate is the ConfigMap that shapes a namespace's pods unless another is named.
const DefaultTemplate = "kpt-function-eval-pod-template"

// The kinds in a Template's Source.
const (
	configMapKind   = "configmap"
	podTemplateKind = "podtemplate"
)

// LoadConfigMap reads a template from a ConfigMap in the cluster.
func LoadConfigMap(ctx context.Context, client *kube.Client, namespace, name string) (Template, error) {
	found, err := kube.RetryThroughOutage(ctx, client, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return Template{}, err
	}
	return fromConfigMap(found)
}

// LoadPodTemplate reads a template from a PodTemplate in the cluster.
func LoadPodTemplate(ctx context.Context, client *kube.Client, namespace, name string) (Template, error) {
	found, err := kube.RetryThroughOutage(ctx, client, func(ctx context.Context) (*corev1.PodTemplate, error) {
		return client.PodTemplates(namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return Template{}, err
	}
	return fromPodTemplate(found)
}

// IsPodTemplate reports whether the template was read from a PodTemplate in the cluster.
func (t Template) IsPodTemplate() bool { return strings.HasPrefix(t.Source, podTemplateKind+"/") }

func isOutOfReach(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

// Load reads the ConfigMap, or else the PodTemplate, named [NAMESPACE/]NAME. With
// no name it reads the DefaultTemplate if it can, and otherwise gives the built-in one.
func Load(ctx context.Context, client *kube.Client, namespace, name string) (Template, error) {
	if name == "" {
		template, err := LoadConfigMap(ctx, client, namespace, DefaultTemplate)
		if isOutOfReach(err) {
			return Template{Source: BuiltIn}, nil
		}
		return template, err
	}
	if before, after, qualified := strings.Cut(name, "/"); qualified {
		namespace = before
		name = after
	}
	template, err := LoadConfigMap(ctx, client, namespace, name)
	if !isOutOfReach(err) {
		return template, err
	}
	if other, otherErr := LoadPodTemplate(ctx, client, namespace, name); !isOutOfReach(otherErr) {
		return other, otherErr
	}
	if apierrors.IsForbidden(err) {
		return Template{}, err
	}
	return Template{}, fmt.Errorf("there is no ConfigMap %s in the namespace %s, nor a PodTemplate that you may read",
		name, namespace)
}

// The objects by which Porch shapes its runner's pods, in their namespace.
const (
	basePodTemplate     = "base-pod-template"
	baseServiceTemplate = "base-service-template"
	// runnerSource is that of a runner's template while there is no basePodTemplate.
	runnerSource = "runner"
)

// LoadRunnerTemplate reads Porch's two templates. Each may be absent.
func LoadRunnerTemplate(ctx context.Context, client *kube.Client, namespace string, hadPodTemplate bool) (Template, error) {
	template, err := LoadPodTemplate(ctx, client, namespace, basePodTemplate)
	// Older Roles may not read these objects at all. But a right that was lost is no sign that one has gone.
	if apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && !hadPodTemplate) {
		template = Template{Source: runnerSource}
	} else if err != nil {
		return template, err
	}
	text, err := readServiceTemplate(ctx, client, namespace)
	if isOutOfReach(err) {
		return template, nil
	}
	if err != nil {
		return template, err
	}
	return template.WithService("ServiceTemplate "+namespace+"/"+baseServiceTemplate, text)
}

func readServiceTemplate(ctx context.Context, client *kube.Client, namespace string) ([]byte, error) {
	body, err := kube.Request(ctx, client.RESTClient().Get().
		AbsPath("/apis/config.porch.kpt.dev/v1alpha1/namespaces", namespace, "servicetemplates", baseServiceTemplate).
		SetHeader("Accept", runtime.ContentTypeJSON).
		DoRaw)
	if err != nil {
		return nil, err
	}
	var object struct{ Template json.RawMessage }
	if err := json.Unmarshal(body, &object); err != nil {
		return nil, err
	}
	return yaml.JSONToYAML(object.Template)
}
