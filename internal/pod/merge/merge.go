// Package merge combines two descriptions of a pod. It holds the one set of rules for that.
//
// There are two directions. [PodOver] lays a template over a pod that fnrunner builds, and the template wins.
// [Under] lays defaults under a pod that somebody else wrote, and the pod wins. Both match the items of a list
// by the key that Kubernetes gives that list, such as a variable's name.
//
// The side that wins changes only the fields that it names. The one exception is [Yield]: a default that would
// contradict an explicit value, so that the pod could not start, moves just far enough to fit.
//
// [Diff] describes the result as a JSON Patch, for the webhook's answer.
package merge

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// An Object is a decoded JSON object. Unlike the API's types, it tells an absent field from a zero or null one.
type Object = map[string]any

// Objects returns the items of a JSON list that are objects.
func Objects(list any) []Object {
	items, _ := list.([]any)
	var objects []Object
	for _, item := range items {
		if fields, ok := item.(Object); ok {
			objects = append(objects, fields)
		}
	}
	return objects
}

func toObject(typed runtime.Object) Object {
	object, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(typed) // The API's types always convert.
	return object
}

func toJSON(value any) string {
	text, _ := json.Marshal(value) // Decoded JSON always encodes.
	return string(text)
}

// listKeys maps the name of a list to the field that identifies its items.
type listKeys map[string]string

var podKeys = sync.OnceValue(func() listKeys {
	return keysOf(reflect.TypeFor[corev1.PodSpec](), reflect.TypeFor[corev1.Container]())
})

// keysOf reads the keys from the API's own struct tags.
func keysOf(types ...reflect.Type) listKeys {
	keys := listKeys{}
	for _, holder := range types {
		for field := range holder.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			keys[name] = field.Tag.Get("patchMergeKey")
		}
	}
	return keys
}

// merges reports whether two lists of this name are combined. Otherwise one replaces the other.
// Kubernetes replaces tolerations and readinessGates, but each template layer should be able to add to them.
func (k listKeys) merges(list string) bool {
	return k[list] != "" || list == "tolerations" || list == "readinessGates"
}

// identity is equal for two items that stand for the same thing. In a list with no key, that is the whole item.
func (k listKeys) identity(list string, item Object) string {
	if key := k[list]; key != "" {
		return toJSON(item[key])
	}
	return toJSON(item)
}

func isContainerList(name string) bool { return name == "containers" || name == "initContainers" }
