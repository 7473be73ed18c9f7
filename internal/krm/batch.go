package krm

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// batchSize is about how many bytes of a ResourceList's items or results are parsed at a time. A tree takes some fifteen
// times the memory of its text, and most of a reply's tree is dropped at once: our annotations, and everything that did
// not change.
const batchSize = 256 << 10

// A batch is the text of some entries of a block list, which is the value of key.
type batch struct {
	key       string
	text      string
	firstLine int
}

// A cutList is the text of a ResourceList with all but the last entries of one list cut out into batches. The cuts go by
// indentation alone. If one is in the wrong place, a piece fails to parse, and the text is parsed whole.
type cutList struct {
	// rest is the text without the batches. It has blank lines in their place, which keep the line numbers.
	rest    string
	batches []batch
	// restLine is the line on which the entries that are left in rest begin.
	restLine int
}

// cutBatches cuts the list at a top-level key into batches. It makes none if the list is short, or cannot be cut safely.
func cutBatches(content, key string) cutList {
	head, body, found := strings.Cut(content, "\n"+key+":\n")
	// Do not cut a list with an anchor before it, since an entry could define that name again.
	if !found || len(body) < 2*batchSize || strings.Contains(head, "&") {
		return cutList{rest: content}
	}
	head = content[:len(content)-len(body)]
	firstLine := strings.Count(head, "\n") + 1
	margin := body[:len(body)-len(strings.TrimLeft(body, " "))]
	cut := cutList{restLine: firstLine}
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
			cut.batches = append(cut.batches, batch{key: key, text: body[start:offset], firstLine: cut.restLine})
			start = offset
			cut.restLine = number
		}
		afterData = isData
		offset += len(line)
		number++
	}
	cut.rest = head + strings.Repeat("\n", cut.restLine-firstLine) + body[start:]
	return cut
}

// fits reports whether the root that was parsed from rest has the list where the batches were cut out.
func (c cutList) fits(root *yaml.Node) bool {
	if len(c.batches) == 0 {
		return true
	}
	list := yamlnode.Get(root, c.batches[0].key)
	return list != nil && list.Kind == yaml.SequenceNode && list.Line == c.restLine
}

// parse returns the batch as a list, or false if it does not parse alone, as when it uses another batch's anchor.
func (b batch) parse(parser *yamlnode.Parser) (*yaml.Node, bool) {
	header := "kind: " + resourceListKind + "\n" + b.key + ":\n"
	docs, err := parser.Parse(header+b.text, b.firstLine-strings.Count(header, "\n"))
	if err != nil || len(docs) != 1 {
		return nil, false
	}
	return yamlnode.Get(docs[0].Content[0], b.key), true
}
