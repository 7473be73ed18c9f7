package merge

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// directive is the key with which a strategic merge patch asks to "delete" or "replace" what is below it.
const directive = "$patch"

var (
	// wholeItemLists have their items replaced whole. A value merged into a valueFrom, or a Secret
	// into an emptyDir, would be invalid.
	wholeItemLists = []string{"env", "volumes", "volumeMounts"}
	// handlers are the fields of which a probe or a lifecycle hook has exactly one.
	handlers = []string{"exec", "httpGet", "tcpSocket", "grpc", "sleep"}
)

// A MissingKeyError is a list item in a patch that lacks the field by which it would be matched.
type MissingKeyError struct {
	// Path is the item's, such as spec.containers[0].
	Path string
	Key  string
}

func (e *MissingKeyError) Error() string { return fmt.Sprintf("this item needs a %q", e.Key) }

// PodOver applies a strategic merge patch to a pod. It changes neither argument.
//
// It differs from Kubernetes' own merge where that would surprise a template's author: new items follow the
// existing ones, since order matters to init containers and variables; a handler replaces the one below it;
// and some lists accumulate or have their items replaced whole.
func PodOver(base *corev1.Pod, patch Object) (Object, error) {
	return podKeys().overObject("", toObject(base), patch)
}

// ServiceOver is PodOver for a Service.
func ServiceOver(base *corev1.Service, patch Object) (Object, error) {
	return keysOf(reflect.TypeFor[corev1.ServiceSpec]()).overObject("", toObject(base), patch)
}

// overObject takes a nil base for an object that only the patch has.
func (k listKeys) overObject(path string, base, patch Object) (Object, error) {
	if patch[directive] != nil {
		base = nil
	}
	merged := Object{}
	maps.Copy(merged, base)
	for _, handler := range handlers {
		if _, isSet := patch[handler].(Object); isSet {
			maps.DeleteFunc(merged, func(name string, _ any) bool { return name != handler && slices.Contains(handlers, name) })
		}
	}
	for _, name := range slices.Sorted(maps.Keys(patch)) {
		var err error
		switch value := patch[name].(type) {
		case Object:
			existing, _ := base[name].(Object)
			merged[name], err = k.overObject(path+name+".", existing, value)
		case []any:
			merged[name], err = k.overList(path, name, base, value)
		default:
			merged[name] = value
		}
		if err != nil {
			return nil, err
		}
		if name == directive || patch[name] == nil || directiveOf(patch[name]) == "delete" {
			delete(merged, name)
		}
	}
	return merged, nil
}

// overList merges a patch's list into the list of that name in parent.
func (k listKeys) overList(path, name string, parent Object, patch []any) ([]any, error) {
	isReplaced := slices.ContainsFunc(patch, func(item any) bool { return directiveOf(item) == "replace" })
	isMerged := parent != nil && k.merges(name) && !isReplaced
	merged := []any{}
	if isMerged {
		merged = k.withoutDeleted(name, parent[name], patch)
	}
	positions := map[string]int{}
	for i, item := range Objects(merged) {
		positions[k.identity(name, item)] = i
	}
	for i, item := range patch {
		fields, isObject := item.(Object)
		if !isObject {
			merged = append(merged, item)
			continue
		}
		at := fmt.Sprintf("%s%s[%d]", path, name, i)
		if key := k[name]; key != "" && fields[key] == nil && fields[directive] != "replace" {
			return nil, &MissingKeyError{Path: at, Key: key}
		}
		if fields[directive] != nil {
			continue
		}
		identity := k.identity(name, fields)
		position, exists := positions[identity]
		if !exists || !isMerged {
			position = len(merged)
			positions[identity] = position
			merged = append(merged, nil)
		}
		existing, _ := merged[position].(Object)
		if slices.Contains(wholeItemLists, name) {
			existing = nil
		}
		var err error
		if merged[position], err = k.overObject(at+".", existing, fields); err != nil {
			return nil, err
		}
	}
	return merged, nil
}

// withoutDeleted returns the items of base that the patch does not ask to delete.
func (k listKeys) withoutDeleted(name string, base any, patch []any) []any {
	isDeleted := map[string]bool{}
	for _, item := range Objects(patch) {
		if item[directive] == "delete" {
			item = maps.Clone(item)
			delete(item, directive)
			isDeleted[k.identity(name, item)] = true
		}
	}
	kept := []any{}
	for _, item := range Objects(base) {
		if !isDeleted[k.identity(name, item)] {
			kept = append(kept, item)
		}
	}
	return kept
}

func directiveOf(value any) any {
	fields, _ := value.(Object)
	return fields[directive]
}
