package admission_test

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// A layerEdit is an overlay that sets one field, and the restrictions that it is thereby allowed to change.
type layerEdit struct {
	overlay   string
	mayChange []string
}

func onFunction(fields string) string { return "containers: [{name: function, " + fields + "}]" }
func onCopier(fields string) string {
	return "initContainers: [{name: copy-wrapper-server, " + fields + "}]"
}

var layerEdits = []layerEdit{
	{overlay: "securityContext: {}"},
	{overlay: "securityContext:"},
	{overlay: "securityContext: {fsGroup: 2000}"},
	{overlay: "securityContext: {supplementalGroups: [1]}"},
	{overlay: "securityContext: {runAsUser: 1000}", mayChange: []string{"runAsUser"}},
	{overlay: "securityContext: {runAsUser: 0}", mayChange: []string{"runAsUser", "function runAsNonRoot"}},
	{overlay: "securityContext: {runAsGroup: 0}", mayChange: []string{"runAsGroup"}},
	{overlay: "securityContext: {runAsNonRoot: false}", mayChange: []string{"function runAsNonRoot"}},
	{overlay: "securityContext: {seccompProfile: {type: Unconfined}}", mayChange: []string{"function seccompProfile"}},
	{overlay: "volumes: []"},
	{overlay: "serviceAccountName: default"},
	{overlay: onFunction("securityContext: {}")},
	{overlay: onFunction("securityContext: {capabilities: {}}")},
	{overlay: onFunction("securityContext: {capabilities: {add: [CHOWN]}}")},
	{overlay: onFunction("securityContext: {runAsNonRoot: false}"), mayChange: []string{"function runAsNonRoot"}},
	{overlay: onFunction("securityContext: {runAsUser: 1}"), mayChange: []string{"function runAsUser"}},
	{overlay: onFunction("securityContext: {readOnlyRootFilesystem: false}"), mayChange: []string{"function readOnly", "PRESTART"}},
	{overlay: onFunction("resources: {}")},
	{overlay: onFunction("resources: {requests: {cpu: 10m}}")},
	{overlay: onFunction("resources: {requests: {memory: 100Mi}}")},
	{overlay: onFunction("resources: {limits: {cpu: 1}}")},
	{overlay: onFunction("resources: {limits: {memory: 3Gi}}"), mayChange: []string{"limit memory"}},
	{overlay: onFunction("env: []")},
	{overlay: onFunction("env: [{name: A, value: a}]")},
	{overlay: onFunction("env: [{name: FNRUNNER_CONCURRENCY, value: '4'}]"), mayChange: []string{"CONCURRENCY"}},
	{overlay: onFunction("ports: [{containerPort: 9446}]")},
	{overlay: onFunction("volumeMounts: []")},
	{overlay: onCopier("resources: {requests: {cpu: 1m}}")},
	{overlay: onCopier("resources: {limits: {cpu: 1}}")},
	{overlay: onCopier("securityContext: {}")},
	{overlay: onCopier("securityContext: {runAsUser: 1}"), mayChange: []string{"copy-wrapper-server runAsUser"}},
}

// restrictions returns the settings that confine the function and the copy container, as they take effect.
func restrictions(pod *corev1.Pod) map[string]string {
	found := map[string]string{"token": string(must(json.Marshal(pod.Spec.AutomountServiceAccountToken)))}
	for _, c := range []corev1.Container{*templating.Function(pod), podspec.InitContainer(pod, templating.CopyContainer)} {
		security := merge.Security(pod, &c)
		if security.Capabilities != nil {
			security.Capabilities = &corev1.Capabilities{Drop: security.Capabilities.Drop}
		}
		for name, value := range *parse[map[string]json.RawMessage](string(must(json.Marshal(security)))) {
			found[c.Name+" "+name] = string(value)
		}
		for name, limit := range c.Resources.Limits {
			found[c.Name+" limit "+string(name)] = limit.String()
		}
		for _, env := range c.Env {
			found[c.Name+" "+env.Name] = env.Value
		}
	}
	return found
}

// However a layer reaches a pod, each restriction that the layer does not name must stay as it is without the layer.
func TestALayerLoosensOnlyWhatItNames(t *testing.T) {
	routes := map[string]func(t *testing.T, overlays string) *corev1.Pod{
		"over a pool's pod": func(t *testing.T, overlays string) *corev1.Pod {
			layers, _, err := templating.ParseOverlays("overlays", []byte(overlays))
			pod := built(podspec.Settings{Overlays: must(layers, err)}).Pod(podspec.PodOptions{})
			return must(admit(t, pod, inputs())).Pod
		},
		"under a labelled pod": func(t *testing.T, overlays string) *corev1.Pod {
			overlays = onFunction("resources: {limits: {memory: 1Gi}}") + "\n---\n" + overlays
			in := withClusterTemplate(inputs(), map[string]string{"overlays": overlays})
			return must(admit(t, labelled("{containers: [{name: c, image: i}]}"), in)).Pod
		},
	}
	for name, route := range routes {
		t.Run(name, func(t *testing.T) {
			baseline := restrictions(route(t, "{}"))
			for seed := range 2 * len(layerEdits) {
				// Each edit is tried alone, and then with random others.
				edits := []layerEdit{layerEdits[seed%len(layerEdits)]}
				random := rand.New(rand.NewPCG(uint64(seed), 0))
				for range 3 * (seed / len(layerEdits)) {
					edits = append(edits, layerEdits[random.IntN(len(layerEdits))])
				}
				var overlays, mayChange []string
				for _, edit := range edits {
					overlays = append(overlays, edit.overlay)
					mayChange = append(mayChange, edit.mayChange...)
				}
				got := restrictions(route(t, strings.Join(overlays, "\n---\n")))
				for _, key := range slices.Sorted(maps.Keys(baseline)) {
					isNamed := slices.ContainsFunc(mayChange, func(part string) bool { return strings.Contains(key, part) })
					if !isNamed && got[key] != baseline[key] {
						t.Errorf("%q changed %s from %s to %q", overlays, key, baseline[key], got[key])
					}
				}
			}
		})
	}
}
