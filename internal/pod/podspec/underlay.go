package podspec

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // the API's types always encode
	return text
}

func add[T any](path string, value T) templating.Operation {
	return templating.Operation{Op: "add", Path: path, Value: encode(value)}
}

// underlay returns the operations that give a pod the defaults that it lacks.
func underlay(pod, defaults *corev1.Pod) []templating.Operation {
	var ops []templating.Operation
	for _, addition := range merge.Under(pod, defaults) {
		ops = append(ops, add(addition.Pointer, addition.Value))
	}
	return ops
}
