package merge

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// openObjects are filled in field by field. Any other object, such as a probe, is the author's as a whole.
var openObjects = []string{
	"metadata", "labels", "annotations", "spec", "nodeSelector", "affinity",
	"securityContext", "capabilities", "resources", "requests", "limits",
}

// Under gives a pod the defaults that it lacks, after those have yielded to it. It replaces no value, and only appends to lists.
func Under(pod, defaults *corev1.Pod) {
	defaults = defaults.DeepCopy()
	Yield(defaults, pod)
	object := toObject(pod)
	underObject(object, toObject(defaults))
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(object, pod) // Every value comes from a pod.
}

func underObject(own, defaults Object) {
	for name, value := range defaults {
		inner, isObject := value.(Object)
		isOpen := isObject && slices.Contains(openObjects, name)
		switch {
		case value == nil || (isOpen && len(inner) == 0):
		case own[name] == nil:
			own[name] = value
		case isOpen:
			underObject(own[name].(Object), inner)
		case podKeys().merges(name) && len(Objects(value)) > 0: // A label can have a list's name.
			own[name] = underList(name, own[name].([]any), Objects(value))
		}
	}
}

func underList(name string, own []any, defaults []Object) []any {
	existing := map[string]Object{}
	for _, item := range slices.Backward(Objects(own)) {
		existing[podKeys().identity(name, item)] = item
	}
	for _, item := range defaults {
		same, exists := existing[podKeys().identity(name, item)]
		if !exists {
			own = append(own, item)
		} else if isContainerList(name) {
			underObject(same, item)
		}
	}
	return own
}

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
		at := memberPointer(pointer, name)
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
