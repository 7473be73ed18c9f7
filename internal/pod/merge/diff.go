package merge

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// An Operation is one step of a JSON Patch (RFC 6902).
type Operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value,omitempty"`
}

// Diff returns the JSON Patch that turns one pod into another. It is safe to apply to JSON with fields that
// our API types do not know: it names only the fields that differ, and never turns one item of a list into another.
// A general JSON diff would do that after a removal, and so move one item's unknown fields to the next.
func Diff(before, after *corev1.Pod) []Operation {
	return diffObject("", toObject(before), toObject(after))
}

func diffObject(pointer string, before, after Object) []Operation {
	var ops []Operation
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if before[name] != nil && after[name] == nil {
			ops = append(ops, Operation{Op: "remove", Path: memberPointer(pointer, name)})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		at := memberPointer(pointer, name)
		was, wasObject := before[name].(Object)
		switch items := Objects(before[name]); {
		case after[name] == nil || reflect.DeepEqual(before[name], after[name]):
		case wasObject:
			ops = append(ops, diffObject(at, was, after[name].(Object))...)
		case len(items) > 0:
			ops = append(ops, diffList(at, items, Objects(after[name]))...)
		default:
			ops = append(ops, add(at, after[name]))
		}
	}
	return ops
}

// diffList pairs items by name and in order. It removes an item that has no partner, and appends the new ones.
// Containers are paired by position, since one may have been renamed.
func diffList(pointer string, before, after []Object) []Operation {
	var ops []Operation
	kept := 0
	for _, item := range before {
		at := fmt.Sprintf("%s/%d", pointer, kept)
		if kept < len(after) && (item["name"] == after[kept]["name"] || pointer == "/spec/containers") {
			ops = append(ops, diffObject(at, item, after[kept])...)
			kept++
		} else {
			ops = append(ops, Operation{Op: "remove", Path: at})
		}
	}
	for _, item := range after[kept:] {
		ops = append(ops, add(pointer+"/-", item))
	}
	return ops
}

// add returns the operation that sets a member of an object, or appends to a list if the path ends in "-".
func add(path string, value any) Operation {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // Patches are also printed for people to read.
	_ = encoder.Encode(value)    // Decoded JSON always encodes.
	return Operation{Op: "add", Path: path, Value: bytes.TrimSpace(text.Bytes())}
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// memberPointer returns the JSON Pointer (RFC 6901) of a member of the object at parent.
func memberPointer(parent, name string) string { return parent + "/" + pointerEscaper.Replace(name) }
