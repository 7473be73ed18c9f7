package yamlnode

import (
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// LineOfField returns the line in original of a field that a function names in current, which is
// that tree after some edits. For a field that original lacks, it is the line of the nearest one around it.
//
// Functions agree on no syntax, so it takes a.b[0].c, a.b.0.c, a.b[name=x].c, a['dotted.key'], a.dotted.key and /a/b/0.
func LineOfField(original, current *yaml.Node, path string) int {
	line := original.Line
	if entries := Entries(original); len(entries) > 0 {
		line = entries[0].Line
	}
	rest := strings.TrimPrefix(fromPointer(path), "$")
	for rest != "" {
		var at *yaml.Node
		rest = strings.TrimPrefix(rest, ".")
		if Target(original).Kind == yaml.SequenceNode {
			var selector string
			selector, rest = cutSegment(rest)
			current = selectItem(current, selector)
			at = counterpart(Target(original), current, selector)
			original = at
		} else {
			at, original, rest = cutKey(original, rest)
		}
		if at == nil {
			break
		}
		if at != original {
			current = Get(current, Target(at).Value)
		}
		line = at.Line
	}
	return line
}

// fromPointer turns a JSON pointer into a path with brackets, and leaves any other alone.
func fromPointer(path string) string {
	pointer, ok := strings.CutPrefix(path, "/")
	if !ok {
		return path
	}
	return "[" + strings.NewReplacer("/", "][", "~1", "/", "~0", "~").Replace(pointer) + "]"
}

// cutSegment returns what stands in the first brackets, or before the first dot or bracket.
func cutSegment(path string) (segment, rest string) {
	if inner, ok := strings.CutPrefix(path, "["); ok {
		segment, rest, _ = strings.Cut(inner, "]")
		return strings.Trim(segment, `'"`), rest
	}
	end := strings.IndexAny(path+".", ".[")
	return path[:end], path[end:]
}

// cutKey returns the mapping's entry with the longest key that the path begins with.
func cutKey(mapping *yaml.Node, path string) (key, value *yaml.Node, rest string) {
	segment, afterSegment := cutSegment(path)
	for pair := range slices.Chunk(Entries(mapping), 2) {
		name := Target(pair[0]).Value
		after, isPrefix := strings.CutPrefix(path, name)
		if name == segment {
			after = afterSegment
		} else if !isPrefix || (after != "" && after[0] != '.' && after[0] != '[') {
			continue
		}
		if key == nil || len(after) < len(rest) {
			key = pair[0]
			value = pair[1]
			rest = after
		}
	}
	return key, value, rest
}

// selectItem takes an index, KEY=VALUE or a name. It returns nil if the list has no such item.
func selectItem(list *yaml.Node, selector string) *yaml.Node {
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
	i := slices.IndexFunc(list.Content, func(item *yaml.Node) bool { return Text(item, key) == strings.Trim(value, `'"`) })
	if i < 0 {
		return nil
	}
	return list.Content[i]
}

// counterpart finds an item in the list as it was, by name if it has one: an edit may have put another before it.
func counterpart(list, item *yaml.Node, selector string) *yaml.Node {
	if slices.Contains(list.Content, item) {
		return item
	}
	if name := Text(item, "name"); name != "" {
		return selectItem(list, "name="+name)
	}
	return selectItem(list, selector)
}
