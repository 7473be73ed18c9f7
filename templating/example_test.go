package templating_test

import (
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func ExampleCheck() {
	pod := new(corev1.Pod)
	pod.Spec.Containers = []corev1.Container{{Name: "app", Image: "app"}, {Name: "proxy", Image: "proxy"}}

	for _, violation := range templating.Check(pod).Violations() {
		fmt.Println(violation)
	}
	// Output:
	// point 1: spec.containers: none of the 2 containers is named "function"; give that name to the one with the function's image
}

func ExamplePatch() {
	pod := new(corev1.Pod)
	pod.Spec.Containers = []corev1.Container{{Name: "function", Image: "registry.example/set-namespace:v1"}}

	// The pod has no command, so its argv comes from the image. The caller looks that up in the registry.
	image := templating.Image{Digest: "sha256:1234", Entrypoint: []string{"/set-namespace"}}
	operations, _, err := templating.Patch(pod, "registry.example/wrapper:v1", image)
	if err != nil {
		log.Fatal(err)
	}
	filled, err := templating.Apply(pod, operations)
	if err != nil {
		log.Fatal(err)
	}

	function := templating.Function(filled)
	fmt.Println(function.Image)
	fmt.Println(function.Command, function.Args)
	fmt.Println(filled.Spec.InitContainers[0].Name)
	// Output:
	// registry.example/set-namespace:v1@sha256:1234
	// [/wrapper-server-tools/wrapper-server] [-- /set-namespace]
	// copy-wrapper-server
}

func ExampleMerge() {
	overlays, warnings, err := templating.ParseOverlays("overlays.yaml", []byte(`
- priorityClassName: functions
  nodeSelectr: {pool: ci}
- images: [registry.example/starlark]
  containers:
  - name: function
    resources: {limits: {memory: 4Gi}}
`))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(warnings[0])

	const image = "registry.example/starlark:v1"
	base := new(corev1.Pod)
	base.Spec.Containers = []corev1.Container{{Name: "function", Image: image}}
	pod, _, err := templating.Merge(base, templating.For(image, overlays))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(pod.Spec.PriorityClassName, templating.Function(pod).Resources.Limits.Memory())
	// Output:
	// overlays.yaml: line 3: spec.nodeSelectr: there is no such field, so it has no effect; did you mean "nodeSelector"?
	// functions 4Gi
}
