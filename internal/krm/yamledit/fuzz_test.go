package yamledit_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

var seedDocuments = []string{
	"# top\na:   1  # one\n\nb: [x, {y: z}]\n# end\n",
	"a: &x # one\n  k: 1\nb:\n  <<: *x # two\n  l: no\nc: *x\n",
	"b:\n  # one\n  - name: a # two\n    v: |+\n      text\n\n  # three\n\n  - - 'c'\n  -\n    d: >-\n      e\n",
	"a: \"x\n  # y\"\nb: !!str 5\n? c\n: 🙂\n...\n",
	"a: !tag # one",
	"{a: 2, # one\n b: [1e3, ~]}",
}

// parseMapping skips the test unless the text is one mapping, as a resource is.
func parseMapping(t *testing.T, text string) *yaml.Node {
	// Each level of aliases can multiply the size. Package krm converts CRLF before it parses.
	if !utf8.ValidString(text) || strings.Count(text, "*") > 12 || strings.Contains(text, "\r\n") {
		t.Skip()
	}
	docs, err := yamlnode.Parse([]byte(text))
	if err != nil || len(docs) != 1 || docs[0].Content[0].Kind != yaml.MappingNode {
		t.Skip()
	}
	return yamledit.Root(docs[0])
}

func readBack(t *testing.T, text string, err error) *yaml.Node {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	docs, err := yamlnode.Parse([]byte(text))
	if err != nil || len(docs) != 1 {
		t.Fatalf("%q is not one document: %v", text, err)
	}
	return docs[0].Content[0]
}

func checkComments(t *testing.T, text string, tree *yaml.Node) {
	t.Helper()
	for _, comment := range slices.Sorted(maps.Keys(yamlnode.CountComments(tree))) {
		if !strings.Contains(text, comment) {
			t.Errorf("the comment %q is not in %q", comment, text)
		}
	}
}

// FuzzRewrite checks that an edited document has the reply's data, and that one with the same data is not edited.
func FuzzRewrite(f *testing.F) {
	for _, source := range seedDocuments {
		for _, reply := range seedDocuments {
			f.Add(source, reply)
		}
	}
	f.Fuzz(func(t *testing.T, sourceText, replyText string) {
		source := yamledit.Source{Text: sourceText, FirstLine: 1, Root: parseMapping(t, sourceText), EOL: "\n"}
		reply := parseMapping(t, replyText)
		if yamledit.Verbatim.Merge(source.Root, parseMapping(t, sourceText)) != source.Root {
			t.Error("a document was changed by a merge with itself")
		}
		merged := yamledit.Verbatim.Merge(source.Root, reply)
		text, err := source.Rewrite(merged)
		if !yamledit.Verbatim.Equal(reply, readBack(t, text, err)) {
			t.Errorf("%q does not have the reply's data", text)
		}
		checkComments(t, text, merged)
	})
}

// FuzzEncodeItem checks that a tree keeps its data and its comments on the way to a function, where nothing reads it back.
func FuzzEncodeItem(f *testing.F) {
	for _, seed := range seedDocuments {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, source string) {
		root := parseMapping(t, source)
		text, err := yamledit.EncodeItem(root)
		if !yamledit.Verbatim.Equal(root, readBack(t, string(text), err)) {
			t.Errorf("%q has other data", text)
		}
		checkComments(t, string(text), root)
	})
}
