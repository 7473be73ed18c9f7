package krm

import (
	"errors"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"unicode"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A file is a file or a stream as it was read.
type file struct {
	text
	// shown is the path for messages. A stream has none.
	shown    string
	eol      string
	mode     fs.FileMode
	isLink   bool
	isStream bool
	// onlyJSON is set if the text is JSON objects and nothing else.
	onlyJSON bool
	// docs covers all of the text, comment-only documents included.
	docs      []*document
	resources []*Resource
}

// A document is the text from one "---" to the next, or one of several JSON objects in a row. Its root is nil if it has
// no data.
type document struct {
	file      *file
	position  int
	text      string
	firstLine int
	root      *yaml.Node
	// json is the part of the text that is a JSON object, if it is one.
	json *yamlnode.Span
	// list is set if the root is a list of resources.
	list *resourceList
	// resources is the number of resources in the document.
	resources int
	// nonKRM is set if the document has data, but is not a resource.
	nonKRM bool
}

// parseFile splits a text into documents, and parses each.
func parseFile(source text, parser *yamlnode.Parser) (*file, error) {
	f := &file{text: source, mode: 0o666, eol: lineEnd(source.content)}
	content := source.content
	if f.eol == "\r" { // The file has classic Mac OS line ends, which layOut restores.
		content = strings.ReplaceAll(content, "\r", "\n")
	}
	for section := range sections(content) {
		docs, err := section.parse(parser)
		if err != nil {
			return nil, err
		}
		f.docs = append(f.docs, docs...)
	}
	f.onlyJSON = len(f.docs) > 0
	for i, doc := range f.docs {
		f.onlyJSON = f.onlyJSON && doc.isBareJSON()
		doc.file = f
		doc.position = i
	}
	return f, nil
}

// textEOL returns the line end that the documents' texts have.
func (f *file) textEOL() string {
	if f.eol == "\r" {
		return "\n"
	}
	return f.eol
}

// isBareJSON reports whether the document is a JSON object, with no marker or comment.
func (d *document) isBareJSON() bool {
	return d.json != nil && strings.TrimSpace(d.text[:d.json.Start]+d.text[d.json.End:]) == ""
}

// dataDocs returns the documents that hold more than comments.
func (f *file) dataDocs() []*document {
	return slices.DeleteFunc(slices.Clone(f.docs), func(d *document) bool { return d.root == nil })
}

// sections cuts a text before each "---" and after each "...". The documents that it yields are not yet parsed.
func sections(content string) iter.Seq[*document] {
	return func(yield func(*document) bool) {
		start := 0
		startLine := 1
		offset := 0
		number := 1
		ended := false
		for line := range strings.Lines(content) {
			if offset > start && (ended || isMarker(line, "---")) {
				if !yield(&document{text: content[start:offset], firstLine: startLine}) {
					return
				}
				start = offset
				startLine = number
			}
			ended = isMarker(line, "...")
			offset += len(line)
			number++
		}
		if offset > start {
			yield(&document{text: content[start:], firstLine: startLine})
		}
	}
}

// isMarker reports whether a line begins with a document marker, "---" or "...".
func isMarker(line, marker string) bool {
	rest, ok := strings.CutPrefix(line, marker)
	return ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\r\n"))
}

// dataStart returns the offset of the first character that is not in a marker, directive or comment, or -1.
func dataStart(content string) int {
	end := 0
	for line := range strings.Lines(content) {
		end += len(line)
		rest := line
		if isMarker(line, "---") || isMarker(line, "...") {
			rest = line[len("---"):]
		}
		rest = strings.TrimLeftFunc(rest, unicode.IsSpace)
		if rest != "" && rest[0] != '#' && line[0] != '%' {
			return end - len(rest)
		}
	}
	return -1
}

// parse sets the document's root and returns the document. If the text is JSON, it returns one for each object.
func (d *document) parse(parser *yamlnode.Parser) ([]*document, error) {
	if dataStart(d.text) < 0 {
		return []*document{d}, nil
	}
	objects, err := d.parseJSON(parser)
	if !errors.Is(err, yamlnode.ErrNotJSON) {
		return objects, err
	}
	// Convert CRLF first, since the parser takes the CR after a comment for a blank line.
	docs, err := parser.Parse(strings.ReplaceAll(d.text, "\r\n", "\n"), d.firstLine)
	if err != nil {
		return nil, err
	}
	if len(docs) > 1 {
		return nil, yamlnode.Errorf(docs[1], `"---" must stand at the start of a line that ends as the file's others do`)
	}
	if len(docs) == 1 && !yamlnode.IsNull(docs[0].Content[0]) {
		d.root = yamledit.Root(docs[0])
	}
	return []*document{d}, nil
}

// parseJSON reads one JSON object, or several in a row as jq writes them.
func (d *document) parseJSON(parser *yamlnode.Parser) ([]*document, error) {
	var objects []*document
	rest := d.text
	line := d.firstLine
	for rest != "" {
		start := dataStart(rest)
		root, length, err := parser.ParseJSON(rest[start:], line+strings.Count(rest[:start], "\n"))
		if err != nil {
			return nil, err
		}
		end := start + length
		cut := len(rest) - len(strings.TrimLeft(rest[end:], " \t\r\n"))
		if dataStart(rest[end:]) < 0 {
			cut = len(rest)
		}
		root.HeadComment = commentsIn(rest[:start])
		root.FootComment = commentsIn(rest[end:cut])
		objects = append(objects, &document{
			text: rest[:cut], firstLine: line, root: root, json: &yamlnode.Span{Start: start, End: end},
		})
		line += strings.Count(rest[:cut], "\n")
		rest = rest[cut:]
	}
	return objects, nil
}

// commentsIn returns the comments in a text that has no data.
func commentsIn(lines string) string {
	var comments []string
	for line := range strings.Lines(lines) {
		if i := strings.IndexByte(line, '#'); i >= 0 {
			comments = append(comments, strings.TrimSpace(line[i:]))
		}
	}
	return strings.Join(comments, "\n")
}

// readResources fills in the file's resources. It marks each document that is not a resource as nonKRM, and returns the
// reasons.
func (f *file) readResources(pkg, path string) []error {
	var problems []error
	for _, doc := range f.dataDocs() {
		resources, err := doc.readResources(path)
		if err != nil {
			doc.nonKRM = true
			doc.list = nil
			problems = append(problems, err)
			continue
		}
		doc.resources = len(resources)
		for _, r := range resources {
			r.Package = pkg
			r.Path = path
			r.index = len(f.resources)
			f.resources = append(f.resources, r)
		}
	}
	return problems
}

func (d *document) readResources(path string) ([]*Resource, error) {
	style := yamledit.StyleOf(d.root)
	if !isList(d.root) {
		if err := checkKRM(d.root, path); err != nil {
			return nil, yamlnode.Errorf(d.root, "%v", err)
		}
		return []*Resource{{Node: d.root, style: style, origin: d}}, nil
	}
	d.list = &resourceList{node: d.root}
	items, err := d.list.flatten()
	if err != nil {
		return nil, err
	}
	resources := make([]*Resource, len(items))
	for i, item := range items {
		node := item.resource()
		if err := checkKRM(node, ""); err != nil {
			return nil, yamlnode.Errorf(item.node, "%v", err)
		}
		resources[i] = &Resource{Node: node, style: style, origin: d, item: item}
	}
	return resources, nil
}
