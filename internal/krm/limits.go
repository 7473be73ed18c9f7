package krm

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// Memory use depends on the size of the text, and on the number of keys and values, each of which is a node of a tree.
// These limits on both are checked before any tree is kept.
const (
	// maxBytes bounds all of a package's resource files, or a stream.
	maxBytes = 256 << 20
	// maxUnparsed bounds input that is only passed on.
	maxUnparsed = 512 << 20
	// maxIgnoreFile bounds a .krmignore.
	maxIgnoreFile = 1 << 20
	// maxNodes bounds the keys and values in a package or a stream.
	maxNodes = 5_000_000
	// maxListNodes bounds those of a ResourceList. Our annotations can triple the smallest resources.
	maxListNodes = 3 * maxNodes
)

const (
	howCounted  = "(in one very large YAML document, the commas and colons in strings count too)"
	limitRemedy = "split it, or list the files that hold no resources in .krmignore"
)

var (
	errTooManyNodes = fmt.Errorf("the input is over the limit of %d million keys and values %s; %s",
		maxNodes/1_000_000, howCounted, limitRemedy)
	errListTooLarge = fmt.Errorf("it is over a ResourceList's limit of %d million keys and values %s; split the package",
		maxListNodes/1_000_000, howCounted)
)

func tooManyBytes(limit int) error {
	return fmt.Errorf("the input is over the limit of %d MiB; %s", limit>>20, limitRemedy)
}

// A nodeBudget limits the keys and values of several texts before they are parsed into trees that are kept.
//
// It first adds up an upper bound, which is cheap, and enough for nearly all input. That bound is far too high for
// text in strings, such as embedded JSON. So once it passes the limit, the documents are counted one at a time.
type nodeBudget struct {
	limit int
	// counted is the number of nodes in the texts that were counted. bound is an upper limit on the nodes in the texts
	// that are not counted yet, which uncounted holds.
	counted   int
	bound     int
	uncounted []string
}

// add reports whether the limit still holds with one more text.
func (b *nodeBudget) add(source text) bool {
	b.bound += yamlnode.MaxNodes(source.content)
	b.uncounted = append(b.uncounted, source.content)
	if b.counted+b.bound <= b.limit {
		return true
	}
	for _, content := range b.uncounted {
		for section := range sections(content) {
			b.counted += section.countNodes(b.limit)
			if b.counted > b.limit {
				return false
			}
		}
	}
	b.bound = 0
	b.uncounted = nil
	return true
}

// countNodes returns the number of keys and values in a section, or their upper bound if it cannot count them.
// It parses only text whose upper bound is within the limit.
func (d *document) countNodes(limit int) int {
	if nodes, ok := countJSON(d.text[max(dataStart(d.text), 0):], limit); ok {
		return nodes
	}
	bound := yamlnode.MaxNodes(d.text)
	if bound > limit {
		if nodes, ok := countList(d.text, limit); ok {
			return nodes
		}
		return bound
	}
	if _, err := d.parse(new(yamlnode.Parser)); err != nil || d.root == nil {
		return bound
	}
	return yamlnode.CountNodes(d.root)
}

// countList counts a long list in batches of items, and stops once it is past the limit.
// If every piece parses alone, no cut was inside a string, and so the pieces add up to the whole.
func countList(content string, limit int) (nodes int, ok bool) {
	cut := cutBatches(content, "items")
	if yamlnode.MaxNodes(cut.rest) > limit {
		return 0, false
	}
	var parser yamlnode.Parser
	docs, err := parser.Parse(cut.rest, 1)
	if err != nil || len(docs) != 1 || !cut.fits(docs[0].Content[0]) {
		return 0, false
	}
	nodes = yamlnode.CountNodes(docs[0].Content[0])
	for _, b := range cut.batches {
		if nodes > limit || yamlnode.MaxNodes(b.text) > limit {
			return 0, false
		}
		list, ok := b.parse(&parser)
		if !ok {
			return 0, false
		}
		nodes += yamlnode.CountNodes(list) - 1
	}
	return nodes, true
}

// countJSON counts the keys and values of JSON objects without building a tree, and stops once it is past the limit.
func countJSON(content string, limit int) (nodes int, isJSON bool) {
	if !strings.HasPrefix(content, "{") {
		return 0, false
	}
	decoder := json.NewDecoder(strings.NewReader(content))
	decoder.UseNumber()
	for nodes <= limit {
		token, err := decoder.Token()
		if err != nil {
			return nodes, errors.Is(err, io.EOF)
		}
		if token != json.Delim('}') && token != json.Delim(']') {
			nodes++
		}
	}
	return nodes, true
}

// ReadAll reads input that is to be passed on unparsed.
func ReadAll(in io.Reader) ([]byte, error) { return readUpTo(in, maxUnparsed) }

func readUpTo(in io.Reader, limit int) ([]byte, error) {
	content, err := limitio.ReadAll(in, limit)
	if _, ok := errors.AsType[*limitio.TooLargeError](err); ok {
		return nil, tooManyBytes(limit)
	}
	return content, err
}
