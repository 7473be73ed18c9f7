package krm

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// layOut sets the file's text, with its resources in the order of their indexes, or marks the file as deleted.
func (p *plannedFile) layOut() error {
	slices.SortStableFunc(p.resources, func(a, b *Resource) int {
		return cmp.Compare(uint(a.index), uint(b.index)) // As a uint, noIndex sorts last.
	})
	form := cmp.Or(p.old, &file{eol: "\n"})
	isAsRead := func(read, now *Resource) bool { return read.Node == now.Node && read.origin == now.origin }
	switch {
	case len(p.resources) == 0 && !slices.ContainsFunc(form.docs, func(d *document) bool { return d.nonKRM }):
		p.deleted = true
		return nil
	case slices.EqualFunc(form.resources, p.resources, isAsRead):
		p.text = form.text
		return nil
	case p.old == nil && p.resources[0].origin != nil: // A file that has moved keeps its line ends and encoding.
		form.eol = p.resources[0].origin.file.eol
		form.encoding = p.resources[0].origin.file.encoding
	}
	drafts := draftFile(p.old, p.resources)
	j := joiner{eol: form.textEOL(), home: p.old}
	if len(form.docs) == 0 {
		j.asJSON = len(drafts) == 1 && path.Ext(p.path) == ".json"
	} else {
		j.asJSON = form.onlyJSON && (len(drafts) <= 1 || len(form.docs) > 1)
	}
	content, err := j.join(drafts)
	if err != nil {
		return fmt.Errorf("%s: %w", p.path, err)
	}
	if form.eol == "\r" {
		content = strings.ReplaceAll(content, "\n", "\r")
	}
	p.text = text{content: content, encoding: form.encoding}
	return nil
}

// Unwrap returns the resources as a plain stream, with no annotations of ours.
// The items of a list become documents of their own.
func Unwrap(resources []*Resource) ([]byte, error) {
	drafts := make([]*draft, len(resources))
	for i, r := range resources {
		drafts[i] = draftOf(r)
	}
	if len(resources) == 1 && path.Ext(resources[0].Path) == ".json" {
		content, err := drafts[0].asJSON("\n")
		return []byte(content), err
	}
	content, err := (&joiner{eol: "\n", stream: true}).join(drafts)
	return []byte(content), err
}

// A joiner joins drafts into the text of a file or a stream. Between them it keeps the documents of their files that
// hold no resource.
type joiner struct {
	eol string
	// home is the file being written, as it was read. If stream is set instead, comments are kept from every file.
	home   *file
	stream bool
	// asJSON is set to write the drafts as JSON objects in a row.
	asJSON bool

	out strings.Builder
	// drafted holds the documents that some draft starts from.
	drafted map[*document]bool
	// passed counts, for each file, the documents that have been written or skipped.
	passed map[*file]int
	last   *document
}

func (j *joiner) join(drafts []*draft) (string, error) {
	j.passed = map[*file]int{}
	j.drafted = map[*document]bool{}
	lastOfFile := map[*file]*draft{}
	for _, d := range drafts {
		j.drafted[d.source] = true
		if d.first.origin != nil {
			lastOfFile[d.first.origin.file] = d
		}
	}
	// The comment-only documents at the top of the file stay there, even if resources are reordered.
	for i := 0; j.home != nil && i < len(j.home.docs) && j.home.docs[i].root == nil; i++ {
		j.keepBefore(j.home, i+1)
	}
	for i, d := range drafts {
		if err := j.addDraft(d, i == len(drafts)-1); err != nil {
			return "", fmt.Errorf("%s: %w", identityOf(d.first.Node), err)
		}
		if origin := d.first.origin; j.stream && origin != nil && lastOfFile[origin.file] == d {
			j.keepBefore(origin.file, len(origin.file.docs))
		}
	}
	if j.home != nil {
		j.keepBefore(j.home, len(j.home.docs))
	}
	return j.out.String(), nil
}

func (j *joiner) addDraft(d *draft, isLast bool) error {
	doc := cmp.Or(d.source, d.first.origin)
	isAtHome := doc != nil && doc.file == j.home
	var listComments string
	if j.stream && doc != nil && doc.list != nil && j.passed[doc.file] <= doc.position {
		listComments = doc.listComments()
	}
	if isAtHome || (j.stream && doc != nil) {
		j.keepBefore(doc.file, doc.position+1)
	}
	var content string
	var err error
	if j.asJSON {
		content, err = d.asJSON(j.eol)
	} else {
		endsFile := isLast && isAtHome && doc.position == len(doc.file.docs)-1
		content, err = d.asYAML(j.home, j.eol, !endsFile)
	}
	if err != nil {
		return err
	}
	if listComments != "" {
		content = listComments + j.eol + content
	}
	j.add(content, d.source)
	return nil
}

// keepBefore adds those of a file's documents before a position that hold no resource and were not yet passed.
func (j *joiner) keepBefore(f *file, position int) {
	for ; j.passed[f] < position; j.passed[f]++ {
		doc := f.docs[j.passed[f]]
		switch {
		case doc.resources > 0 || j.drafted[doc]:
		case !j.stream:
			j.add(doc.text, doc)
		// A stream gets only documents with comments. It leaves out directives, which are invalid in its middle.
		case doc.root == nil && strings.Contains(doc.text, "#") && !strings.Contains("\n"+doc.text, "\n%"):
			j.add(strings.TrimSuffix(doc.withEOL(doc.text, "\n"), "\n")+"\n", doc)
		}
	}
}

// add appends a document's text, after a "---" if it needs one. The document that it stems from is doc, or nil.
func (j *joiner) add(content string, doc *document) {
	isSuccessor := doc != nil && j.last != nil && doc.file == j.last.file && doc.position == j.last.position+1
	switch {
	case j.out.Len() == 0:
		if doc != nil && (doc.position > 0 || j.stream) {
			content = strings.TrimPrefix(content, "---"+j.eol)
		}
	case isSuccessor && j.asJSON:
	case isSuccessor && content == doc.text && (doc.json == nil || !j.stream):
	default:
		if !strings.HasSuffix(j.out.String(), "\n") {
			j.out.WriteString(j.eol)
		}
		if !j.asJSON && !isMarker(content, "---") {
			j.out.WriteString("---" + j.eol)
		}
	}
	j.out.WriteString(content)
	j.last = doc
}
