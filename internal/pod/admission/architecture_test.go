package admission_test

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/admission"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func requiring(terms string) string {
	return "{nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + terms + "]}}}"
}

func TestArchitectureAffinity(t *testing.T) {
	const amd64 = "{key: kubernetes.io/arch, operator: In, values: [amd64]}"
	const zone = "{key: zone, operator: Exists}"
	onlyAMD64 := requiring("{matchExpressions: [" + amd64 + "]}")
	for name, c := range map[string]struct {
		function, wrapper string
		// overlay shapes a pool's pod. If authored is set, it holds the fields of a labelled pod instead.
		overlay, authored string
		want, wantErr     string
	}{
		"both common architectures":  {function: "amd64 arm64 s390x", wrapper: "amd64 arm64"},
		"the wrapper has fewer":      {function: "amd64 arm64", wrapper: "amd64", want: onlyAMD64},
		"the function has fewer":     {function: "amd64", wrapper: "amd64 arm64", want: onlyAMD64},
		"the function's are unknown": {wrapper: "amd64", want: onlyAMD64},
		"the wrapper's are unknown":  {function: "amd64", want: onlyAMD64},
		"none in common": {
			function: "arm64",
			wrapper:  "amd64",
			wantErr:  "the function's image is for arm64, and fnrunner's wrapper for amd64",
		},
		"none in common in a labelled pod": {function: "arm64", wrapper: "amd64", authored: "hostname: a"},
		"emulation": {
			function: "arm64",
			wrapper:  "amd64",
			overlay:  "metadata: {annotations: {fnrunner.dev/any-architecture: 'true'}}",
		},
		"a node selector":                   {function: "amd64", overlay: "nodeSelector: {kubernetes.io/arch: amd64}"},
		"a node's name":                     {function: "amd64", overlay: "nodeName: a"},
		"an author's node affinity":         {function: "amd64", authored: "affinity: {nodeAffinity: {}}", want: "{nodeAffinity: {}}"},
		"an affinity with no node rules":    {function: "amd64", authored: "affinity: {}", want: onlyAMD64},
		"an affinity with no required rule": {function: "amd64", overlay: "affinity: {nodeAffinity: {}}", want: onlyAMD64},
		"each term is narrowed": {
			function: "amd64",
			overlay:  "affinity: " + requiring("{matchExpressions: ["+zone+"]}, {}, {matchFields: ["+zone+"]}"),
			want: requiring("{matchExpressions: [" + zone + ", " + amd64 + "]}, {}, " +
				"{matchFields: [" + zone + "], matchExpressions: [" + amd64 + "]}"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			overlays, _, err := templating.ParseOverlays("overlay", []byte(c.overlay))
			pod := built(podspec.Settings{Overlays: must(overlays, err)}).Pod(podspec.PodOptions{})
			if c.authored != "" {
				pod = labelled("{containers: [{name: c, image: i}], " + c.authored + "}")
			}
			result, err := admit(t, pod, admission.Inputs{
				Wrapper: admission.Wrapper{Image: "wrapper", Architectures: strings.Fields(c.wrapper)},
				LookUp: func(context.Context, *corev1.Pod) (image.Config, error) {
					return image.Config{Cmd: []string{"fn"}, Architectures: strings.Fields(c.function)}, nil
				},
			})
			problem, _, _ := strings.Cut(errorText(err), ";")
			equal(t, problem, c.wantErr)
			if err == nil {
				equal(t, result.Pod.Spec.Affinity, *parse[*corev1.Affinity](c.want))
			}
		})
	}
}
