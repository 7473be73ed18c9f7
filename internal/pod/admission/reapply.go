package admission

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/merge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// Applying a labelled pod's manifest a second time is an update that puts back what admission replaced: the image
// without its digest, the command without the wrapper, the container's own name. Admit therefore records those values,
// and Reapply turns each of them into the stored value again. Reapply only ever restores what the pod has already,
// so a forged record gains its author nothing.

// replacedAnnotation holds a replacedValues, as JSON.
const replacedAnnotation = "fnrunner.dev/replaced"

// replacedValues is what a pod's author wrote and admission changed.
type replacedValues struct {
	// Container is the name that the author gave the function's container.
	Container string `json:"container"`
	// Hashes holds a hash of each of the author's values, by its path in the admitted pod.
	Hashes map[string]string `json:"hashes,omitempty"`
}

func hashOf(value string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(value))) }

// admittedPath returns the path that one of the author's fields has once their container is renamed.
func (r replacedValues) admittedPath(path string) string {
	if rest, ok := strings.CutPrefix(path, "spec.containers["+r.Container+"]"); ok {
		return "spec.containers[" + templating.FunctionContainer + "]" + rest
	}
	return path
}

// recordReplaced annotates an authored pod with its replacedValues. A later pass keeps the record of the first.
func (d *draft) recordReplaced(submitted *corev1.Pod) {
	if !isAuthored(d.original) || d.in.IsPrebuilt || (!d.isFirstPass() && d.pod.Annotations[replacedAnnotation] != "") {
		return
	}
	record := replacedValues{Container: d.authorsName, Hashes: map[string]string{}}
	admitted := merge.Fields(d.pod)
	for path, own := range merge.Fields(submitted) {
		path = record.admittedPath(path)
		final, exists := admitted[path]
		// What admission removes from the spec, such as the token's volume, came from the API server and not from the author.
		if final.Value != own.Value && (exists || strings.HasPrefix(path, "metadata.")) {
			record.Hashes[path] = hashOf(own.Value)
		}
	}
	if len(record.Hashes) > 0 || record.Container != templating.FunctionContainer {
		text, _ := json.Marshal(record) // Strings always encode.
		d.annotate(replacedAnnotation, string(text))
	}
}

// Reapply returns the patch for an update of an evaluator that puts back values which admission replaced.
// It leaves a real change for the API server to judge, unless that change is in a container that was renamed.
func Reapply(stored, updated *corev1.Pod) ([]templating.Operation, error) {
	var record replacedValues
	if json.Unmarshal([]byte(stored.Annotations[replacedAnnotation]), &record) != nil {
		return nil, nil //nolint:nilerr // With no record there is nothing to restore.
	}
	// An apply adds the renamed container once more, beside the stored one, since containers are merged by name.
	isAuthorsName := func(c corev1.Container) bool { return c.Name == record.Container }
	duplicate := slices.IndexFunc(updated.Spec.Containers, isAuthorsName)
	if slices.ContainsFunc(stored.Spec.Containers, isAuthorsName) {
		duplicate = -1
	}

	var ops []templating.Operation
	before := merge.Fields(stored)
	after := merge.Fields(updated)
	for _, path := range slices.Sorted(maps.Keys(after)) {
		storedPath := record.admittedPath(path)
		was, existed := before[storedPath]
		field := after[path]
		isAuthorsValue := record.Hashes[storedPath] == hashOf(field.Value)
		switch {
		case field.Value == was.Value:
		case storedPath != path && !isAuthorsValue:
			return nil, errFunctionChanged(path)
		case storedPath != path || !isAuthorsValue:
		case existed:
			ops = append(ops, templating.Operation{Op: "replace", Path: field.Pointer, Value: json.RawMessage(was.Value)})
		default:
			ops = append(ops, templating.Operation{Op: "remove", Path: field.Pointer})
		}
	}
	if duplicate < 0 {
		return ops, nil
	}
	if !isAppliedAsBefore(stored, updated, record.Container) {
		return nil, errFunctionChanged("spec.containers[" + record.Container + "]")
	}
	return append(ops, templating.Operation{Op: "remove", Path: fmt.Sprintf("/spec/containers/%d", duplicate)}), nil
}

func errFunctionChanged(path string) error {
	return fmt.Errorf("an evaluator's function cannot be changed, and the manifest changes %s; create a new pod", path)
}

// isAppliedAsBefore reports whether a manifest has the same fields for a container as when it was last applied.
// A field that was removed from the manifest shows only here: the container that held it has another name in the pod.
func isAppliedAsBefore(stored, updated *corev1.Pod, name string) bool {
	if before := lastAppliedContainer(stored, name); before != "" && before != lastAppliedContainer(updated, name) {
		return false
	}
	for _, before := range stored.ManagedFields {
		for _, after := range updated.ManagedFields {
			isSameApplier := before.Operation == metav1.ManagedFieldsOperationApply &&
				after.Operation == before.Operation && after.Manager == before.Manager
			// A manager has no fields of the container left if another manager is the one that applies it now.
			had := managedContainer(before, name)
			has := managedContainer(after, name)
			if isSameApplier && had != "" && has != "" && had != has {
				return false
			}
		}
	}
	return true
}

// lastAppliedContainer returns, as JSON, a container of the manifest that a client-side apply has recorded, or "".
func lastAppliedContainer(pod *corev1.Pod, name string) string {
	var applied corev1.Pod
	if json.Unmarshal([]byte(pod.Annotations[corev1.LastAppliedConfigAnnotation]), &applied) != nil {
		return ""
	}
	for _, container := range applied.Spec.Containers {
		if container.Name == name {
			text, _ := json.Marshal(container) // The API's types always encode.
			return string(text)
		}
	}
	return ""
}
