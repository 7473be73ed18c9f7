package yamlnode

import (
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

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
