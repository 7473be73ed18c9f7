package yamledit

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// An entry is the lines of a mapping's key and value, or of a list's item.
type entry struct {
	key, value *yaml.Node
	// These are indexes of lines. The entry itself is [start, end), and the comments directly above it begin at head.
	// The gap [end, next) holds the blank lines and comments up to the next entry's head.
	head, start, end, next int
}

// entries finds the lines of each entry of a block that lies in lines[lo:hi], and the entries' column.
func (s *splicer) entries(n *yaml.Node, lo, hi int) (entries []entry, column int, ok bool) {
	column = -1
	earliest := lo
	for key, value := range pairs(n) {
		var line int
		if key != nil {
			line = key.Line - s.first
		} else {
			line = s.nextItem(earliest, hi, column)
		}
		if line < earliest || line >= hi {
			return nil, 0, false
		}
		column = indent(s.lines[line])
		if key != nil && column != key.Column-1 {
			return nil, 0, false
		}
		entries = append(entries, entry{key: key, value: value, start: line})
		earliest = line + 1
	}
	s.delimit(entries, column, lo, hi)
	return entries, column, true
}

// nextItem returns the next line that has a dash in the column, or hi if none has. The column -1 matches any.
func (s *splicer) nextItem(line, hi, column int) int {
	for ; line < hi; line++ {
		if isItem(s.lines[line]) && (column < 0 || indent(s.lines[line]) == column) {
			break
		}
	}
	return line
}

// delimit sets each entry's head, end and next from its start.
func (s *splicer) delimit(entries []entry, column, lo, hi int) {
	floor := lo
	for i := range entries {
		e := &entries[i]
		e.head = e.start
		for e.head > floor && isComment(s.lines[e.head-1]) && indent(s.lines[e.head-1]) <= column {
			e.head--
		}
		e.end = hi
		e.next = hi
		if i+1 < len(entries) {
			e.end = entries[i+1].start
		}
		for e.end > e.start+1 && isFiller(s.lines[e.end-1], e.value, column) {
			e.end--
		}
		floor = e.end
		if i > 0 {
			entries[i-1].next = e.head
		}
	}
}

// isFiller reports whether a line after a value is a blank line or a comment, and not part of that value.
func isFiller(line string, value *yaml.Node, column int) bool {
	for yamlnode.IsBlock(value) {
		value = value.Content[len(value.Content)-1]
	}
	text := value.Style&blockText != 0
	if isBlank(line) {
		return !text || !strings.HasSuffix(value.Value, "\n\n")
	}
	inValue := text || strings.Contains(value.Value, strings.TrimSpace(line))
	return isComment(line) && (indent(line) <= column || !inValue)
}

func indent(line string) int     { return len(line) - len(strings.TrimLeft(line, " ")) }
func isBlank(line string) bool   { return strings.TrimSpace(line) == "" }
func isComment(line string) bool { return strings.HasPrefix(strings.TrimSpace(line), "#") }
func isItem(line string) bool {
	line = strings.TrimSpace(line)
	return line == "-" || strings.HasPrefix(line, "- ") || strings.HasPrefix(line, "-\t")
}
