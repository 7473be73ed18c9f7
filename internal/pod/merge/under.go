package merge

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// openObjects are filled in field by field. Any other object, such as a probe, is the author's as a whole.
var openObjects = []string{
	"metadata", "labels", "annotations", "spec", "nodeSelector", "affinity",
	"securityContext", "capabilities", "resources", "requests", "limits",
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Pointer returns the JSON Pointer (RFC 6901) of a member of the object at parent.
func Pointer(parent, name string) string { return parent + "/" + pointerEscaper.Replace(name) }

// An Addition is a value that a pod lacks, as the "add" operation of a JSON Patch would supply it.
type Addition struct {
	Pointer string
	Value   any
}

// Under returns what must be added to give a pod the defaults that it lacks, after those have yielded to it.
// No Addition replaces a value, so the author's fields survive, even those that our API types do not know.
func Under(pod, defaults *corev1.Pod) []Addition {
	defaults = defaults.DeepCopy()
	Yield(defaults, pod)
	return underObject("", toObject(pod), toObject(defaults))
}

func underObject(pointer string, own, defaults Object) []Addition {
	var additions []Addition
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		at := Pointer(pointer, name)
		inner, isObject := defaults[name].(Object)
		isOpen := isObject && slices.Contains(openObjects, name)
		switch {
		case defaults[name] == nil || (isOpen && len(inner) == 0):
		case own[name] == nil:
			additions = append(additions, Addition{Pointer: at, Value: defaults[name]})
		case isOpen:
			existing, _ := own[name].(Object)
			additions = append(additions, underObject(at, existing, inner)...)
		case podKeys().merges(name):
			additions = append(additions, underList(at, name, Objects(own[name]), Objects(defaults[name]))...)
		}
	}
	return additions
}

func underList(pointer, name string, own, defaults []Object) []Addition {
	positions := map[string]int{}
	for i, item := range slices.Backward(own) {
		positions[podKeys().identity(name, item)] = i
	}
	var additions []Addition
	for _, item := range defaults {
		i, exists := positions[podKeys().identity(name, item)]
		if !exists {
			additions = append(additions, Addition{Pointer: pointer + "/-", Value: item})
		} else if isContainerList(name) {
			additions = append(additions, underObject(fmt.Sprintf("%s/%d", pointer, i), own[i], item)...)
		}
	}
	return additions
}
