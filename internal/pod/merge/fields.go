package merge

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// A Field is a value that Under treats as a unit.
type Field struct {
	// Pointer is its JSON Pointer in the pod, and Value is its JSON.
	Pointer, Value string
}

// Fields returns a pod's Fields, by paths that do not depend on the order of lists, such as spec.containers[function].env[HOME].
func Fields(pod *corev1.Pod) map[string]Field {
	fields := map[string]Field{}
	addFields(fields, "", "", toObject(pod))
	return fields
}

func addFields(fields map[string]Field, path, pointer string, object Object) {
	for name, value := range object {
		at := Pointer(pointer, name)
		inner, isObject := value.(Object)
		switch items := Objects(value); {
		case isObject && slices.Contains(openObjects, name):
			addFields(fields, path+name+".", at, inner)
		case podKeys()[name] != "" && len(items) > 0:
			addItems(fields, path, at, name, items)
		default:
			fields[path+name] = Field{Pointer: at, Value: toJSON(value)}
		}
	}
}

func addItems(fields map[string]Field, path, pointer, list string, items []Object) {
	for i, item := range items {
		itemPath := path + list + "[" + strings.Trim(podKeys().identity(list, item), `"`) + "]"
		at := fmt.Sprintf("%s/%d", pointer, i)
		if isContainerList(list) {
			delete(item, "name")
			addFields(fields, itemPath+".", at, item)
		} else {
			fields[itemPath] = Field{Pointer: at, Value: toJSON(item)}
		}
	}
}
