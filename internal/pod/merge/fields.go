package merge

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Fields returns each value that Under treats as a unit, as JSON, by a path such as spec.containers[function].env[HOME].
func Fields(pod *corev1.Pod) map[string]string {
	values := map[string]string{}
	addFields(values, "", toObject(pod))
	return values
}

func addFields(values map[string]string, path string, fields Object) {
	for name, value := range fields {
		inner, isObject := value.(Object)
		switch items := Objects(value); {
		case isObject && slices.Contains(openObjects, name):
			addFields(values, path+name+".", inner)
		case podKeys()[name] != "" && len(items) > 0:
			addItems(values, path, name, items)
		default:
			values[path+name] = toJSON(value)
		}
	}
}

func addItems(values map[string]string, path, list string, items []Object) {
	for _, item := range items {
		at := path + list + "[" + strings.Trim(podKeys().identity(list, item), `"`) + "]"
		if isContainerList(list) {
			delete(item, "name")
			addFields(values, at+".", item)
		} else {
			values[at] = toJSON(item)
		}
	}
}
