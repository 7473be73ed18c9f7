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
	anchors map[*yaml.Node]extent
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
		if firstLine != 1 {
			shift(doc, firstLine-1)
		}
		if err := p.validate(doc.Content[0]); err != nil {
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

func shift(n *yaml.Node, lines int) {
	n.Line += lines
	for _, child := range n.Content {
		shift(child, lines)
	}
}

// validate checks a document's keys, and the limits on nesting and aliases.
func (p *Parser) validate(root *yaml.Node) error {
	p.anchors = nil
	level := 0
	// Start a list's count below zero, so that a resource that is accepted alone is also accepted as an item.
	for pair := range slices.Chunk(root.Content, 2) {
		if root.Kind == yaml.MappingNode && pair[0].Value == "kind" && isListKind(pair[1].Value) {
			level = -listDepth
		}
	}
	_, err := p.measure(root, level)
	return err
}

func isListKind(kind string) bool { return kind == "List" || kind == "ResourceList" }

// An extent is the size and the depth of a tree with its aliases expanded.
type extent struct{ size, depth int }

// measure returns the extent of a tree that lies at a level of nesting, and validates it on the way.
func (p *Parser) measure(n *yaml.Node, level int) (extent, error) {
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
	if p.OnRepeatedKey != nil {
		p.dropRepeatedKeys(n)
	}
	return total, checkKeys(n)
}

func (p *Parser) dropRepeatedKeys(n *yaml.Node) {
	position := map[string]int{}
	var kept []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		key := Target(pair[0])
		if at, isRepeated := position[key.Value]; isRepeated && key.Kind == yaml.ScalarNode && !IsMerge(key) {
			p.OnRepeatedKey(key)
			kept[at+1] = pair[1]
			continue
		}
		position[key.Value] = len(kept)
		kept = append(kept, pair...)
	}
	n.Content = kept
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

// checkKeys refuses the keys that Kubernetes cannot read, repeated keys, and merge keys that bring no mapping.
func checkKeys(n *yaml.Node) error {
	isNoMapping := func(source *yaml.Node) bool { return Target(source).Kind != yaml.MappingNode }
	seen := make(map[string]*yaml.Node, min(len(n.Content)/2, 8))
	for i := 0; i < len(n.Content); i += 2 {
		key := Target(n.Content[i])
		if IsMerge(key) {
			if slices.ContainsFunc(mergeSources(n.Content[i+1]), isNoMapping) {
				return Errorf(key, `"<<" must be followed by a mapping or a list of mappings`)
			}
			continue
		}
		if key.Kind != yaml.ScalarNode {
			return Errorf(key, "a key is itself a mapping or a list; if this is a {{ template }}, quote it")
		}
		if key.Value == "" && IsNull(key) {
			return Errorf(key, "a key is empty; give it a name, or remove the entry")
		}
		if first, ok := seen[key.Value]; ok {
			return Errorf(n.Content[i], "the key %q is already on line %d; remove one, or put --- between two resources",
				key.Value, first.Line)
		}
		seen[key.Value] = key
	}
	return nil
}
