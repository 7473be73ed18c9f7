package webhook

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/testcluster"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// apply does what `kubectl apply` does, and returns the stored pod.
func (c cluster) apply(t *testing.T, namespace, name, spec string, isServerSide bool) (*corev1.Pod, error) {
	pods := c.client.CoreV1().Pods(namespace)
	manifest := func(annotations string) []byte {
		return must(yaml.YAMLToJSON(fmt.Appendf(nil, `{apiVersion: v1, kind: Pod, spec: {%s}, metadata: {name: %s,
  labels: {fn.kpt.dev/evaluator: "true"}, annotations: {kubectl.kubernetes.io/default-container: main, %s}}}`, spec, name, annotations)))
	}
	if isServerSide {
		return pods.Patch(t.Context(), name, types.ApplyPatchType, manifest(""), metav1.PatchOptions{FieldManager: "gitops"})
	}
	wanted := manifest(corev1.LastAppliedConfigAnnotation + ": " + string(must(json.Marshal(string(manifest(""))))))
	stored, err := pods.Get(t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return pods.Create(t.Context(), parse[corev1.Pod](string(wanted)), metav1.CreateOptions{})
	}
	patch := must(strategicpatch.CreateThreeWayMergePatch([]byte(stored.Annotations[corev1.LastAppliedConfigAnnotation]), wanted,
		must(json.Marshal(stored)), must(strategicpatch.NewPatchMetaFromStruct(stored)), true))
	return pods.Patch(t.Context(), name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}

func (c cluster) testReapply(t *testing.T, namespace string) {
	c.registry.Push("applied:v1", "cat")
	image := "image: '" + c.front + "/fn/applied:v1'"
	const wrapped = "command: [/wrapper-server-tools/wrapper-server], args: [--port, '1']"
	const memory = "env: [{name: E, value: ''}, {name: M, valueFrom: {resourceFieldRef: {containerName: NAME, resource: limits.memory}}}]"
	renamed := "containers: [{name: main, " + image + ", args: [a]}]"
	created := must(c.apply(t, namespace, "switched", renamed, true))
	equal(t, must(c.apply(t, namespace, "switched", renamed, false)).Spec, created.Spec)
	testcluster.Await(t, "the policy to refuse another image", func() bool {
		patch := []byte(`{"spec": {"containers": [{"name": "function", "image": "other"}]}}`)
		options := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := c.client.CoreV1().Pods(namespace).Patch(t.Context(), "switched", types.StrategicMergePatchType, patch, options)
		return err != nil
	})

	count := 0
	for _, edit := range []struct{ before, after string }{
		{before: image, after: "image: '" + c.front + "/fn/other:v1'"},
		{before: image + ", args: [a, b]", after: image + ", args: [b]"},
		{before: image + ", args: [a]", after: image},
		{before: image + ", command: [own]", after: image + ", command: [own], args: [a]"},
		{before: image + ", command: [own], args: [a]", after: image + ", args: [a]"},
		{before: image + ", " + wrapped, after: image + ", command: [own]"},
		{before: image + ", " + memory, after: image},
	} {
		for _, container := range []string{"function", "main"} {
			for _, isServerSide := range []bool{false, true} {
				count++
				apply := func(fields string) (*corev1.Pod, error) {
					spec := strings.ReplaceAll("containers: [{name: NAME, "+fields+"}]", "NAME", container)
					return c.apply(t, namespace, fmt.Sprint("p", count), spec, isServerSide)
				}
				describe := fmt.Sprintf("%s {%s}, server-side %t", container, edit.before, isServerSide)
				first := must(apply(edit.before))
				for range 2 {
					again, err := apply(edit.before)
					if err != nil {
						t.Fatalf("%s: %v", describe, err)
					}
					equal(t, again.Spec, first.Spec)
					equal(t, again.Annotations, first.Annotations)
				}
				if _, err := apply(edit.after); err == nil {
					t.Errorf("%s: the change to {%s} was accepted", describe, edit.after)
				}
			}
		}
	}
}

// A MutatingWebhookConfiguration whose name sorts first would send the pod with this sidecar and these managedFields.
func (c cluster) testEarlierSidecar(t *testing.T, namespace string) {
	authored := parse[corev1.Pod]("{metadata: {name: p}, spec: {containers: [{name: app, image: i, command: [fn]}]}}")
	pod := must(c.dryRun(t, namespace, authored))
	pod.Labels = map[string]string{templating.EvaluatorLabel: "true"}
	pod.Spec.Containers = append([]corev1.Container{{Name: "proxy", Image: "proxy"}}, pod.Spec.Containers...)

	admitted := must(admission.Admit(t.Context(), pod, offline.inputs)).Pod
	equal(t, admitted.Spec.Containers[0], pod.Spec.Containers[0])
	equal(t, templating.Function(admitted).Args, []string{"--", "fn"})

	pod.ManagedFields = nil
	_, err := admission.Admit(t.Context(), pod, offline.inputs)
	contains(t, fmt.Sprint(err), `none of the 2 containers is named "function"`)
}

// warnings collects the API server's.
type warnings struct {
	mu    sync.Mutex
	texts []string
}

func (w *warnings) HandleWarningHeaderWithContext(_ context.Context, _ int, _, text string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.texts = append(w.texts, text)
}

func (c cluster) label(t *testing.T, namespace, key, value string) {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, key, value)
	must(c.client.CoreV1().Namespaces().Patch(t.Context(), namespace, types.MergePatchType, patch, metav1.PatchOptions{}))
}

func (c cluster) testEnforce(t *testing.T, namespace string) {
	c.registry.Push("judged:v1", "cat")
	name := c.front + "/fn/judged:v1"
	loosened := evaluator(name, "securityContext: {runAsUser: 0}, env: [{name: FNRUNNER_NO_NETWORK, value: 'false'}]", "")
	running := must(c.client.CoreV1().Pods(namespace).Create(t.Context(), loosened, metav1.CreateOptions{}))
	loosened.Name = "other"
	equal(t, must(admission.WouldRefuse(t.Context(), c.client.CoreV1(), running)), "")

	c.label(t, namespace, "fnrunner.dev/warn", "isolated")
	heard := new(warnings)
	config := testcluster.Config()
	config.WarningHandlerWithContext = heard
	listening := cluster{client: must(kubernetes.NewForConfig(config))}
	testcluster.Await(t, "a warning", func() bool {
		must(listening.dryRun(t, namespace, loosened))
		return heard.texts != nil
	})
	equal(t, heard.texts, []string{
		"the function is not isolated: the function may run as root",
		"the function is not isolated: the function has the network",
	})

	c.label(t, namespace, admission.EnforceLabel, "isolated")
	const refusal = "this namespace admits only isolated functions (fnrunner.dev/enforce):\n" +
		"  the function may run as root\n  the function has the network"
	testcluster.Await(t, "a refusal", func() bool { return c.outcome(t, namespace, loosened) != "cat" })
	equal(t, c.outcome(t, namespace, loosened), "refused: "+refusal)
	equal(t, must(admission.WouldRefuse(t.Context(), c.client.CoreV1(), running)), refusal)

	settings := podspec.Settings{Writable: []string{"/cache"}, Mounts: []podspec.Mount{{Target: "/m"}}}
	equal(t, c.outcome(t, namespace, c.built(t, name, settings)), "cat")
	settings.WrapperImage = wrapperImage
	equal(t, c.outcome(t, namespace, c.built(t, name, settings)), "cat")
	settings.Network = true
	contains(t, c.outcome(t, namespace, c.built(t, name, settings)), "refused: ", "the function has the network")

	// What the cluster's template gives is allowed, with the defaults that the API server adds to it, and nothing else is.
	const sidecar = "{name: s, image: s, readinessProbe: {httpGet: {port: 1}}, ports: [{containerPort: 1}]}"
	const mount = "volumeMounts: [{name: key, mountPath: /key}]"
	c.setTemplate(t, map[string]string{"overlays": `{volumes: [{name: key, secret: {secretName: shared}}],
  containers: [{name: function, ` + mount + `}, ` + sidecar + `]}`})
	pod := evaluator(name, "", "")
	pod.Name = "templated"
	testcluster.Await(t, "the template", func() bool { return len(must(c.dryRun(t, namespace, pod)).Spec.InitContainers) > 1 })
	equal(t, c.outcome(t, namespace, c.built(t, name, podspec.Settings{})), "cat")
	pod.Spec.Volumes = *parse[[]corev1.Volume]("[{name: key, secret: {secretName: other}}]")
	contains(t, c.outcome(t, namespace, pod), "refused: ", "the function has the Secret other at /key")

	pod.Spec.Volumes = nil
	must(c.client.CoreV1().Pods(namespace).Create(t.Context(), pod, metav1.CreateOptions{}))
	for container, want := range map[string]string{"s": "can reach the sidecar s", "copy-wrapper-server": "wrapper"} {
		patch := fmt.Appendf(nil, `{"spec": {"initContainers": [{"name": %q, "image": "other"}]}}`, container)
		pods := c.client.CoreV1().Pods(namespace)
		_, err := pods.Patch(t.Context(), pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
		contains(t, fmt.Sprint(err), "denied", want)
	}
}

// built returns a pool's pod as its creator sends it.
func (c cluster) built(t *testing.T, name string, settings podspec.Settings) *corev1.Pod {
	spec, _, err := podspec.Build(must(image.Parse(name)), podspec.Template{}, settings)
	pod := must(spec, err).Pod(podspec.PodOptions{})
	if settings.WrapperImage == "" {
		return pod
	}
	wrapper := admission.Wrapper{Image: settings.WrapperImage, Architectures: []string{"amd64"}}
	registries := admission.Registries{Resolver: image.NewResolver(image.Options{})}
	return must(admission.AdmitLocally(t.Context(), pod, wrapper, registries))
}

func (c cluster) testPrefilledPod(t *testing.T, namespace string) {
	outcome := func(function, wrapper string) string {
		return c.outcome(t, namespace, c.built(t, function, podspec.Settings{WrapperImage: wrapper, Entrypoint: []string{"fn"}}))
	}
	equal(t, outcome(c.front+"/fn/any", wrapperImage), "fn")
	equal(t, outcome(c.front+"/fn/any", "registry.example/wrapper:earlier"), "fn")
	contains(t, outcome("other.example/fn", wrapperImage), "refused: the image other.example/fn may not run here")
	contains(t, outcome(c.front+"/fn/any", "other.example/wrapper"), "refused: the container copy-wrapper-server supplies")
}

func (c cluster) testLimitRange(t *testing.T, _ string) {
	for limits, want := range map[string]string{
		"{type: Container, max: {memory: 1Gi}}":                                    "25m 64Mi 1Gi",
		"{type: Pod, max: {memory: 32Mi}}":                                         "25m 32Mi 32Mi",
		"{type: Container, min: {cpu: 100m, memory: 3Gi}}":                         "100m 3Gi 3Gi",
		"{type: Container, max: {memory: 1Gi}, maxLimitRequestRatio: {memory: 3}}": "25m 342Mi 1Gi",
		"{type: Container, default: {cpu: 10m}}":                                   "10m 64Mi 2Gi",
		"{type: Container, default: {cpu: 1}, maxLimitRequestRatio: {cpu: 2500m}}": "400m 64Mi 2Gi",
	} {
		_, namespace := testcluster.Namespace(t)
		limitRange := parse[corev1.LimitRange]("{metadata: {name: l}, spec: {limits: [" + limits + "]}}")
		must(c.client.CoreV1().LimitRanges(namespace).Create(t.Context(), limitRange, metav1.CreateOptions{}))
		pod := c.built(t, c.front+"/fn/any", podspec.Settings{Entrypoint: []string{"fn"}})
		_, err := c.dryRun(t, namespace, pod)
		for hasMoved := true; err != nil && hasMoved; {
			pod, hasMoved = podspec.FitLimitRange(pod, err)
			_, err = c.dryRun(t, namespace, pod)
		}
		got := templating.Function(pod).Resources
		equal(t, fmt.Sprint(got.Requests.Cpu(), got.Requests.Memory(), got.Limits.Memory(), err), want+" <nil>")
	}
}
