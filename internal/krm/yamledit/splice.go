package yamledit

import (
	"iter"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A splicer edits a document's lines. It goes only by indentation and by the nodes' positions, so it may be wrong about
// unusual YAML, and its caller must check the result.
type splicer struct {
	lines []string
	first int
	eol   string
	style Style
	// missing counts the comments that may be added above or below entries that are already there.
	missing yamlnode.Comments
}

// document returns the whole text for next, or false if the document cannot be edited line by line.
func (s *splicer) document(old, next *yaml.Node) (string, bool) {
	if !yamlnode.IsBlock(old) || !yamlnode.IsBlock(next) || old.Kind != yaml.MappingNode {
		return "", false
	}
	last := len(s.lines) - 1
	unterminated := !strings.HasSuffix(s.lines[last], "\n")
	if unterminated {
		s.lines[last] += s.eol
	}
	// Keep the lines above the first key even if that key goes, since they belong to the document.
	top := old.Content[0].Line - s.first
	bottom := len(s.lines)
	if strings.HasPrefix(s.lines[last], "...") {
		bottom--
	}
	if top < 0 || top >= bottom {
		return "", false
	}
	body, ok := s.block(old, next, top, bottom)
	above := s.newComments(old.HeadComment, next.HeadComment, 0)
	below := s.newComments(old.FootComment, next.FootComment, 0)
	text := strings.Join(slices.Concat(s.lines[:top], above, body, below, s.lines[bottom:]), "")
	if trimmed := strings.TrimSuffix(text, s.eol); unterminated && Says(trimmed, next) {
		text = trimmed
	}
	return text, ok
}

// block returns the lines for next. They replace lines[lo:hi], which hold the block old.
func (s *splicer) block(old, next *yaml.Node, lo, hi int) (out []string, ok bool) {
	entries, column, ok := s.entries(old, lo, hi)
	if !ok {
		return nil, false
	}
	type position struct{ line, column int }
	at := make(map[position]int, len(entries))
	for i, e := range entries {
		lead := leader(e.key, e.value)
		at[position{line: lead.Line, column: lead.Column}] = i
	}
	out = append(out, s.lines[lo:entries[0].head]...)
	// Keep the gaps between entries where they were, even if the entries are removed or reordered.
	passed := 0
	gapsBefore := func(i int) {
		for ; passed < i; passed++ {
			gap := s.lines[entries[passed].end:entries[passed].next]
			followsText := len(out) > 0 && !isBlank(out[len(out)-1])
			if followsText || slices.ContainsFunc(gap, isComment) {
				out = append(out, gap...)
			}
		}
	}
	for key, value := range pairs(next) {
		lead := leader(key, value)
		var lines []string
		if i, known := at[position{line: lead.Line, column: lead.Column}]; known {
			gapsBefore(i)
			e := entries[i]
			out = append(out, s.lines[e.head:e.start]...)
			oldLead := leader(e.key, e.value)
			out = append(out, s.newComments(oldLead.HeadComment, lead.HeadComment, column)...)
			lines, ok = s.entry(e, key, value, column)
			lines = slices.Concat(lines, s.newComments(oldLead.FootComment, lead.FootComment, column))
		} else {
			lines, ok = s.encode(key, value, column)
		}
		if !ok {
			return nil, false
		}
		out = append(out, lines...)
	}
	gapsBefore(len(entries))
	return out, true
}

// pairs yields a mapping's keys and values, or nil and each item of a list.
func pairs(n *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for i := 0; i < len(n.Content); i++ {
			var key *yaml.Node
			if n.Kind == yaml.MappingNode {
				key = n.Content[i]
				i++
			}
			if !yield(key, n.Content[i]) {
				return
			}
		}
	}
}

// leader returns the node with which an entry begins: its key, or a list's item.
func leader(key, value *yaml.Node) *yaml.Node {
	if key != nil {
		return key
	}
	return value
}

// entry returns the new lines of an entry that both trees have.
func (s *splicer) entry(e entry, key, value *yaml.Node, column int) ([]string, bool) {
	if lines, ok := s.editValue(e, key, value, column); ok {
		return lines, true
	}
	// Encode the entry without the comments above and below it, whose lines block has kept.
	value = withoutFoot(value)
	if key != nil {
		key = withoutFoot(key)
	}
	leader(key, value).HeadComment = ""
	lines, ok := s.encode(key, value, column)
	if ok && e.end == e.start+1 && len(lines) == 1 {
		lines[0] = keepSpacing(s.lines[e.start], lines[0], e.value, value.LineComment)
	}
	return lines, ok
}

// editValue keeps an entry's first line, and as much of the rest as it can. It returns false if the entry has to be
// encoded anew.
func (s *splicer) editValue(e entry, key, value *yaml.Node, column int) ([]string, bool) {
	old := e.value
	if key != nil && (key.LineComment != e.key.LineComment || !Verbatim.Equal(e.key, key)) {
		return nil, false
	}
	bothAliases := value.Kind == yaml.AliasNode && old.Kind == yaml.AliasNode
	sameComment := value.LineComment == old.LineComment
	switch {
	case sameComment && (value == old || bothAliases):
		return s.lines[e.start:e.end], true
	case sameComment && old.Style == value.Style && isLiteralText(value):
		return s.blockScalar(e, value.Value)
	case yamlnode.IsBlock(old) && yamlnode.IsBlock(value) && old.Kind == value.Kind:
		return s.nested(e, value, column)
	}
	return nil, false
}

// isLiteralText reports whether a node is a block scalar whose lines are exactly those of its value.
func isLiteralText(n *yaml.Node) bool {
	oneLine := !strings.Contains(strings.TrimRight(n.Value, "\n"), "\n")
	return n.Style == yaml.LiteralStyle || (n.Style == yaml.FoldedStyle && oneLine)
}

// blockScalar puts new text below a block scalar's header. It returns false if the text needs another header.
func (s *splicer) blockScalar(e entry, text string) ([]string, bool) {
	old := e.value.Value
	lead := leadingSpace(old)
	firstText := e.start + 1 + strings.Count(lead, "\n")
	headerFits := lead == leadingSpace(text) && trailingBreaks(old) == trailingBreaks(text)
	if !headerFits || e.value.Line-s.first != e.start || firstText >= e.end || strings.ContainsFunc(text, needsEscape) {
		return nil, false
	}
	ownIndent := indent(lead[strings.LastIndexByte(lead, '\n')+1:])
	margin := strings.Repeat(" ", max(indent(s.lines[firstText])-ownIndent, 0))
	lines := []string{s.lines[e.start]}
	for line := range strings.Lines(text) {
		lines = append(lines, s.indented(margin, line))
	}
	return lines, true
}

func leadingSpace(text string) string { return text[:len(text)-len(strings.TrimLeft(text, " \t\n"))] }

func trailingBreaks(text string) int { return len(text) - len(strings.TrimRight(text, "\n")) }

// indented returns a line with the document's line end, and with the margin unless the line is empty.
func (s *splicer) indented(margin, line string) string {
	line = strings.TrimSuffix(line, "\n")
	if line == "" {
		return s.eol
	}
	return margin + line + s.eol
}

// nested edits an entry whose value is a block.
func (s *splicer) nested(e entry, value *yaml.Node, column int) ([]string, bool) {
	opening := s.lines[e.start]
	beginsBelow := e.value.Content[0].Line-s.first > e.start
	if e.key != nil || (beginsBelow && !isItem(opening[column+1:])) {
		lines, ok := s.block(e.value, value, e.start+1, e.end)
		return append([]string{opening}, lines...), ok
	}
	// The item's first entry shares its line with the dash. Blank out the dash, edit the block, and put it back.
	s.lines[e.start] = opening[:column] + " " + opening[column+1:]
	lines, ok := s.block(e.value, value, e.start, e.end)
	s.lines[e.start] = opening
	if !ok || indent(lines[0]) <= column+1 {
		return nil, false
	}
	lines[0] = lines[0][:column] + "-" + lines[0][column+1:]
	return lines, true
}

// withoutFoot returns a copy of a node without the comments that follow its last line.
func withoutFoot(n *yaml.Node) *yaml.Node {
	bare := *n
	bare.FootComment = ""
	bare.Content = slices.Clone(n.Content)
	last := len(bare.Content) - 1
	if yamlnode.IsBlock(n) {
		bare.Content[last] = withoutFoot(n.Content[last])
		if n.Kind == yaml.MappingNode {
			bare.Content[last-1] = withoutFoot(n.Content[last-1])
		}
	}
	return &bare
}

// keepSpacing gives a rewritten line the old line's spacing before its value and its comment, and its line end.
func keepSpacing(before, after string, old *yaml.Node, comment string) string {
	if chars := []rune(before); old.Value != "" && old.Column-1 < len(chars) {
		lead := string(chars[:old.Column-1])
		if rest, ok := strings.CutPrefix(after, strings.TrimRight(lead, " \t")+" "); ok {
			after = lead + rest
		}
		if value, anchored := strings.CutPrefix(before, lead+"&"+old.Anchor+" "); anchored {
			upToValue := before[:len(before)-len(strings.TrimLeft(value, " "))]
			after = strings.Replace(after, lead+"&"+old.Anchor+" ", upToValue, 1)
		}
	}
	value := strings.TrimRight(after, "\r\n")
	ending := before[len(strings.TrimRight(before, "\r\n")):]
	if i := strings.LastIndex(before, comment); comment != "" && i > 0 {
		if bare, ok := strings.CutSuffix(value, " "+comment); ok {
			return bare + before[len(strings.TrimRight(before[:i], " \t")):]
		}
	}
	return value + ending
}

// newComments returns the lines that a function added to a comment, unless the text has them already.
func (s *splicer) newComments(old, next string, column int) (lines []string) {
	for _, line := range commentLines(strings.TrimPrefix(next, old)) {
		pieces := yamlnode.Pieces(line)
		if !slices.ContainsFunc(pieces, func(piece string) bool { return s.missing[piece] > 0 }) {
			continue
		}
		for _, piece := range pieces {
			s.missing[piece]--
		}
		lines = append(lines, strings.Repeat(" ", column)+line+s.eol)
	}
	return lines
}

// encode returns the lines of one entry, indented to the column.
func (s *splicer) encode(key, value *yaml.Node, column int) (lines []string, ok bool) {
	holder := &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{value}}
	if key != nil {
		holder = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{key, value}}
	}
	text, err := Encode(holder, s.style)
	for line := range strings.Lines(string(text)) {
		lines = append(lines, s.indented(strings.Repeat(" ", column), line))
	}
	return lines, err == nil
}
