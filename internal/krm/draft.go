package krm

import (
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A draft is a document that is to be written: one resource, or a list of them.
type draft struct {
	// source is the document whose text the draft starts from, or nil.
	source *document
	// first is the resource, or a list's first one.
	first *Resource
	// members is set for a list.
	members []member
}

// draftOf returns a draft with one resource. An item of a list has no text of its own to start from.
func draftOf(r *Resource) *draft {
	if r.item != nil {
		return &draft{first: r}
	}
	return &draft{source: r.origin, first: r}
}

// draftFile groups the resources that a file is to hold into documents. The file as it was read is home, or nil. An
// item stays in its list if the list is in this file, or if all of the list's items move here. A resource from
// elsewhere joins the list that it follows.
func draftFile(home *file, resources []*Resource) []*draft {
	kept := keptLists(home, resources)
	var drafts []*draft
	lists := map[*document]*draft{}
	placed := map[*listItem]bool{}
	// open is the list that a resource from elsewhere would join, and openDoc is its document.
	var open *resourceList
	var openDoc *document
	if home != nil && len(home.dataDocs()) > 0 {
		openDoc = home.dataDocs()[0]
		open = openDoc.list
	}
	for _, r := range resources {
		m := member{data: r.Node, list: open}
		isOwnDocument := r.item == nil && r.origin != nil && r.origin.file == home
		switch {
		case r.item != nil && kept[r.origin] && !placed[r.item]:
			placed[r.item] = true
			m.item = r.item
			m.list = r.item.list
			open = m.list
			openDoc = r.origin
		case open == nil || isOwnDocument || !open.canHold(r.Node):
			open = nil
			drafts = append(drafts, draftOf(r))
			continue
		}
		if lists[openDoc] == nil {
			lists[openDoc] = &draft{source: openDoc, first: r}
			drafts = append(drafts, lists[openDoc])
		}
		lists[openDoc].members = append(lists[openDoc].members, m)
	}
	return drafts
}

// keptLists returns the documents whose lists stay lists in the file home.
func keptLists(home *file, resources []*Resource) map[*document]bool {
	counts := map[*document]int{}
	kept := map[*document]bool{}
	for _, r := range resources {
		if r.item == nil || r.origin.file.isStream {
			continue
		}
		counts[r.origin]++
		kept[r.origin] = r.origin.file == home || counts[r.origin] >= r.origin.resources
	}
	return kept
}

// merged returns the draft's data in its source's form. It merges with the source's tree once more, so that the file is
// unchanged if a later step has undone an earlier one.
func (d *draft) merged(fidelity yamledit.Fidelity) *yaml.Node {
	switch {
	case d.source == nil:
		return d.first.Node
	case d.members != nil:
		return d.source.list.merge(d.members, fidelity)
	}
	return fidelity.Merge(d.source.root, d.first.Node)
}

// asJSON returns the draft as a JSON object, with the text that surrounded the object in its source.
func (d *draft) asJSON(eol string) (string, error) {
	doc := d.source
	merged := d.merged(yamledit.ViaJSON)
	if doc == nil || doc.json == nil {
		object, err := yamledit.WriteJSON(merged, eol)
		return object + eol, err
	}
	object := doc.text[doc.json.Start:doc.json.End]
	// Compare only the data, since JSON cannot hold a comment that a function added.
	if !yamledit.ViaJSON.Equal(doc.root, merged) {
		var err error
		object, err = yamledit.Source{Text: object, Root: doc.root, EOL: doc.file.textEOL()}.RewriteJSON(merged)
		if err != nil {
			return "", err
		}
	}
	return doc.withEOL(doc.text[:doc.json.Start]+object+doc.text[doc.json.End:], eol), nil
}

// asYAML returns the draft as a document of the YAML file home, which is nil for a stream. If more documents follow,
// the text ends in a line end.
func (d *draft) asYAML(home *file, eol string, followed bool) (string, error) {
	doc := d.source
	merged := d.merged(yamledit.Verbatim)
	if doc == nil {
		return yamledit.Write(merged, d.first.style, eol)
	}
	if doc.json != nil {
		return d.jsonInYAML(merged, home, eol)
	}
	content := doc.text
	if merged != doc.root {
		source := yamledit.Source{Text: content, FirstLine: doc.firstLine, Root: doc.root, EOL: doc.file.textEOL()}
		var err error
		if content, err = source.Rewrite(merged); err != nil {
			return "", err
		}
	}
	if followed && !strings.HasSuffix(content, "\n") {
		content += doc.file.textEOL()
		// Encode the document anew if the line end has become part of a block scalar.
		if !yamledit.Says(content, merged) {
			return yamledit.Write(merged, d.first.style, eol)
		}
	}
	return doc.withEOL(content, eol), nil
}

// jsonInYAML writes a JSON document into a YAML file or stream. One that stood among YAML documents stays JSON in its
// own file, and elsewhere if YAML readers get the same data from it. Any other becomes YAML.
func (d *draft) jsonInYAML(merged *yaml.Node, home *file, eol string) (string, error) {
	if d.source.file.onlyJSON {
		return yamledit.Write(merged, d.first.style, eol)
	}
	content, err := d.asJSON(eol)
	if err != nil {
		return "", err
	}
	if !strings.HasSuffix(content, "\n") && d.source.file != home {
		content += eol
	}
	if d.source.file == home || (!strings.Contains(content, "\t") && yamledit.Says(content, merged)) {
		return content, nil
	}
	return yamledit.Write(merged, d.first.style, eol)
}

// withEOL converts a text that has the line ends of the document's file to eol.
func (d *document) withEOL(content, eol string) string {
	if d.file.textEOL() == eol {
		return content
	}
	return strings.ReplaceAll(strings.ReplaceAll(content, "\r\n", "\n"), "\n", eol)
}

// listComments returns the comments of a list's own fields, which belong to none of its items.
func (d *document) listComments() string {
	fields := yamlnode.CommentsOn(yamlnode.Entries(d.root)...)
	return commentsIn(yamlnode.JoinComments(d.root.HeadComment, fields, d.root.FootComment))
}
