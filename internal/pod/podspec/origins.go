package podspec

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
)

const (
	// originsAnnotation holds a pod's Origins, as JSON. It is no part of the pod's identity.
	originsAnnotation = "fnrunner.dev/layers"
	// maxOriginFields keeps the annotation small.
	maxOriginFields = 100
)

// An Origin is a layer, and the fields of a pod in which it had the last word.
type Origin struct {
	Source string   `json:"source"`
	Fields []string `json:"fields"`
}

// Origins returns what a pod's creator and the webhook recorded, lowest layer first.
func Origins(pod *corev1.Pod) []Origin {
	var origins []Origin
	if json.Unmarshal([]byte(pod.Annotations[originsAnnotation]), &origins) != nil {
		return nil
	}
	return origins
}

// A stage is a pod as it is after one layer.
type stage struct {
	source string
	pod    *corev1.Pod
}

// traceOrigins gives each field to the last stage that changed it. It returns "" if none did.
func traceOrigins(base *corev1.Pod, stages []stage) string {
	setBy := map[string]int{}
	before := flatten(base)
	for i, s := range stages {
		if i+1 < len(stages) && stages[i+1].source == s.source { // its steps count as one
			continue
		}
		after := flatten(s.pod)
		for _, path := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
			if before[path] != after[path] {
				setBy[path] = i
			}
		}
		before = after
	}
	origins := make([]Origin, len(stages))
	for _, path := range slices.Sorted(maps.Keys(setBy)) {
		origin := &origins[setBy[path]]
		origin.Source = stages[setBy[path]].source
		if len(origin.Fields) < maxOriginFields {
			origin.Fields = append(origin.Fields, path)
		}
	}
	origins = slices.DeleteFunc(origins, func(o Origin) bool { return len(o.Fields) == 0 })
	if len(origins) == 0 {
		return ""
	}
	text, _ := json.Marshal(origins) // strings always encode
	return string(text)
}

// flatten returns a pod's values as JSON, by paths such as spec.containers[function].env[HOME].
func flatten(pod *corev1.Pod) map[string]string {
	values := merge.Fields(pod)
	maps.DeleteFunc(values, func(path, _ string) bool {
		return strings.HasPrefix(path, "metadata.annotations.fnrunner.dev/") && !strings.HasSuffix(path, evaluator.WritableAnnotation)
	})
	return values
}
