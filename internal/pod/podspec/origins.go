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

// These are the sources that an Origin can name, beside a template's Source.
const (
	RewriteSource  = "rewrite rule"
	SettingsSource = "flags"
)

// MaxOriginFields limits the fields that are listed for one source, which keeps the annotation small.
const MaxOriginFields = 100

// An Origin is one source of settings, with the fields of a pod that it was the last to change.
type Origin struct {
	Source string   `json:"source"`
	Fields []string `json:"fields"`
}

// Origins returns which source set which of a pod's fields, as its creator or the webhook recorded it. The lowest is first.
func Origins(pod *corev1.Pod) []Origin {
	var origins []Origin
	if json.Unmarshal([]byte(pod.Annotations[OriginsAnnotation]), &origins) != nil {
		return nil
	}
	return origins
}

// A Stage is a pod as it is after one source has been applied.
type Stage struct {
	Source string
	Pod    *corev1.Pod
}

// TraceOrigins returns the value of the OriginsAnnotation. It attributes each field to the last stage that changed it,
// and returns "" if no stage changed any.
func TraceOrigins(base *corev1.Pod, stages []Stage) string {
	setBy := map[string]int{}
	before := flatten(base)
	for i, s := range stages {
		if i+1 < len(stages) && stages[i+1].Source == s.Source { // Consecutive stages of one source count as one.
			continue
		}
		after := flatten(s.Pod)
		for _, path := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
			if before[path].Value != after[path].Value {
				setBy[path] = i
			}
		}
		before = after
	}
	origins := make([]Origin, len(stages))
	for _, path := range slices.Sorted(maps.Keys(setBy)) {
		origin := &origins[setBy[path]]
		origin.Source = stages[setBy[path]].Source
		if len(origin.Fields) < MaxOriginFields {
			origin.Fields = append(origin.Fields, path)
		}
	}
	origins = slices.DeleteFunc(origins, func(o Origin) bool { return len(o.Fields) == 0 })
	if len(origins) == 0 {
		return ""
	}
	text, _ := json.Marshal(origins) // Strings always encode.
	return string(text)
}

// flatten returns a pod's fields by path, without the annotations that are only fnrunner's records.
func flatten(pod *corev1.Pod) map[string]merge.Field {
	values := merge.Fields(pod)
	maps.DeleteFunc(values, func(path string, _ merge.Field) bool {
		return strings.HasPrefix(path, "metadata.annotations.fnrunner.dev/") && !strings.HasSuffix(path, evaluator.WritableAnnotation)
	})
	return values
}
