package yamlnode

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A Problem is a mistake in one field of a document.
type Problem struct {
	// Node is the key or the value that is wrong. It gives the line.
	Node *yaml.Node
	// Field is the path to it, such as spec.containers[0].name.
	Field string
	Text  string
}

// A Decoder reads YAML trees against Go types with json tags, and collects every mistake with its line.
// The usual decoders either drop an unknown field silently or stop at the first, and neither knows the line.
//
// A field of type any may hold anything, and is not decoded.
type Decoder struct {
	// Strict makes an unknown or miscapitalised field an error. Without it the tree is read as a strategic
	// merge patch: such a field gives a warning, "$patch" is allowed, and null items of a list are dropped.
	Strict bool

	Warnings []Problem
	Errors   []Problem
}

// Decode fills in the value that target points to. A field with an error keeps its zero value.
func (d *Decoder) Decode(n *yaml.Node, target any) {
	text, err := json.Marshal(d.JSON(n, reflect.TypeOf(target)))
	if err := cmp.Or(err, json.Unmarshal(text, target)); err != nil {
		d.fail(n, "", "%v", err)
	}
}

// JSON returns the tree as decoded JSON that fits typ. Unlike a Go value, that tells an absent field from a null one.
func (d *Decoder) JSON(n *yaml.Node, typ reflect.Type) any { return d.value(n, typ, "") }

func (d *Decoder) warn(at *yaml.Node, field, format string, args ...any) {
	d.Warnings = append(d.Warnings, Problem{Node: at, Field: field, Text: fmt.Sprintf(format, args...)})
}

func (d *Decoder) fail(at *yaml.Node, field, format string, args ...any) {
	d.Errors = append(d.Errors, Problem{Node: at, Field: field, Text: fmt.Sprintf(format, args...)})
}

func (d *Decoder) value(n *yaml.Node, typ reflect.Type, field string) any {
	n = Target(n)
	for typ.Kind() == reflect.Pointer {
		typ = typ.Elem()
	}
	if IsNull(n) || typ.Kind() == reflect.Interface {
		return nil
	}
	target := reflect.New(typ).Interface()
	if unmarshaler, ok := target.(json.Unmarshaler); ok {
		return d.customJSON(n, unmarshaler, typ, field)
	}
	unmarshaler, isText := target.(encoding.TextUnmarshaler)
	switch {
	case !isText && (typ.Kind() == reflect.Struct || typ.Kind() == reflect.Map):
		return d.mapping(n, typ, field)
	case !isText && typ.Kind() == reflect.Slice:
		return d.list(n, typ, field)
	case n.Kind != yaml.ScalarNode:
		d.fail(n, field, "this must be a single value")
		return nil
	case !isText:
		return d.scalar(n, typ, field)
	}
	if err := unmarshaler.UnmarshalText([]byte(n.Value)); err != nil {
		d.fail(n, field, "%v", err)
		return nil
	}
	return n.Value
}

// customJSON decodes a type that reads its own JSON, such as a quantity, a port or a time.
func (d *Decoder) customJSON(n *yaml.Node, target json.Unmarshaler, typ reflect.Type, field string) any {
	var value any
	err := n.Decode(&value)
	text, _ := json.Marshal(value) // On an error the text is empty, which the target refuses.
	if err != nil || target.UnmarshalJSON(text) != nil || utiljson.Unmarshal(text, &value) != nil {
		d.fail(n, field, "%q is not a valid %s", n.Value, strings.ToLower(typ.Name()))
		return nil
	}
	return value
}

func (d *Decoder) scalar(n *yaml.Node, typ reflect.Type, field string) any {
	if typ.Kind() == reflect.String {
		if n.ShortTag() != yaml.NodeTagString {
			d.warn(n, field, "%s should be in quotes, and was taken as the string %[1]q", n.Value)
		}
		return n.Value
	}
	value := reflect.New(typ)
	if err := n.Decode(value.Interface()); err != nil || n.ShortTag() == yaml.NodeTagFloat {
		wanted := "a whole number"
		if typ.Kind() == reflect.Bool {
			wanted = "true or false"
		}
		d.fail(n, field, "%q must be %s, without quotes", n.Value, wanted)
		return nil
	}
	if value.Elem().CanInt() {
		return value.Elem().Int()
	}
	return value.Elem().Interface()
}

func (d *Decoder) list(n *yaml.Node, typ reflect.Type, field string) any {
	if n.Kind != yaml.SequenceNode {
		d.fail(n, field, "this must be a list (- item)")
		return nil
	}
	items := []any{}
	for i, item := range n.Content {
		value := d.value(item, typ.Elem(), fmt.Sprintf("%s[%d]", field, i))
		if value != nil || d.Strict {
			items = append(items, value)
		}
	}
	return items
}

func (d *Decoder) mapping(n *yaml.Node, typ reflect.Type, parent string) any {
	if n.Kind != yaml.MappingNode {
		d.fail(n, parent, "this must be a mapping (key: value)")
		return nil
	}
	result := map[string]any{}
	fields := jsonFields(typ)
	for pair := range slices.Chunk(Entries(n), 2) {
		key := Target(pair[0])
		value := Target(pair[1])
		name := key.Value
		field := strings.TrimPrefix(parent+"."+name, ".")
		valueType := fields[name]
		switch {
		case !d.Strict && name == "$patch" && (value.Value == "delete" || value.Value == "replace"):
			result[name] = value.Value
			continue
		case typ.Kind() == reflect.Map:
			valueType = typ.Elem()
		case valueType == nil:
			name = d.unknownField(key, field, slices.Sorted(maps.Keys(fields)))
			if name == "" {
				continue
			}
			valueType = fields[name]
			if _, twice := result[name]; twice || Get(n, name) != nil {
				d.fail(key, field, "%q is given twice; remove one", name)
			}
		}
		// In a patch, only a written null removes a field. A key with no value, as in "securityContext:", must not.
		if !IsNull(value) || value.Value != "" {
			result[name] = d.value(value, valueType, field)
		} else if typ.Kind() == reflect.Map && valueType.Kind() == reflect.String {
			result[name] = ""
		}
	}
	return result
}

// unknownField reports a key that is none of names. It returns the name to read the key as, or "" to skip it.
func (d *Decoder) unknownField(key *yaml.Node, field string, names []string) string {
	closest := Closest(key.Value, names...)
	hint := ""
	if closest != "" {
		hint = fmt.Sprintf("; did you mean %q?", closest)
	}
	switch {
	case d.Strict && closest == "":
		d.fail(key, field, "there is no such field; the fields here are %s", strings.Join(names, ", "))
	case d.Strict:
		d.fail(key, field, "there is no such field%s", hint)
	case closest != "" && strings.EqualFold(closest, key.Value):
		d.warn(key, field, "the field is spelt %q, and was read as that", closest)
		return closest
	default:
		d.warn(key, field, "there is no such field, so it has no effect%s", hint)
	}
	return ""
}

// jsonFields returns the types of a struct's fields by their names in JSON.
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

// Closest returns the name that word most likely misspells, or "" if each is more than two edits away. It ignores case.
func Closest(word string, names ...string) string {
	closest := ""
	least := 3
	for _, name := range names {
		if edits := editDistance(strings.ToLower(word), strings.ToLower(name)); edits < least {
			closest = name
			least = edits
		}
	}
	return closest
}

// editDistance counts the letters to add, remove or change to get from a to b.
func editDistance(a, b string) int {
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
