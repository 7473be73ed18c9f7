package admission

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// nameAuthorsContainer renames the author's container "function" in a pod to which an earlier webhook has added a
// sidecar. The API server records the pod's managedFields before it calls any webhook, so those list only what the
// author wrote. If that is not exactly one container, the pod is left for the contract to refuse.
func (d *draft) nameAuthorsContainer() {
	if templating.Function(d.pod) != nil {
		return
	}
	var authored []*corev1.Container
	for i, container := range d.pod.Spec.Containers {
		hasWrittenIt := func(entry metav1.ManagedFieldsEntry) bool { return managedContainer(entry, container.Name) != "" }
		if slices.ContainsFunc(d.pod.ManagedFields, hasWrittenIt) {
			authored = append(authored, &d.pod.Spec.Containers[i])
		}
	}
	if len(authored) == 1 {
		d.authorsName = authored[0].Name
		d.warnings = append(d.warnings, templating.Rename(d.pod, authored[0]))
	}
}

// managedContainer returns, as JSON, the set of a container's fields that one manager has written, or "".
func managedContainer(entry metav1.ManagedFieldsEntry, name string) string {
	var fields struct {
		Spec struct {
			Containers map[string]json.RawMessage `json:"f:containers"`
		} `json:"f:spec"`
	}
	if entry.FieldsV1 == nil {
		return ""
	}
	text, _ := entry.FieldsV1.MarshalJSON() // This only returns the stored text.
	if json.Unmarshal(text, &fields) != nil {
		return ""
	}
	return string(fields.Spec.Containers[fmt.Sprintf(`k:{"name":%q}`, name)])
}
