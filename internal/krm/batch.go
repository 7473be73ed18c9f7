package krm

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A ResourceList's tree takes some fifteen times the memory of its text, and
// most of it is dropped at once: our annotations, and all that did not change.
// So a long list's items are parsed in batches of about this many bytes.
const batchSize = 256 << 10

// A batch is the text of some items of a block list.
type batch struct {
	text      string
	firstLine int
}

// A cutList is the text of a ResourceList with all but its last items cut out.
// It goes by lines alone; a cut in the wrong place shows when a piece does not parse.
type cutList struct {
	// rest has blank lines where the batches were.
	rest    string
	batches []batch
	// restItemsLine is the line on which the items that are left begin.
	restItemsLine int
}

func cutItems(content string) (cutList, bool) {
	head, body, found := strings.Cut(content, "\nitems:\n")
	// An item could redefine an anchor that stands before the items.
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
	// A comment belongs to the item before or after it, so no cut is made beside one.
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

// fits reports whether the list that was parsed from the rest has its items where they were cut.
func (c cutList) fits(list *yaml.Node) bool {
	items := yamlnode.Get(list, "items")
	return items != nil && items.Kind == yaml.SequenceNode && items.Line == c.restItemsLine
}

// parse returns false if the batch does not stand alone, as when it uses another's anchor.
func (b batch) parse(parser *yamlnode.Parser) ([]*yaml.Node, bool) {
	const header = "kind: " + resourceListKind + "\nitems:\n"
	docs, err := parser.Parse(header+b.text, b.firstLine-strings.Count(header, "\n"))
	if err != nil || len(docs) != 1 {
		return nil, false
	}
	items, err := itemsOf(docs[0].Content[0])
	return items, err == nil
}
