package templating

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A decoder reads YAML against an API type. The usual decoders either drop an
// unknown field in silence or refuse the document, and neither knows the line.
type decoder struct {
	source   string
	warnings []string
	errs     []error
}

func (d *decoder) describe(at *yaml.Node, path, problem string) string {
	parts := []string{d.source}
	if at != nil && at.Line > 0 {
		parts = append(parts, fmt.Sprintf("line %d", at.Line))
	}
	if path != "" {
		parts = append(parts, path)
	}
	return strings.Join(append(parts, problem), ": ")
}

func (d *decoder) warn(at *yaml.Node, path, problem string) {
	d.warnings = append(d.warnings, d.describe(at, path, problem))
}

func (d *decoder) fail(at *yaml.Node, path, problem string) {
	d.errs = append(d.errs, errors.New(d.describe(at, path, problem)))
}

func (d *decoder) err() error { return errors.Join(d.errs...) }

// decode returns JSON that unmarshals into typ, or records why there is none.
func (d *decoder) decode(n *yaml.Node, typ reflect.Type, path string) any {
	if yamlnode.IsNull(n) {
		return nil
	}
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if target, ok := reflect.New(typ).Interface().(json.Unmarshaler); ok { // quantities, ports, times
		return d.custom(n, target, typ, path)
	}
	want := yaml.ScalarNode
	wanted := "a single value"
	switch typ.Kind() {
	case reflect.Struct, reflect.Map:
		want = yaml.MappingNode
		wanted = "a mapping (key: value)"
	case reflect.Slice:
		want = yaml.SequenceNode
		wanted = "a list (- item)"
	}
	switch {
	case n.Kind != want:
		d.fail(n, path, "this must be "+wanted)
		return nil
	case want == yaml.MappingNode:
		return d.mapping(n, typ, path)
	case want == yaml.SequenceNode:
		items := []any{}
		for i, item := range n.Content {
			if value := d.decode(item, typ.Elem(), fmt.Sprintf("%s[%d]", path, i)); value != nil {
				items = append(items, value)
			}
		}
		return items
	}
	return d.scalar(n, typ, path)
}

// custom decodes a type that reads its own JSON. The value has only JSON's types, as a patch must.
func (d *decoder) custom(n *yaml.Node, target json.Unmarshaler, typ reflect.Type, path string) any {
	var value any
	err := n.Decode(&value)
	text, _ := json.Marshal(value) // the target refuses an empty text
	if err != nil || target.UnmarshalJSON(text) != nil || utiljson.Unmarshal(text, &value) != nil {
		d.fail(n, path, fmt.Sprintf("%q is not a valid %s", n.Value, strings.ToLower(typ.Name())))
		return nil
	}
	return value
}

func (d *decoder) scalar(n *yaml.Node, typ reflect.Type, path string) any {
	if typ.Kind() == reflect.String {
		if n.ShortTag() != yaml.NodeTagString {
			d.warn(n, path, fmt.Sprintf("%s should be in quotes, and was taken as the string %q", n.Value, n.Value))
		}
		return n.Value
	}
	value := reflect.New(typ)
	if err := n.Decode(value.Interface()); err != nil || n.ShortTag() == yaml.NodeTagFloat {
		wanted := "a whole number, without quotes"
		if typ.Kind() == reflect.Bool {
			wanted = "true or false, without quotes"
		}
		d.fail(n, path, fmt.Sprintf("%q must be %s", n.Value, wanted))
	}
	if value.Elem().CanInt() {
		return value.Elem().Int()
	}
	return value.Elem().Interface()
}

func (d *decoder) mapping(n *yaml.Node, typ reflect.Type, path string) object {
	result := object{}
	fields := jsonFields(typ)
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0].Value
		value := pair[1]
		at := strings.TrimPrefix(path+"."+key, ".")
		field, known := fields[key]
		switch {
		case key == "$patch" && (value.Value == "delete" || value.Value == "replace"):
			result[key] = value.Value
			continue
		case typ.Kind() == reflect.Map:
			field = typ.Elem()
		case !known:
			names := slices.Sorted(maps.Keys(fields))
			i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, key) })
			if i < 0 {
				d.warn(pair[0], at, "there is no such field, so it has no effect"+suggestion(key, names))
				continue
			}
			key = names[i]
			field = fields[names[i]]
			d.warn(pair[0], at, fmt.Sprintf("the field is spelt %q, and was read as that", key))
			if _, twice := result[key]; twice || yamlnode.Get(n, key) != nil {
				d.fail(pair[0], at, fmt.Sprintf("%q is given twice; remove one", key))
			}
		}
		// Only a written null removes a field. "securityContext:" alone must not.
		if !yamlnode.IsNull(value) || value.Value != "" {
			result[key] = d.decode(value, field, at)
		} else if typ.Kind() == reflect.Map && field.Kind() == reflect.String {
			result[key] = ""
		}
	}
	return result
}

// jsonFields returns a struct's fields by their names in JSON.
func jsonFields(typ reflect.Type) map[string]reflect.Type {
	fields := map[string]reflect.Type{}
	if typ.Kind() != reflect.Struct {
		return fields
	}
	for field := range typ.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = field.Type
		} else if field.Anonymous {
			maps.Copy(fields, jsonFields(field.Type))
		}
	}
	return fields
}

func suggestion(word string, names []string) string {
	best := ""
	least := 3
	for _, name := range names {
		if n := distance(strings.ToLower(word), strings.ToLower(name)); n < least {
			best = fmt.Sprintf("; did you mean %q?", name)
			least = n
		}
	}
	return best
}

// distance counts the letters to add, remove or change to get from a to b.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			above := row[j+1]
			row[j+1] = min(diagonal, row[j]+1, above+1)
			diagonal = above
		}
	}
	return row[len(b)]
}
