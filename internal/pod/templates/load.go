package templates

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// DefaultName is the name of the ConfigMap that holds a namespace's template, or the cluster's.
const DefaultName = "kpt-function-eval-pod-template"

const (
	// Porch shapes its runner's pods with two objects of these names, in the pods' namespace.
	basePodTemplate     = "base-pod-template"
	baseServiceTemplate = "base-service-template"
	// runnerSource is the Source of a runner's template while there is no basePodTemplate.
	runnerSource = "runner"
)

// Load reads the ConfigMap, or else the PodTemplate, named [NAMESPACE/]NAME. With no name, it reads
// the namespace's default ConfigMap. If that is missing or may not be read, it returns the built-in template.
func Load(ctx context.Context, client *kube.Client, namespace, name string) (podspec.Template, error) {
	if name == "" {
		template, err := LoadConfigMap(ctx, client, namespace, DefaultName)
		if isMissingOrForbidden(err) {
			klog.FromContext(ctx).V(4).Info("Using the built-in pod template", "namespace", namespace, "reason", err.Error())
			return podspec.Template{Source: podspec.BuiltIn}, nil
		}
		return template, err
	}
	if before, after, isQualified := strings.Cut(name, "/"); isQualified {
		namespace = before
		name = after
	}
	template, err := LoadConfigMap(ctx, client, namespace, name)
	if !isMissingOrForbidden(err) {
		return template, err
	}
	if other, otherErr := loadPodTemplate(ctx, client, namespace, name); !isMissingOrForbidden(otherErr) {
		return other, otherErr
	}
	if apierrors.IsForbidden(err) {
		return podspec.Template{}, err
	}
	return podspec.Template{}, fmt.Errorf("there is no ConfigMap %s in the namespace %s, nor a PodTemplate that you may read",
		name, namespace)
}

func isMissingOrForbidden(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}

// LoadConfigMap reads a template from a ConfigMap in the cluster.
func LoadConfigMap(ctx context.Context, client *kube.Client, namespace, name string) (podspec.Template, error) {
	found, err := getConfigMap(ctx, client, namespace, name)
	if err != nil {
		return podspec.Template{}, err
	}
	return fromConfigMap(found)
}

func getConfigMap(ctx context.Context, client *kube.Client, namespace, name string) (*corev1.ConfigMap, error) {
	return kube.RetryThroughOutage(ctx, client, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{})
	})
}

func loadPodTemplate(ctx context.Context, client *kube.Client, namespace, name string) (podspec.Template, error) {
	found, err := kube.RetryThroughOutage(ctx, client, func(ctx context.Context) (*corev1.PodTemplate, error) {
		return client.PodTemplates(namespace).Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return podspec.Template{}, err
	}
	return fromPodTemplate(found)
}

// IsPodTemplate reports whether a template was read from a PodTemplate in the cluster.
func IsPodTemplate(template podspec.Template) bool {
	return strings.HasPrefix(template.Source, podTemplateKind+"/")
}

// LoadRunner reads the PodTemplate and the ServiceTemplate with which Porch shapes its runner's pods. Either may be absent.
//
// The Role of an older Porch may not read them at all, so a denial counts as absence. The exception is a
// runner that has read the PodTemplate before: losing a permission is no sign that the object has gone.
func LoadRunner(ctx context.Context, client *kube.Client, namespace string, hadPodTemplate bool) (podspec.Template, error) {
	template, err := loadPodTemplate(ctx, client, namespace, basePodTemplate)
	if apierrors.IsNotFound(err) || (apierrors.IsForbidden(err) && !hadPodTemplate) {
		template = podspec.Template{Source: runnerSource}
	} else if err != nil {
		return template, err
	}
	text, err := getServiceTemplate(ctx, client, namespace)
	if isMissingOrForbidden(err) {
		return template, nil
	}
	if err != nil {
		return template, err
	}
	service, warnings, err := templating.ParseServiceTemplate("ServiceTemplate "+namespace+"/"+baseServiceTemplate, text)
	template.Service = service
	template.Warnings = append(template.Warnings, warnings...)
	return template, err
}

// getServiceTemplate returns, as YAML, the Service in Porch's ServiceTemplate.
func getServiceTemplate(ctx context.Context, client *kube.Client, namespace string) ([]byte, error) {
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
