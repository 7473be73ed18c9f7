package yamlnode

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const (
	// maxDepth is how deeply a resource may nest.
	maxDepth = 512
	// listDepth is the number of levels that a List or a ResourceList adds above its items.
	listDepth = 2
	// Written out, aliases may add baseAliased bytes plus aliasFactor for each byte of text, up to maxAliased. Each
	// node counts as nodeCost bytes plus its value.
	baseAliased = 32 << 20
	maxAliased  = 256 << 20
	aliasFactor = 16
	nodeCost    = 32
)

var tooDeep = "the nesting is over the limit of " + strconv.Itoa(maxDepth) + " levels"

// Parse returns the documents of a text, using a new Parser.
func Parse(text []byte) ([]*yaml.Node, error) { return new(Parser).Parse(string(text), 1) }

// A Parser reads texts that share one limit on aliases.
type Parser struct {
	// OnRepeatedKey, if set, is called for a key that its mapping has twice, and the last value wins. Otherwise such a
	// key is an error.
	OnRepeatedKey func(key *yaml.Node)

	// read counts the bytes of text so far, and aliased the bytes that its aliases expand to.
	read    int
	aliased int
	// anchors holds the anchored nodes of the current document that have been measured.
	anchors     map[*yaml.Node]extent
	linesBefore int
}

// Parse returns the document nodes of a text whose first line has the number
// firstLine. It refuses a mapping with a key twice, and anything past the limits.
func (p *Parser) Parse(text string, firstLine int) ([]*yaml.Node, error) {
	p.read += len(text)
	docs, err := decodeAll(text)
	if err != nil {
		return nil, syntaxError(err, text, firstLine)
	}
	restoreComments(docs, text)
	for _, doc := range docs {
		doc.Line += firstLine - 1
		if err := p.validate(doc.Content[0], firstLine); err != nil {
			return nil, err
		}
	}
	return docs, nil
}

// decodeAll runs the library's parser over all documents of a text.
func decodeAll(text string) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		doc := new(yaml.Node)
		err := decoder.Decode(doc)
		if errors.Is(err, io.EOF) {
			return docs, nil
		}
		if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
}

// validate checks a document's keys, and the limits on nesting and aliases. It makes line numbers count from firstLine.
func (p *Parser) validate(root *yaml.Node, firstLine int) error {
	p.anchors = nil
	p.linesBefore = firstLine - 1
	level := 0
	// Start a list's count below zero, so that a resource that is accepted alone is also accepted as an item.
	for pair := range slices.Chunk(root.Content, 2) {
		isKind := root.Kind == yaml.MappingNode && pair[0].Value == "kind"
		if isKind && (pair[1].Value == "List" || pair[1].Value == "ResourceList") {
			level = -listDepth
		}
	}
	_, err := p.measure(root, level)
	return err
}

// An extent is the size and the depth of a tree with its aliases expanded.
type extent struct{ size, depth int }

// measure returns the extent of a tree that lies at a level of nesting, and validates it on the way.
func (p *Parser) measure(n *yaml.Node, level int) (extent, error) {
	n.Line += p.linesBefore
	if n.Kind == yaml.AliasNode {
		return p.measureAlias(n, level)
	}
	if level > maxDepth {
		return extent{}, Errorf(n, "%s", tooDeep)
	}
	total := extent{size: nodeCost + len(n.Value)}
	for _, child := range n.Content {
		e, err := p.measure(child, level+1)
		if err != nil {
			return extent{}, err
		}
		total.size += e.size
		total.depth = max(total.depth, e.depth+1)
	}
	if n.Anchor != "" {
		if p.anchors == nil {
			p.anchors = map[*yaml.Node]extent{}
		}
		p.anchors[n] = total
	}
	if n.Kind != yaml.MappingNode {
		return total, nil
	}
	return total, p.checkKeys(n)
}

func (p *Parser) measureAlias(n *yaml.Node, level int) (extent, error) {
	e, ok := p.anchors[n.Alias]
	if !ok {
		return e, Errorf(n, "the alias *%s refers to a value that contains it, or to another document", n.Value)
	}
	p.aliased += e.size
	if p.aliased > min(baseAliased+aliasFactor*p.read, maxAliased) {
		return e, Errorf(n, "aliases expand to more than the limit of %d MiB plus %d times the text, or %d MiB in all",
			baseAliased>>20, aliasFactor, maxAliased>>20)
	}
	if level+e.depth > maxDepth {
		return e, Errorf(n, "%s", tooDeep)
	}
	return e, nil
}

// checkKeys refuses the keys that Kubernetes cannot read, and merge keys that bring no mapping.
// It refuses a repeated key too, or with OnRepeatedKey removes it.
func (p *Parser) checkKeys(n *yaml.Node) error {
	isNoMapping := func(source *yaml.Node) bool { return Target(source).Kind != yaml.MappingNode }
	positions := map[string]int{}
	kept := n.Content[:0]
	for pair := range slices.Chunk(n.Content, 2) {
		key := Target(pair[0])
		first, isRepeated := positions[key.Value]
		switch {
		case IsMerge(key) && slices.ContainsFunc(mergeSources(pair[1]), isNoMapping):
			return Errorf(key, `"<<" must be followed by a mapping or a list of mappings`)
		case IsMerge(key):
			kept = append(kept, pair...)
		case key.Kind != yaml.ScalarNode:
			return Errorf(key, "a key is itself a mapping or a list; if this is a {{ template }}, quote it")
		case key.Value == "" && IsNull(key):
			return Errorf(key, "a key is empty; give it a name, or remove the entry")
		case !isRepeated:
			positions[key.Value] = len(kept)
			kept = append(kept, pair...)
		case p.OnRepeatedKey == nil:
			return Errorf(pair[0], "the key %q is already on line %d; remove one, or put --- between two resources",
				key.Value, kept[first].Line)
		default:
			p.OnRepeatedKey(key)
			kept[first+1] = pair[1]
		}
	}
	n.Content = kept
	return nil
}

// MaxNodes returns an upper bound on the keys and values in a YAML or JSON text, without parsing it.
//
// Every node but the first is introduced by one of a few indicator characters. MaxNodes counts those wherever
// they stand, in strings and comments too, so nothing in the text can make it count too few.
func MaxNodes(text string) int {
	nodes := 1 + strings.Count(text, "...") // A document may follow an end marker.
	for i := range len(text) {
		switch text[i] {
		case ':', '?', ',', '{': // These can add a key and a value.
			nodes += 2
		case '[', '#': // These can add an item, or a comment, which costs the parser as much.
			nodes++
		case '-': // This adds an item or a document, unless visible ASCII follows it.
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~' {
				nodes++
			}
		}
	}
	return nodes
}

// CountNodes returns the number of keys and values in a tree. An alias counts as one.
func CountNodes(n *yaml.Node) int {
	nodes := 1
	for _, child := range n.Content {
		nodes += CountNodes(child)
	}
	return nodes
}
