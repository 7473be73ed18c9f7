package yamlnode

import (
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// maxFieldPath is the number of bytes of a field's path that Line follows.
const maxFieldPath = 4096

// A FieldFinder finds the lines of the fields that functions name in their results. It indexes each mapping and list
// that it visits, so the trees must not change. The zero value is ready for use.
type FieldFinder struct {
	mappings map[*yaml.Node]map[string][]*yaml.Node
	lists    map[*yaml.Node]*listIndex
}

// A listIndex holds a list's items, and the first item with each key and value.
type listIndex struct {
	members map[*yaml.Node]bool
	byField map[keyValue]*yaml.Node
}

type keyValue struct{ key, value string }

// Line returns the line in original of the field at a path in current, which is the same tree after some edits. If
// original lacks the field, Line returns the line of its nearest parent.
//
// Functions agree on no syntax for paths, so Line accepts a.b[0].c, a.b.0.c, a.b[name=x].c, a['dotted.key'],
// a.dotted.key and /a/b/0.
func (f *FieldFinder) Line(original, current *yaml.Node, path string) int {
	line := original.Line
	if len(original.Content) > 0 {
		line = original.Content[0].Line
	}
	rest := strings.TrimPrefix(fromPointer(path[:min(len(path), maxFieldPath)]), "$")
	for rest != "" {
		var at *yaml.Node
		rest = strings.TrimPrefix(rest, ".")
		if Target(original).Kind == yaml.SequenceNode {
			var selector string
			selector, rest = cutSegment(rest)
			current = f.selectItem(current, selector)
			at = f.counterpart(Target(original), current, selector)
			original = at
		} else {
			at, original, rest = f.cutKey(original, rest)
		}
		if at == nil {
			break
		}
		if at != original {
			_, current = f.entry(current, Target(at).Value)
		}
		line = at.Line
	}
	return line
}

// fromPointer turns a JSON pointer into a path with brackets, and returns any other path as it is.
func fromPointer(path string) string {
	pointer, ok := strings.CutPrefix(path, "/")
	if !ok {
		return path
	}
	return "[" + strings.NewReplacer("/", "][", "~1", "/", "~0", "~").Replace(pointer) + "]"
}

// cutSegment splits off a path's first segment: the text in brackets, or that before the first dot or bracket.
func cutSegment(path string) (segment, rest string) {
	if inner, ok := strings.CutPrefix(path, "["); ok {
		segment, rest, _ = strings.Cut(inner, "]")
		return strings.Trim(segment, `'"`), rest
	}
	end := strings.IndexAny(path+".", ".[")
	return path[:end], path[end:]
}

// entry returns the key and the value of a mapping's entry, or nil twice if there is none.
func (f *FieldFinder) entry(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	if f.mappings == nil {
		f.mappings = map[*yaml.Node]map[string][]*yaml.Node{}
	}
	if f.mappings[mapping] == nil {
		f.mappings[mapping] = map[string][]*yaml.Node{}
		for pair := range slices.Chunk(Entries(mapping), 2) {
			f.mappings[mapping][Target(pair[0]).Value] = pair
		}
	}
	pair := f.mappings[mapping][name]
	if pair == nil {
		return nil, nil
	}
	return pair[0], pair[1]
}

// cutKey returns the mapping's entry with the longest key that the path begins with, and the rest of the path.
func (f *FieldFinder) cutKey(mapping *yaml.Node, path string) (key, value *yaml.Node, rest string) {
	segment, afterSegment := cutSegment(path)
	for end := len(path); end > len(path)-len(afterSegment); end = strings.LastIndexAny(path[:end], ".[") {
		key, value = f.entry(mapping, path[:end])
		if key != nil {
			return key, value, path[end:]
		}
	}
	key, value = f.entry(mapping, segment)
	return key, value, afterSegment
}

func (f *FieldFinder) index(list *yaml.Node) *listIndex {
	if f.lists == nil {
		f.lists = map[*yaml.Node]*listIndex{}
	}
	if f.lists[list] != nil {
		return f.lists[list]
	}
	index := &listIndex{members: map[*yaml.Node]bool{}, byField: map[keyValue]*yaml.Node{}}
	for _, item := range slices.Backward(list.Content) {
		index.members[item] = true
		for pair := range slices.Chunk(Entries(item), 2) {
			index.byField[keyValue{key: Target(pair[0]).Value, value: Text(pair[1])}] = item
		}
	}
	f.lists[list] = index
	return index
}

// selectItem returns the item of a list that an index, KEY=VALUE or a name selects, or nil.
func (f *FieldFinder) selectItem(list *yaml.Node, selector string) *yaml.Node {
	list = Target(list)
	if list == nil || list.Kind != yaml.SequenceNode {
		return nil
	}
	if index, err := strconv.Atoi(selector); err == nil && index >= 0 && index < len(list.Content) {
		return list.Content[index]
	}
	key, value, hasKey := strings.Cut(selector, "=")
	if !hasKey {
		key = "name"
		value = selector
	}
	return f.index(list).byField[keyValue{key: key, value: strings.Trim(value, `'"`)}]
}

// counterpart finds an item of the edited list in the original list. It goes by the item's name if it has one, since an
// edit may have shifted the indexes.
func (f *FieldFinder) counterpart(list, item *yaml.Node, selector string) *yaml.Node {
	if f.index(list).members[item] {
		return item
	}
	if _, name := f.entry(item, "name"); Text(name) != "" {
		return f.selectItem(list, "name="+Text(name))
	}
	return f.selectItem(list, selector)
}

// A Step is one part of a field's path: a mapping's Key, or a list's Index if Key is "".
type Step struct {
	Key   string
	Index int
}

// ParsePath reads a path such as spec.containers[0].name.
func ParsePath(path string) []Step {
	var steps []Step
	for part := range strings.FieldsFuncSeq(path, func(char rune) bool { return char == '.' || char == '[' }) {
		digits, bracketed := strings.CutSuffix(part, "]")
		if index, err := strconv.Atoi(digits); err == nil && bracketed && index >= 0 {
			steps = append(steps, Step{Index: index})
		} else {
			steps = append(steps, Step{Key: part})
		}
	}
	return steps
}

// Child returns the value or the item that the step selects, or nil. It ignores the letter case of keys.
func (s Step) Child(n *yaml.Node) *yaml.Node {
	n = Target(n)
	if s.Key == "" && n.Kind == yaml.SequenceNode && s.Index < len(n.Content) {
		return n.Content[s.Index]
	}
	entries := Entries(n)
	for i := 0; s.Key != "" && i < len(entries); i += 2 {
		if strings.EqualFold(entries[i].Value, s.Key) {
			return entries[i+1]
		}
	}
	return nil
}

// Nearest returns a field, or its nearest parent if the field is absent. An error about the field names that node's
// line.
func Nearest(n *yaml.Node, steps []Step) *yaml.Node {
	for _, step := range steps {
		child := step.Child(n)
		if child == nil {
			break
		}
		n = child
	}
	return n
}
