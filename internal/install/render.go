package install

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

const (
	// WebhookName names the webhook's Deployment, Service, Secret and configurations.
	WebhookName = "fnrunner-webhook"
	// WebhookHost is the name that the webhook's certificate must have.
	WebhookHost = WebhookName + "." + kube.SystemNamespace + ".svc"
	// RunnerName names the runner's Deployment and Service.
	RunnerName = "fnrunner-server"
	// RunnerPort is the port of the runner's Service.
	RunnerPort = "9445"

	// Every object of an installation has this label.
	partOfLabel = "app.kubernetes.io/part-of"
	partOf      = "fnrunner"

	pullSecretsName     = "fnrunner-pull-secrets"
	clusterTemplateName = "fnrunner-cluster-template"
	registryCAName      = "fnrunner-registry-ca"
)

// A Config describes one installation.
type Config struct {
	Values Values
	// Patches are the operator's strategic merge patches, which apply to the rendered chart.
	Patches []string
	Record  Record
}

// Render returns the objects of an installation, in the order in which to apply them.
func Render(config Config) ([]*unstructured.Unstructured, error) {
	files, err := renderChart(config.Values)
	if err != nil {
		return nil, err
	}
	objects, err := kustomize(files, config.Patches)
	if err != nil {
		return nil, err
	}
	record, err := json.Marshal(config.Record)
	if err != nil {
		return nil, err
	}
	if webhook := FindDeployment(objects, WebhookName); webhook != nil {
		webhook.SetAnnotations(labels.Merge(webhook.GetAnnotations(), labels.Set{recordAnnotation: string(record)}))
	}
	// Namespaces come first. Deployments come last, after all that their pods read.
	rank := map[string]int{"Namespace": -1, "Deployment": 1}
	slices.SortStableFunc(objects, func(a, b *unstructured.Unstructured) int { return rank[a.GetKind()] - rank[b.GetKind()] })
	return objects, nil
}

// FindDeployment returns the Deployment of that name, or nil.
func FindDeployment(objects []*unstructured.Unstructured, name string) *unstructured.Unstructured {
	for _, object := range objects {
		if object.GetKind() == "Deployment" && object.GetName() == name {
			return object
		}
	}
	return nil
}

// kustomize applies patches to the objects in files.
func kustomize(files map[string]string, patches []string) ([]*unstructured.Unstructured, error) {
	kustomization := types.Kustomization{Resources: slices.Sorted(maps.Keys(files))}
	for _, patch := range patches {
		kustomization.Patches = append(kustomization.Patches, types.Patch{Patch: patch})
	}
	memory := filesys.MakeFsInMemory()
	text, err := json.Marshal(kustomization)
	errs := []error{err, memory.WriteFile("/kustomization.yaml", text)}
	for name, text := range files {
		errs = append(errs, memory.WriteFile("/"+name, []byte(text)))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(memory, "/")
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for _, resource := range built.Resources() {
		object := new(unstructured.Unstructured)
		text, err := resource.MarshalJSON()
		if err := errors.Join(err, object.UnmarshalJSON(text)); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

// PodSpecOf returns the spec of a rendered Deployment's pods.
func PodSpecOf(object *unstructured.Unstructured) (corev1.PodSpec, error) {
	var deployment appsv1.Deployment
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &deployment)
	return deployment.Spec.Template.Spec, err
}

// DefaultWebhookPort is a port that the control planes of private GKE clusters can reach.
const DefaultWebhookPort = 10250

// Values are those of the chart's values that install sets. A zero field keeps the default in the chart's values.yaml,
// which also explains each.
type Values struct {
	Image struct {
		Registry      string            `json:"registry,omitempty"`
		Tag           string            `json:"tag,omitempty"`
		Digests       map[string]string `json:"digests,omitempty"`
		PullSecret    string            `json:"pullSecret,omitempty"`
		Architectures []string          `json:"architectures,omitempty"`
	} `json:"image"`
	AllowedImages []string `json:"allowedImages,omitempty"`
	Registries    struct {
		Mirrors          []string `json:"mirrors,omitempty"`
		PlainHTTP        []string `json:"plainHTTP,omitempty"`
		CA               string   `json:"ca,omitempty"`
		AllowedNetworks  []string `json:"allowedNetworks,omitempty"`
		CloudCredentials bool     `json:"cloudCredentials,omitempty"`
		PullSecretsFrom  []string `json:"pullSecretsFrom,omitempty"`
	} `json:"registries"`
	Env     map[string]string `json:"env,omitempty"`
	Webhook struct {
		Replicas    int    `json:"replicas,omitempty"`
		Port        int32  `json:"port,omitempty"`
		HostNetwork bool   `json:"hostNetwork,omitempty"`
		TLSSecret   string `json:"tlsSecret,omitempty"`
	} `json:"webhook"`
	Runner struct {
		Enabled   bool `json:"enabled,omitempty"`
		AllowOpen bool `json:"allowOpen,omitempty"`
	} `json:"runner"`
}

// ImageName returns the full name that the chart gives one of fnrunner's images.
func (v Values) ImageName(base string) string {
	return v.Image.Registry + "/" + base + ":" + v.Image.Tag + "@" + v.Image.Digests[base]
}
