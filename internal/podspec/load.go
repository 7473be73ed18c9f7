package podspec

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/kube"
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
	found, err := kube.Persist(ctx, client, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return Template{}, err
	}
	return fromConfigMap(found)
}

// LoadPodTemplate reads a template from a PodTemplate in the cluster.
func LoadPodTemplate(ctx context.Context, client *kube.Client, namespace, name string) (Template, error) {
	found, err := kube.Persist(ctx, client, func(ctx context.Context) (*corev1.PodTemplate, error) {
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

// A TemplateChecker tells which pods were made from a template in the cluster that has changed since.
type TemplateChecker struct {
	Client *kube.Client
	// current holds the template of each source, or nil for one that could not be read.
	current map[string]*Template
}

// IsOutdated returns an error only for the first pod whose template cannot be read.
func (c *TemplateChecker) IsOutdated(ctx context.Context, pod *corev1.Pod) (bool, error) {
	recorded := pod.Annotations[TemplateAnnotation]
	source := recorded
	if source == BuiltIn { // for want of the default one, which may exist by now
		source = configMapKind + "/" + pod.Namespace + "/" + DefaultTemplate
	}
	current, err := c.load(ctx, source)
	if current == nil {
		return false, err
	}
	version := current.Version(pod.Annotations[imageAnnotation])
	return current.Source != recorded || version != pod.Annotations[TemplateVersionAnnotation], nil
}

func (c *TemplateChecker) load(ctx context.Context, source string) (*Template, error) {
	parts := strings.Split(source, "/")
	if template, known := c.current[source]; known || len(parts) != 3 { // a file is not at hand
		return template, nil
	}
	if c.current == nil {
		c.current = map[string]*Template{}
	}
	load := LoadConfigMap
	if parts[0] == podTemplateKind {
		load = LoadPodTemplate
	}
	template, err := load(ctx, c.Client, parts[1], parts[2])
	if apierrors.IsNotFound(err) {
		template = Template{Source: BuiltIn}
	} else if err != nil {
		c.current[source] = nil
		return nil, fmt.Errorf("cannot tell whether the pods of %s are outdated: %w", source, err)
	}
	c.current[source] = &template
	return &template, nil
}
