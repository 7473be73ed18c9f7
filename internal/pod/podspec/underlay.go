package podspec

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/listmerge"
	"github.com/kubectl-fnrunner/fnrunner/templating"
)

// An object is decoded JSON, in which a field that is absent differs from one that is zero.
type object = map[string]any

var (
	// openObjects are filled in field by field. Any other value, such as a probe, is the author's as a whole.
	openObjects = []string{
		"metadata", "labels", "annotations", "spec", "nodeSelector", "affinity",
		"securityContext", "capabilities", "resources", "requests", "limits",
	}
	pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")
)

func isContainerList(name string) bool { return name == "containers" || name == "initContainers" }

func objectsIn(list any) []object {
	items, _ := list.([]any)
	var objects []object
	for _, item := range items {
		if fields, ok := item.(object); ok {
			objects = append(objects, fields)
		}
	}
	return objects
}

func encode[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // the API's types always encode
	return text
}

func add[T any](path string, value T) templating.Operation {
	return templating.Operation{Op: "add", Path: path, Value: encode(value)}
}

// underlay returns the operations that give a pod the defaults that it lacks. None
// replaces a value, so the author's fields survive, even those that our types do not know.
func underlay(pod, defaults *corev1.Pod) []templating.Operation {
	has, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(pod) // the API's types always convert
	wants, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(defaults)
	return underlayObject("", has, wants)
}

func underlayObject(path string, has, wants object) []templating.Operation {
	var ops []templating.Operation
	for _, name := range slices.Sorted(maps.Keys(wants)) {
		at := path + "/" + pointerEscaper.Replace(name)
		wanted, isObject := wants[name].(object)
		existing, _ := has[name].(object)
		isOpen := isObject && slices.Contains(openObjects, name)
		switch {
		case wants[name] == nil || (isOpen && len(wanted) == 0):
		case has[name] == nil:
			ops = append(ops, add(at, wants[name]))
		case isOpen:
			ops = append(ops, underlayObject(at, existing, wanted)...)
		case listmerge.Key(name) != "" || listmerge.Accumulates(name):
			ops = append(ops, underlayList(at, name, objectsIn(has[name]), objectsIn(wants[name]))...)
		}
	}
	return ops
}

func underlayList(path, name string, has, wants []object) []templating.Operation {
	var ops []templating.Operation
	key := listmerge.Key(name)
	for _, wanted := range wants {
		i := slices.IndexFunc(has, func(item object) bool {
			return reflect.DeepEqual(item, wanted) || (key != "" && item[key] == wanted[key])
		})
		if i < 0 {
			ops = append(ops, add(path+"/-", wanted))
		} else if isContainerList(name) {
			ops = append(ops, underlayObject(fmt.Sprintf("%s/%d", path, i), has[i], wanted)...)
		}
	}
	return ops
}
