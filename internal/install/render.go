package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
	"github.com/kubectl-fnrunner/fnrunner/manifests"
)

const (
	// WebhookName names the webhook's Deployment, Service, Secret and configurations.
	WebhookName = "fnrunner-webhook"
	// RunnerName names the runner's Deployment and Service.
	RunnerName = "fnrunner-server"

	// RunnerPort is the port of the runner's Service.
	RunnerPort = "9445"
	// FunctionsNamespace is where the runner creates its functions' pods.
	FunctionsNamespace = "fnrunner-functions"

	partOfLabel, partOf = "app.kubernetes.io/part-of", "fnrunner"
	pullSecretsName     = "fnrunner-pull-secrets"
	clusterTemplateName = "fnrunner-cluster-template"
	registryCAName      = "fnrunner-registry-ca"
)

// Render returns the objects to apply, in order.
func Render(config Config) ([]*unstructured.Unstructured, error) {
	o := overlay{files: filesys.MakeFsInMemory()}
	o.Resources = []string{"../base"}
	o.Labels = []types.Label{{Pairs: map[string]string{partOfLabel: partOf}}}
	o.errs = append(o.errs, fs.WalkDir(manifests.Files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := manifests.Files.ReadFile(name)
		return errors.Join(err, o.files.WriteFile(path.Join("/base", name), text))
	}))
	edit(&o, "/base/webhook.yaml", config.shapeWebhook)
	if config.WithRunner {
		o.Resources = append(o.Resources, "../base/runner")
		edit(&o, "/base/runner/runner.yaml", config.shapeServer(config.RunnerImage))
	}
	if config.HostNetwork { // No stricter Pod Security level allows the host's network.
		edit(&o, "/base/namespace.yaml",
			func(ns *corev1.Namespace) { ns.Labels["pod-security.kubernetes.io/enforce"] = "privileged" })
	}
	if len(config.RegistryCA) > 0 {
		add(&o, corev1.ConfigMap{
			TypeMeta: metav1.TypeMeta{
				APIVersion: "v1",
				Kind:       "ConfigMap",
			},
			ObjectMeta: metav1.ObjectMeta{Name: registryCAName, Namespace: kube.SystemNamespace},
			Data:       map[string]string{"ca.crt": string(config.RegistryCA)},
		})
	}
	for _, namespace := range config.PullSecretsFrom {
		add(&o, rbacv1.RoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "RoleBinding"},
			ObjectMeta: metav1.ObjectMeta{Name: pullSecretsName, Namespace: namespace},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: pullSecretsName},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: WebhookName, Namespace: kube.SystemNamespace}},
		})
	}
	for _, patch := range config.Patches {
		o.Patches = append(o.Patches, types.Patch{Patch: patch})
	}
	return o.build()
}

// An overlay is the kustomization over the manifests, in memory.
type overlay struct {
	types.Kustomization
	files filesys.FileSystem
	errs  []error
}

func write[T any](o *overlay, name string, value T) {
	text, err := json.Marshal(value)
	o.errs = append(o.errs, err, o.files.WriteFile(name, text))
}

func add[T corev1.ConfigMap | rbacv1.RoleBinding](o *overlay, object T) {
	name := fmt.Sprintf("%d.json", len(o.Resources))
	o.Resources = append(o.Resources, name)
	write(o, "/overlay/"+name, object)
}

func edit[T appsv1.Deployment | corev1.Namespace](o *overlay, name string, change func(*T)) {
	object := new(T)
	text, err := o.files.ReadFile(name)
	if err := errors.Join(err, yaml.UnmarshalStrict(text, object)); err != nil {
		o.errs = append(o.errs, err)
		return
	}
	change(object)
	write(o, name, object)
}

func (o *overlay) build() (objects []*unstructured.Unstructured, err error) {
	write(o, "/overlay/kustomization.yaml", o.Kustomization)
	if err := errors.Join(o.errs...); err != nil {
		return nil, err
	}
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(o.files, "/overlay")
	if err != nil {
		return nil, err
	}
	var workloads []*unstructured.Unstructured
	for _, resource := range built.Resources() {
		object := new(unstructured.Unstructured)
		text, err := resource.MarshalJSON()
		if err := errors.Join(err, object.UnmarshalJSON(text)); err != nil {
			return nil, err
		}
		// Deployments come last, after all that their pods read.
		delete(object.Object, "status")
		if object.GetKind() == "Deployment" {
			workloads = append(workloads, object)
		} else {
			objects = append(objects, object)
		}
	}
	return append(objects, workloads...), nil
}
