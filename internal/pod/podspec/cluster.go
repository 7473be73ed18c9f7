package podspec

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

const (
	// ClusterSource is the Source of the template that lies below all others.
	ClusterSource = configMapKind + "/" + kube.SystemNamespace + "/" + DefaultTemplate
	// clusterVersionAnnotation is on a pod that has been given the cluster's template, by its creator or the webhook.
	clusterVersionAnnotation = "fnrunner.dev/cluster-template-version"
	noClusterTemplate        = "none"
)

// ErrBrokenClusterTemplate means that the cluster's template was read, and cannot be used.
var ErrBrokenClusterTemplate = errors.New("the cluster's template is broken")

// LoadCluster reads the cluster's template. One that does not exist is empty, and has no Source.
func LoadCluster(ctx context.Context, client *kube.Client) (*Template, error) {
	found, err := kube.RetryThroughOutage(ctx, client, func(ctx context.Context) (*corev1.ConfigMap, error) {
		return client.ConfigMaps(kube.SystemNamespace).Get(ctx, DefaultTemplate, metav1.GetOptions{})
	})
	if apierrors.IsNotFound(err) {
		return new(Template), nil
	}
	if err != nil {
		return nil, err
	}
	return ParseCluster(found)
}

// ParseCluster reads the cluster's ConfigMap, and tries it out: a fault in it would reach every namespace.
func ParseCluster(found *corev1.ConfigMap) (*Template, error) {
	if len(found.Data) == 0 {
		return new(Template), nil
	}
	template, err := fromConfigMap(found)
	if err == nil {
		err = template.tryOut()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBrokenClusterTemplate, err)
	}
	return &template, nil
}

func (t Template) tryOut() error {
	specs, _, err := t.examples()
	if err != nil {
		return err
	}
	for _, spec := range specs {
		if errs := validate(spec.pod); len(errs) > 0 {
			return fmt.Errorf("ConfigMap %s/%s: %w", kube.SystemNamespace, DefaultTemplate, errs.ToAggregate())
		}
	}
	return nil
}

// examples builds the template for any image, and then with each overlay.
func (t Template) examples() (specs []*Spec, warnings []string, err error) {
	for _, name := range append([]string{"example.test/function"}, templating.Repositories(t.layers)...) {
		ref, err := image.Parse(name)
		if err != nil {
			return nil, warnings, err
		}
		spec, more, err := Build(ref, t, Settings{Service: true})
		warnings = append(warnings, more...)
		if err != nil {
			return nil, warnings, err
		}
		specs = append(specs, spec)
	}
	return specs, warnings, nil
}

// validate finds the usual slips for which the API server would refuse a pod.
func validate(pod *corev1.Pod) field.ErrorList {
	errs := metav1validation.ValidateLabels(pod.Labels, field.NewPath("metadata", "labels"))
	errs = append(errs, metav1validation.ValidateLabels(pod.Spec.NodeSelector, field.NewPath("spec", "nodeSelector"))...)
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		at := field.NewPath("spec", "containers").Key(c.Name)
		for _, m := range c.VolumeMounts {
			exists := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
			if !exists && m.Name != templating.ToolsVolume {
				errs = append(errs, field.Invalid(at.Child("volumeMounts"), m.Name, "there is no such volume"))
			}
		}
		for name, request := range c.Resources.Requests {
			if limit, ok := c.Resources.Limits[name]; ok && request.Cmp(limit) > 0 {
				at := at.Child("resources", "requests", string(name))
				errs = append(errs, field.Invalid(at, request.String(), "it is above the limit"))
			}
		}
	}
	return errs
}

// Over returns the template with the cluster's below it. With nil, that is left to the webhook.
func (t Template) Over(cluster *Template) Template {
	t.cluster = cluster
	return t
}

// Cluster returns the template below this one, or nil.
func (t Template) Cluster() *Template { return t.cluster }

// Rewrites returns the rules of both layers.
func (t Template) Rewrites() image.Rewrites {
	if t.cluster == nil {
		return t.rewrites
	}
	return slices.Concat(t.cluster.rewrites, t.rewrites)
}

// MaxPods returns how many pods a function may grow to, or 0 if neither layer says.
func (t Template) MaxPods() int {
	if t.maxPods > 0 || t.cluster == nil {
		return t.maxPods
	}
	return t.cluster.maxPods
}

// clusterVersion identifies what the cluster's template says about one image.
func (t *Template) clusterVersion(written image.Ref) string {
	if t.Source == "" {
		return noClusterTemplate
	}
	running, _ := t.rewrites.Apply(written) // its error is the same for every version
	versions := fmt.Sprint(t.Version(written.String()), t.Version(running.String()), running)
	return fmt.Sprintf("%.6x", sha256.Sum256([]byte(versions)))
}

// HasClusterTemplate reports whether a pod has been given the cluster's template already.
func HasClusterTemplate(pod *corev1.Pod) bool { return pod.Annotations[clusterVersionAnnotation] != "" }

// layersFor returns the layers that choose an image, under the name that was written or the one that runs.
func layersFor(written, running image.Ref, layers []templating.Layer) []templating.Layer {
	return slices.DeleteFunc(slices.Clone(layers), func(layer templating.Layer) bool {
		only := []templating.Layer{layer}
		return len(templating.For(written.String(), only)) == 0 && len(templating.For(running.String(), only)) == 0
	})
}
