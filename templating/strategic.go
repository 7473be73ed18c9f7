package templating

import (
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/kubectl-fnrunner/fnrunner/internal/pod/listmerge"
)

// Lists whose items are replaced whole: a value merged into a valueFrom, or a
// Secret into an emptyDir, would be invalid.
var wholeItems = []string{"env", "volumes", "volumeMounts"}

// A probe or a hook has exactly one of these.
var handlers = []string{"exec", "httpGet", "tcpSocket", "grpc", "sleep"}

// strategicMerge is apimachinery's merge, with the exceptions above, and with
// new items after the existing ones: order matters to init containers and env.
func strategicMerge(original, patch object, typed runtime.Object) (object, error) {
	schema, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil || patch == nil {
		return original, err
	}
	base := runtime.DeepCopyJSON(original)
	patch = runtime.DeepCopyJSON(patch)
	if err := prepare(base, patch, schema, ""); err != nil {
		return nil, err
	}
	merged, err := strategicpatch.StrategicMergeMapPatchUsingLookupPatchMeta(base, runtime.DeepCopyJSON(patch), schema)
	if err != nil {
		return nil, err
	}
	reorder(merged, original, patch, schema)
	return merged, nil
}

type keylessError struct{ path, key string }

func (e *keylessError) Error() string { return fmt.Sprintf("this item needs a %q", e.key) }

// prepare edits both sides so that the library's merge gives our result.
func prepare(base, patch object, schema strategicpatch.LookupPatchMeta, path string) error {
	for field, value := range patch {
		if slices.Contains(handlers, field) && base[field] == nil {
			for _, other := range handlers {
				delete(base, other)
			}
		}
		at := path + "." + field
		switch value := value.(type) {
		case object:
			if inner, _, err := schema.LookupPatchMetadataForStruct(field); err == nil {
				existing, _ := base[field].(object)
				if existing == nil && base != nil { // or the library would keep nulls and directives
					existing = object{}
					base[field] = existing
				}
				if err := prepare(existing, value, inner, at); err != nil {
					return err
				}
			}
		case []any:
			if listmerge.Accumulates(field) {
				patch[field] = union(base[field], value)
			} else if err := prepareList(base, field, value, schema, at); err != nil {
				return err
			}
		}
	}
	return nil
}

func prepareList(base object, field string, items []any, schema strategicpatch.LookupPatchMeta, path string) error {
	inner, meta, err := schema.LookupPatchMetadataForSlice(field)
	key := meta.GetPatchMergeKey()
	if err != nil || key == "" {
		return nil //nolint:nilerr // the merge itself reports a field that it does not know
	}
	for i, item := range objects(items) {
		at := fmt.Sprintf("%s[%d]", path, i)
		if item[key] == nil && item["$patch"] != "replace" {
			return &keylessError{path: at[1:], key: key}
		}
		existing := findItem(objects(base[field]), key, item[key])
		if existing != nil && slices.Contains(wholeItems, field) {
			clear(existing)
			existing[key] = item[key]
		}
		if err := prepare(existing, item, inner, at); err != nil {
			return err
		}
	}
	if base != nil && base[field] == nil {
		base[field] = []any{}
	}
	return nil
}

func union(existing any, added []any) []any {
	all, _ := existing.([]any)
	for _, item := range added {
		if fields, _ := item.(object); fields["$patch"] == "replace" {
			return slices.DeleteFunc(slices.Clone(added), func(other any) bool { return reflect.DeepEqual(other, item) })
		}
		if !slices.ContainsFunc(all, func(other any) bool { return reflect.DeepEqual(other, item) }) {
			all = append(all, item)
		}
	}
	return all
}

func reorder(merged, original, patch object, schema strategicpatch.LookupPatchMeta) {
	for field, value := range merged {
		switch value := value.(type) {
		case object:
			before, _ := original[field].(object)
			added, _ := patch[field].(object)
			if inner, _, err := schema.LookupPatchMetadataForStruct(field); err == nil && added != nil {
				reorder(value, before, added, inner)
			}
		case []any:
			inner, meta, err := schema.LookupPatchMetadataForSlice(field)
			key := meta.GetPatchMergeKey()
			before := objects(original[field])
			added := objects(patch[field])
			if err != nil || key == "" || findItem(added, "$patch", "replace") != nil {
				continue
			}
			order := slices.Concat(before, added)
			rank := func(item any) int {
				fields, _ := item.(object)
				return slices.IndexFunc(order, func(o object) bool { return o[key] == fields[key] })
			}
			slices.SortStableFunc(value, func(a, b any) int { return rank(a) - rank(b) })
			for _, item := range objects(value) {
				reorder(item, findItem(before, key, item[key]), findItem(added, key, item[key]), inner)
			}
		}
	}
}

func objects(list any) (found []object) {
	items, _ := list.([]any)
	for _, item := range items {
		if fields, ok := item.(object); ok {
			found = append(found, fields)
		}
	}
	return found
}

func findItem(items []object, key string, value any) object {
	if i := slices.IndexFunc(items, func(o object) bool { return o[key] == value }); i >= 0 {
		return items[i]
	}
	return nil
}
