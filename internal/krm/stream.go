package krm

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/limitio"
)

// A stream is stdin or a function's output: one ResourceList, or plain documents.
type stream struct {
	source text
	file   *file
	// envelope is the ResourceList or List, if that is the stream's only document. Its first items and results may
	// have been cut out into batches, which are listed by their key.
	envelope *yaml.Node
	batches  map[string][]batch
}

// parseStream parses stdin or a function's output. The limit on keys and values is for anything but a ResourceList.
func parseStream(raw string, limit int) (*stream, error) {
	source, err := decodeText(raw)
	if err != nil {
		return nil, err
	}
	isResourceList := strings.Contains(source.content, "\nkind: "+resourceListKind+"\n")
	if isResourceList {
		limit = maxListNodes
	}
	if budget := (nodeBudget{limit: limit}); !budget.add(source) {
		if limit == maxListNodes {
			return nil, errListTooLarge
		}
		return nil, errTooManyNodes
	}
	s := &stream{source: source}
	items := cutBatches(source.content, "items")
	results := cutBatches(items.rest, "results")
	isCut := isResourceList && len(items.batches)+len(results.batches) > 0
	if isCut && s.parse(text{content: results.rest}) == nil && items.fits(s.envelope) && results.fits(s.envelope) {
		s.batches = map[string][]batch{"items": items.batches, "results": results.batches}
		return s, nil
	}
	return s, s.parse(source)
}

func (s *stream) parse(source text) error {
	f, err := parseFile(source, new(yamlnode.Parser))
	if err != nil {
		return err
	}
	f.isStream = true
	s.file = f
	s.envelope = nil
	s.batches = nil
	if docs := f.dataDocs(); len(docs) == 1 && isEnvelope(docs[0].root) {
		s.envelope = docs[0].root
		moveFootComments(s.envelope)
	}
	return nil
}

func isEnvelope(n *yaml.Node) bool {
	kind := yamlnode.Text(n, "kind")
	return kind == resourceListKind || (kind == "List" && isList(n))
}

// moveFootComments gives the last item the comments after it, which the parser attaches to the enclosing nodes.
func moveFootComments(list *yaml.Node) {
	items := yamlnode.Get(list, "items")
	at := slices.Index(list.Content, items)
	if at < 1 || len(items.Content) == 0 {
		return
	}
	last := yamlnode.Target(items.Content[len(items.Content)-1])
	for _, outer := range []*yaml.Node{items, list.Content[at-1], list} {
		last.FootComment = strings.TrimSpace(last.FootComment + "\n" + outer.FootComment)
		outer.FootComment = ""
	}
}

// eachPart visits the value of one of the envelope's keys, which may be nil. A long list comes in several parts.
func (s *stream) eachPart(key string, visit func(*yaml.Node) error) error {
	var parser yamlnode.Parser
	visited := 0
	for _, b := range s.batches[key] {
		part, ok := b.parse(&parser)
		if !ok {
			return s.visitRest(key, visited, visit)
		}
		if err := visit(part); err != nil {
			return err
		}
		visited += len(part.Content)
	}
	return visit(yamlnode.Get(s.envelope, key))
}

// visitRest parses the stream in one piece, and visits a list without the entries that were already visited.
func (s *stream) visitRest(key string, visited int, visit func(*yaml.Node) error) error {
	if err := s.parse(s.source); err != nil {
		return err
	}
	list := yamlnode.Get(s.envelope, key)
	if list == nil || len(list.Content) < visited {
		return errors.New("it is not a ResourceList")
	}
	return visit(yamlnode.Sequence(list.Content[visited:]...))
}

// eachItem visits the envelope's items, or else the plain documents. For a nested list, it visits that list's items.
func (s *stream) eachItem(visit func(*yaml.Node) error) error {
	visitPart := func(part *yaml.Node) error {
		items, err := (&resourceList{node: yamlnode.Set(nil, part, "items")}).flatten()
		if err != nil {
			return err
		}
		for _, item := range items {
			if err := visit(item.resource()); err != nil {
				return err
			}
		}
		return nil
	}
	if s.envelope != nil {
		return s.eachPart("items", visitPart)
	}
	documents := yamlnode.Sequence()
	for _, doc := range s.file.dataDocs() {
		documents.Content = append(documents.Content, doc.root)
	}
	return visitPart(documents)
}

// ReadStream reads the resources of a stream. That is either plain documents, any of which may be a List, or one
// ResourceList, whose functionConfig and results are dropped.
func ReadStream(in io.Reader) ([]*Resource, error) {
	raw, err := readUpTo(in, maxBytes)
	if err != nil {
		return nil, err
	}
	content := string(raw)
	// Refuse empty input, which in a pipe means that the previous command failed.
	if strings.TrimSpace(content) == "" {
		return nil, errors.New("it is empty; for no resources, give a ResourceList with `items: []`")
	}
	s, err := parseStream(content, maxNodes)
	if err != nil {
		return nil, err
	}
	if yamlnode.Text(s.envelope, "kind") == resourceListKind {
		return s.readItems()
	}
	if problems := s.file.readResources("", ""); len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	for _, r := range s.file.resources {
		if err := r.takeAnnotations(); err != nil {
			return nil, err
		}
	}
	return s.file.resources, nil
}

func (s *stream) readItems() ([]*Resource, error) {
	var resources []*Resource
	err := s.eachItem(func(item *yaml.Node) error {
		if err := checkKRM(item, ""); err != nil {
			return yamlnode.Errorf(item, "%v", err)
		}
		r := &Resource{Node: item, index: noIndex, style: yamledit.StyleOf(item)}
		resources = append(resources, r)
		return r.takeAnnotations()
	})
	return resources, err
}

// ParseObjects returns a text's documents, whether or not they are resources. A List is replaced by its items.
func ParseObjects(raw []byte) ([]*yaml.Node, error) {
	s, err := parseStream(string(raw), maxNodes)
	if err != nil {
		return nil, err
	}
	return s.items()
}

func (s *stream) items() ([]*yaml.Node, error) {
	var items []*yaml.Node
	err := s.eachItem(func(item *yaml.Node) error {
		items = append(items, item)
		return nil
	})
	return items, err
}

// ReadConfig reads a function's configuration: a file with exactly one resource.
func ReadConfig(name string) (*Resource, error) {
	raw, err := limitio.ReadFile(name, maxBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read the function config: %w", err)
	}
	invalid := func(err error) error { return fmt.Errorf("function config %w", InFile(name, err)) }
	s, err := parseStream(string(raw), maxNodes)
	if err != nil {
		return nil, invalid(err)
	}
	if problems := s.file.readResources("", filepath.Base(name)); len(problems) > 0 {
		return nil, invalid(problems[0])
	}
	if count := len(s.file.resources); count != 1 {
		return nil, invalid(fmt.Errorf("it must hold exactly one resource, and holds %d", count))
	}
	return s.file.resources[0], nil
}
