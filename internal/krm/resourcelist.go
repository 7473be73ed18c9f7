package krm

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const resourceListKind = "ResourceList"

// A List is a ResourceList as it travels, annotations and all. Config and Results may be nil.
type List struct {
	Items   []*yaml.Node
	Config  *yaml.Node
	Results *yaml.Node
}

// ParseList reads a function's input.
func ParseList(input []byte) (List, error) {
	s, err := parseStream(string(input), maxListNodes)
	if err != nil {
		return List{}, err
	}
	if s.envelope == nil {
		return List{}, errors.New("it is not a ResourceList")
	}
	items, err := s.items()
	return List{Items: items, Config: yamlnode.Get(s.envelope, "functionConfig")}, err
}

// Encode returns the list as YAML.
func (l List) Encode() ([]byte, error) {
	return encodeList(slices.Values(l.Items), l.Config, l.Results)
}

// Wrap returns a ResourceList for a pipe, with the annotations that say where
// each resource belongs. The config may be nil.
func Wrap(resources []*Resource, config *yaml.Node) ([]byte, error) {
	items := func(yield func(*yaml.Node) bool) {
		for _, r := range resources {
			flat := *r
			if r.Path != "" {
				flat.Path = r.File()
			}
			if !yield(flat.annotated("", "")) {
				return
			}
		}
	}
	return encodeList(items, config, nil)
}

// encodeList goes item by item, since the encoder holds all that it has written in memory.
func encodeList(items iter.Seq[*yaml.Node], config, results *yaml.Node) ([]byte, error) {
	w := listWriter{anchors: map[string]bool{}}
	w.out.WriteString("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:")
	opening := "\n"
	for item := range items {
		if err := w.add(opening, "- ", item); err != nil {
			return nil, fmt.Errorf("%s: %w", identityOf(item), err)
		}
		opening = ""
	}
	if opening != "" {
		w.out.WriteString(" []\n")
	}
	if config != nil {
		if err := w.add("functionConfig:\n", "  ", config); err != nil {
			return nil, err
		}
	}
	if results != nil && len(results.Content) > 0 {
		if err := w.add("results:\n", "  ", results); err != nil {
			return nil, err
		}
	}
	return w.out.Bytes(), nil
}

type listWriter struct {
	out bytes.Buffer
	// anchors holds the names in use. Two files may have the same, and PyYAML refuses that in one document.
	anchors map[string]bool
}

// add writes the opening, and then a tree whose first line gets the margin.
func (w *listWriter) add(opening, margin string, n *yaml.Node) error {
	names := anchorsIn(n, nil)
	if slices.ContainsFunc(names, func(name string) bool { return w.anchors[name] }) {
		n = yamlnode.Expand(n)
	}
	for _, name := range names {
		w.anchors[name] = true
	}
	encoded, err := yamledit.EncodeItem(n)
	if err != nil {
		return err
	}
	w.out.WriteString(opening)
	// With room for what follows a large item, which would otherwise double the buffer.
	w.out.Grow(len(encoded) + len(margin)*bytes.Count(encoded, []byte("\n")) + 4096)
	for line := range bytes.Lines(encoded) {
		if len(line) > 1 {
			w.out.WriteString(margin)
			margin = "  "
		}
		w.out.Write(line)
	}
	return nil
}

func anchorsIn(n *yaml.Node, names []string) []string {
	if n.Anchor != "" {
		names = append(names, n.Anchor)
	}
	for _, child := range n.Content {
		names = anchorsIn(child, names)
	}
	return names
}
