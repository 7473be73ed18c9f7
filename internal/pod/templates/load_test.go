package templates_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/templates"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/internal/transport/kube"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A namespace is the test's own, with an administrator's client and that of a user who may read nothing.
type namespace struct {
	*testing.T
	name            string
	admin, stranger *kube.Client
}

func newNamespace(t *testing.T) namespace {
	_, name := testcluster.Namespace(t)
	config := testcluster.Config()
	config.Impersonate.UserName = "stranger"
	return namespace{T: t, name: name, admin: must(kube.NewClient(testcluster.Config())), stranger: must(kube.NewClient(config))}
}

// post creates an object, given as YAML, in the collection at a path.
func (n namespace) post(path, object string) error {
	_, err := n.admin.RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/json").
		SetHeader("Accept", "application/json").Body(must(yaml.YAMLToJSON([]byte(object)))).DoRaw(n.Context())
	return err
}

// setConfigMap creates or replaces a template that sets a host name.
func (n namespace) setConfigMap(namespace, name, hostname string) {
	configMaps := n.admin.ConfigMaps(namespace)
	remove := func() { _ = configMaps.Delete(context.Background(), name, metav1.DeleteOptions{}) }
	remove()
	n.Cleanup(remove)
	configMap := &corev1.ConfigMap{Data: map[string]string{"overlays": "hostname: " + hostname}}
	configMap.Name = name
	must(configMaps.Create(n.Context(), configMap, metav1.CreateOptions{}))
}

func (n namespace) createPodTemplate(name string) {
	must(0, n.post("/api/v1/namespaces/"+n.name+"/podtemplates", `{apiVersion: v1, kind: PodTemplate, metadata: {name: `+name+`},
  template: {spec: {hostname: pod-template, containers: [{name: function, image: any}]}}}`))
}

func (n namespace) createServiceTemplate() {
	err := n.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicetemplates.config.porch.kpt.dev}
spec:
  group: config.porch.kpt.dev
  scope: Namespaced
  names: {kind: ServiceTemplate, plural: servicetemplates}
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)
	if !apierrors.IsAlreadyExists(err) {
		must(0, err)
	}
	testcluster.Await(n.T, "the ServiceTemplate", func() bool {
		return n.post("/apis/config.porch.kpt.dev/v1alpha1/namespaces/"+n.name+"/servicetemplates", `{kind: ServiceTemplate,
  apiVersion: config.porch.kpt.dev/v1alpha1, metadata: {name: base-service-template}, template: {spec: {clusterIP: None}}}`) == nil
	})
}

func TestLoad(t *testing.T) {
	n := newNamespace(t)
	n.setConfigMap(n.name, templates.DefaultName, "by-default")
	n.setConfigMap(n.name, "both", "config-map")
	n.createPodTemplate("both")
	n.createPodTemplate("only")
	for name, c := range map[string]struct {
		client                *kube.Client
		namespace, name, want string
	}{
		"the default":                    {client: n.admin, namespace: n.name, want: `configmap/NS/kpt-function-eval-pod-template "by-default" []`},
		"no default":                     {client: n.admin, namespace: "default", want: `built-in "" []`},
		"a default that may not be read": {client: n.stranger, namespace: n.name, want: `built-in "" []`},
		"the ConfigMap comes first":      {client: n.admin, namespace: n.name, name: "both", want: `configmap/NS/both "config-map" []`},
		"a PodTemplate elsewhere":        {client: n.admin, namespace: "default", name: n.name + "/only", want: `podtemplate/NS/only "pod-template" []`},
		"neither": {
			client:    n.admin,
			namespace: n.name,
			name:      "absent",
			want:      "there is no ConfigMap absent in the namespace NS, nor a PodTemplate that you may read",
		},
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, strings.ReplaceAll(summary(templates.Load(t.Context(), c.client, c.namespace, c.name)), n.name, "NS"), c.want)
		})
	}
	_, err := templates.Load(t.Context(), n.stranger, n.name, "both")
	equal(t, apierrors.IsForbidden(err), true)
}

func TestLoadRunner(t *testing.T) {
	n := newNamespace(t)
	equal(t, summary(templates.LoadRunner(t.Context(), n.admin, n.name, true)), `runner "" []`)

	n.createPodTemplate("base-pod-template")
	n.createServiceTemplate()
	template := must(templates.LoadRunner(t.Context(), n.admin, n.name, false))
	spec := build(template, podspec.Settings{Service: true})
	equal(t, []string{spec.BasePod().Spec.Hostname, spec.Service(spec.BasePod()).Spec.ClusterIP}, []string{"pod-template", "None"})

	equal(t, summary(templates.LoadRunner(t.Context(), n.stranger, n.name, false)), `runner "" []`)
	_, err := templates.LoadRunner(t.Context(), n.stranger, n.name, true)
	equal(t, apierrors.IsForbidden(err), true)
}

func TestOutdatedPods(t *testing.T) {
	n := newNamespace(t)
	ctx := t.Context()
	_ = n.post("/api/v1/namespaces", "{apiVersion: v1, kind: Namespace, metadata: {name: fnrunner-system}}") // It may exist.
	n.setConfigMap(n.name, "named", "first")
	n.createPodTemplate("base-pod-template")

	pods := map[string]*corev1.Pod{}
	addPod := func(name string, template podspec.Template, hasService bool) {
		template = template.Over(must(templates.LoadCluster(ctx, n.admin)))
		pods[name] = build(template, podspec.Settings{Service: hasService}).Pod(podspec.PodOptions{Namespace: n.name})
	}
	addPod("built-in", must(templates.Load(ctx, n.admin, n.name, "")), false)
	addPod("file", must(templates.FromFile("t.yaml", []byte("spec: {}"))), false)
	addPod("named", must(templates.Load(ctx, n.admin, n.name, "named")), false)
	addPod("plugin", must(templates.Load(ctx, n.admin, n.name, "base-pod-template")), false)
	addPod("runner", must(templates.LoadRunner(ctx, n.admin, n.name, false)), true)
	outdated := func(client *kube.Client) string {
		checker := templates.Checker{Client: client}
		var names []string
		for _, name := range []string{"built-in", "file", "named", "plugin", "runner"} {
			if isOutdated, err := checker.IsOutdated(ctx, pods[name]); err != nil {
				names = append(names, name+"?")
			} else if isOutdated {
				names = append(names, name)
			}
		}
		return strings.Join(names, " ")
	}

	equal(t, outdated(n.admin), "")
	n.setConfigMap(n.name, "named", "second")
	equal(t, outdated(n.admin), "named")
	n.createServiceTemplate()
	equal(t, outdated(n.admin), "named runner")
	n.setConfigMap(n.name, templates.DefaultName, "new")
	equal(t, outdated(n.admin), "built-in named runner")
	n.setConfigMap(kube.SystemNamespace, templates.DefaultName, "cluster")
	equal(t, outdated(n.admin), "built-in file named plugin runner")
	equal(t, outdated(n.stranger), "built-in? named? plugin?")
}
