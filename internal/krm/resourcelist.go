package krm

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const (
	resourceListKind = "ResourceList"
	listHeader       = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"
)

// A List is a ResourceList whose items still have their place annotations. Config and Results may be nil.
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
	return encodeList(listHeader, len(l.Items), func(i int) *yaml.Node { return l.Items[i] }, l.Config, l.Results)
}

// Wrap returns a ResourceList for a pipe, with the annotations that say where
// each resource belongs. The config may be nil.
func Wrap(resources []*Resource, config *yaml.Node) ([]byte, error) {
	seen := map[*document]bool{}
	item := func(i int) *yaml.Node {
		flat := *resources[i]
		if flat.origin != nil && !seen[flat.origin] {
			seen[flat.origin] = true
			flat.Node = flat.withLooseComments()
		}
		if flat.Path != "" {
			flat.Path = flat.File()
		}
		return flat.withPlace("", "", "")
	}
	return encodeList(listHeader, len(resources), item, config, nil)
}

// withLooseComments returns the resource's tree with the comments around its document that belong to no resource,
// and so have no other place in a ResourceList. Those are a List's own, and those of documents that hold no data.
func (r *Resource) withLooseComments() *yaml.Node {
	docs := r.origin.file.docs
	var above, below string
	if r.origin.list != nil {
		above = r.origin.listComments()
	}
	for i := r.origin.position - 1; i >= 0 && docs[i].root == nil; i-- {
		above = yamlnode.JoinComments(commentsIn(docs[i].text), above)
	}
	following := docs[r.origin.position+1:]
	if !slices.ContainsFunc(following, func(doc *document) bool { return doc.root != nil }) {
		for _, doc := range following {
			below = yamlnode.JoinComments(below, commentsIn(doc.text))
		}
	}
	commented := *r.Node
	commented.HeadComment = yamlnode.JoinComments(above, commented.HeadComment)
	commented.FootComment = yamlnode.JoinComments(commented.FootComment, below)
	return &commented
}

// encodeList writes a ResourceList. It makes and encodes one item at a time, since the encoder keeps all of its events
// in memory.
func encodeList(header string, count int, item func(int) *yaml.Node, config, results *yaml.Node) ([]byte, error) {
	w := listWriter{anchors: map[string]bool{}}
	if count == 0 {
		w.out.WriteString(header + "items: []\n")
	} else {
		w.out.WriteString(header + "items:\n")
	}
	for i := range count {
		node := item(i)
		if err := w.add("", "- ", node); err != nil {
			return nil, fmt.Errorf("%s: %w", identityOf(node), err)
		}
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

// A listWriter joins the separately encoded parts of a ResourceList.
type listWriter struct {
	out bytes.Buffer
	// anchors holds the anchor names that have been written.
	anchors map[string]bool
}

// add writes the opening, and then a tree. The tree's first line begins with margin, and the others are indented.
func (w *listWriter) add(opening, margin string, n *yaml.Node) error {
	encoded, err := yamledit.EncodeItem(yamlnode.Detach(n, w.uniqueAnchor))
	if err != nil {
		return err
	}
	w.out.WriteString(opening)
	// Leave room for what follows a large item, which would otherwise double the buffer.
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

// anchorSuffix and a number are added to an anchor's name that the list already has.
const anchorSuffix = "-fnrunner-"

// uniqueAnchor returns a name for an anchor that no other in the list has. YAML allows a name to be
// defined twice, and two files often use the same one, but PyYAML refuses that in one document.
func (w *listWriter) uniqueAnchor(name string) string {
	unique := name
	for number := len(w.anchors); w.anchors[unique]; number++ {
		unique = name + anchorSuffix + strconv.Itoa(number)
	}
	w.anchors[unique] = true
	return unique
}

// originalAnchor undoes uniqueAnchor.
func originalAnchor(name string) string {
	original, _, _ := strings.Cut(name, anchorSuffix)
	return cmp.Or(original, name)
}
