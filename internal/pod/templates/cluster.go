package templates

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// clusterSource is the Source of the cluster's template.
const clusterSource = configMapKind + "/" + kube.SystemNamespace + "/" + DefaultName

// ErrBrokenCluster means that the cluster's template was read, and cannot be used.
var ErrBrokenCluster = errors.New("the cluster's template is broken")

// LoadCluster reads the cluster's template. If there is none, the result is empty and has no Source.
func LoadCluster(ctx context.Context, client *kube.Client) (*podspec.Template, error) {
	found, err := getConfigMap(ctx, client, kube.SystemNamespace, DefaultName)
	if apierrors.IsNotFound(err) {
		return new(podspec.Template), nil
	}
	if err != nil {
		return nil, err
	}
	return ParseCluster(found)
}

// ParseCluster reads the ConfigMap of the cluster's template, and checks that valid pods can be built from it.
func ParseCluster(configMap *corev1.ConfigMap) (*podspec.Template, error) {
	if len(configMap.Data) == 0 {
		return new(podspec.Template), nil
	}
	template, err := tryOut(configMap)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBrokenCluster, err)
	}
	return &template, nil
}

func tryOut(configMap *corev1.ConfigMap) (podspec.Template, error) {
	template, err := fromConfigMap(configMap)
	if err != nil {
		return template, err
	}
	specs, _, err := Examples(template)
	for _, spec := range specs {
		if errs := validate(spec.BasePod()); len(errs) > 0 {
			return template, fmt.Errorf("ConfigMap %s/%s: %w", kube.SystemNamespace, DefaultName, errs.ToAggregate())
		}
	}
	return template, err
}

// Examples builds the template first for an image that no overlay selects, and then for each image that one does.
func Examples(template podspec.Template) (specs []*podspec.Spec, warnings []string, err error) {
	for _, name := range append([]string{"example.test/function"}, templating.Repositories(template.Layers)...) {
		ref, err := image.Parse(name)
		if err != nil {
			return nil, warnings, err
		}
		spec, buildWarnings, err := podspec.Build(ref, template, podspec.Settings{Service: true})
		warnings = append(warnings, buildWarnings...)
		if err != nil {
			return nil, warnings, err
		}
		specs = append(specs, spec)
	}
	return specs, warnings, nil
}

// validate finds the most common mistakes for which the API server would refuse a pod.
func validate(pod *corev1.Pod) field.ErrorList {
	errs := metav1validation.ValidateLabels(pod.Labels, field.NewPath("metadata", "labels"))
	errs = append(errs, metav1validation.ValidateLabels(pod.Spec.NodeSelector, field.NewPath("spec", "nodeSelector"))...)
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		path := field.NewPath("spec", "containers").Key(container.Name)
		for _, mount := range container.VolumeMounts {
			if podspec.Volume(pod, mount.Name).Name == "" && mount.Name != templating.ToolsVolume {
				errs = append(errs, field.Invalid(path.Child("volumeMounts"), mount.Name, "there is no such volume"))
			}
		}
		for name, request := range container.Resources.Requests {
			if limit, ok := container.Resources.Limits[name]; ok && request.Cmp(limit) > 0 {
				path := path.Child("resources", "requests", string(name))
				errs = append(errs, field.Invalid(path, request.String(), "it is above the limit"))
			}
		}
	}
	return errs
}
