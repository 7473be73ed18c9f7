package krm

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// batchSize is about how many bytes of a long ResourceList's items are parsed at a time. A tree takes some fifteen
// times the memory of its text, and most of a reply's tree is dropped at once: our annotations, and everything that did
// not change.
const batchSize = 256 << 10

// A batch is the text of some items of a block list.
type batch struct {
	text      string
	firstLine int
}

// A cutList is the text of a ResourceList with all but its last items cut out into batches. The cuts go by indentation
// alone. If one is in the wrong place, a piece fails to parse, and the list is parsed whole.
type cutList struct {
	// rest is the list without the batches. It has blank lines in their place, which keep the line numbers.
	rest    string
	batches []batch
	// restItemsLine is the line on which the items that are left in rest begin.
	restItemsLine int
}

// cutItems cuts a ResourceList into batches. It returns false if the list is short, or cannot be cut safely.
func cutItems(content string) (cutList, bool) {
	head, body, found := strings.Cut(content, "\nitems:\n")
	// Do not cut a list with an anchor before its items, since an item could define that name again.
	if !found || len(body) < 2*batchSize || strings.Contains(head, "&") {
		return cutList{}, false
	}
	head = content[:len(content)-len(body)]
	firstLine := strings.Count(head, "\n") + 1
	margin := body[:len(body)-len(strings.TrimLeft(body, " "))]
	cut := cutList{restItemsLine: firstLine}
	start := 0
	offset := 0
	number := firstLine
	// Never cut beside a comment, which may belong to the item on either side.
	afterData := false
	for line := range strings.Lines(body) {
		rest, inList := strings.CutPrefix(line, margin)
		beginsItem := inList && strings.HasPrefix(rest, "- ")
		trimmed := strings.TrimSpace(line)
		isData := trimmed != "" && trimmed[0] != '#'
		if isData && !beginsItem && (!inList || rest[0] != ' ') {
			break
		}
		if beginsItem && afterData && offset-start >= batchSize {
			cut.batches = append(cut.batches, batch{text: body[start:offset], firstLine: cut.restItemsLine})
			start = offset
			cut.restItemsLine = number
		}
		afterData = isData
		offset += len(line)
		number++
	}
	if len(cut.batches) == 0 {
		return cutList{}, false
	}
	cut.rest = head + strings.Repeat("\n", cut.restItemsLine-firstLine) + body[start:]
	return cut, true
}

// fits reports whether the list that was parsed from rest has its items where the batches were cut out.
func (c cutList) fits(list *yaml.Node) bool {
	items := yamlnode.Get(list, "items")
	return items != nil && items.Kind == yaml.SequenceNode && items.Line == c.restItemsLine
}

// parse returns the batch's items, or false if it does not parse alone, as when it uses another batch's anchor.
func (b batch) parse(parser *yamlnode.Parser) ([]*yaml.Node, bool) {
	const header = "kind: " + resourceListKind + "\nitems:\n"
	docs, err := parser.Parse(header+b.text, b.firstLine-strings.Count(header, "\n"))
	if err != nil || len(docs) != 1 {
		return nil, false
	}
	items, err := itemsOf(docs[0].Content[0])
	return items, err == nil
}
