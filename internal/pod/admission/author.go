package admission

import (
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// nameAuthorsContainer renames the author's container "function" in a pod to which an earlier webhook has added a
// sidecar. The API server records the pod's managedFields before it calls any webhook, so those list only what the
// author wrote. If that is not exactly one container, the pod is left for the contract to refuse.
func (d *draft) nameAuthorsContainer() error {
	if templating.Function(d.Pod) != nil {
		return nil
	}
	var authored []int
	for i, container := range d.Pod.Spec.Containers {
		for _, entry := range d.Pod.ManagedFields {
			if managedContainer(entry, container.Name) != "" {
				authored = append(authored, i)
				break
			}
		}
	}
	if len(authored) != 1 {
		return nil
	}
	d.authorsName = d.Pod.Spec.Containers[authored[0]].Name
	ops, warning := templating.Rename(d.Pod, authored[0])
	d.Warnings = append(d.Warnings, warning)
	return d.apply(ops...)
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
