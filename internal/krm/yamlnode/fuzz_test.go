package yamlnode_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// data returns what a tree means: its values, with aliases and merge keys resolved.
func data(n *yaml.Node) string {
	n = yamlnode.Target(n)
	children := n.Content
	if n.Kind == yaml.MappingNode {
		children = yamlnode.Entries(n)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "(%d %q", n.Kind, n.Value)
	for _, child := range children {
		text.WriteString(data(child))
	}
	return text.String() + ")"
}

func walk(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		walk(child, visit)
	}
}

// FuzzParse checks that MaxNodes is an upper bound, that an error has a line, that no comment is dropped,
// and that Expand and Detach keep the data and leave no alias without its anchor.
func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"a: 1\nb:\n  c: [1, 2, {d: e}, f: g, ? h]\n",
		"- a\n- - b\n  - c: d\n    ? e\n",
		"a: 1\n---\nb: 2\n...\n--- {c, d}\n",
		`{"a":[1e3,true,null,{"b":"x: [\"y\", z]"}]}`,
		"a: |\n  b: [1, 2]\n\n  # c\n# d\n\n# e\nf: from the\n  '90s\n",
		"a: &x {k: &y 1}\nb: &x\n  <<: [*x, &z {l: *y}] # c\nd: [*x, *z]\n*y : 2\n",
		"a:\n\tb: [\n",
		"0:   !0\n 00: [0000000000000000\n#00000\n ]\n#0",
		"a: !!map # one\n  b: [ # two\n    c, # three\n    # four\n  ]\n  # five\n\n  # six\n\nd: # seven\n  # eight\n  'e # f'\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Each level of aliases can multiply the size, and these checks write them all out.
		if !utf8.ValidString(text) || strings.Count(text, "*") > 12 {
			t.Skip()
		}
		bound := yamlnode.MaxNodes(text)
		if root, _, err := new(yamlnode.Parser).ParseJSON(text, 1); err == nil && yamlnode.CountNodes(root) > bound {
			t.Errorf("the JSON has %d nodes, over the bound of %d", yamlnode.CountNodes(root), bound)
		}
		docs, err := yamlnode.Parse([]byte(text))
		if fault, ok := errors.AsType[*yamlnode.Error](err); err != nil && (!ok || fault.Line < 1) {
			t.Errorf("the error has no line: %v", err)
		}
		checkNoCommentIsDropped(t, text, docs)
		nodes := 0
		for _, doc := range docs {
			root := doc.Content[0]
			nodes += yamlnode.CountNodes(root)
			checkExpand(t, root)
			walk(root, func(n *yaml.Node) { checkDetach(t, n) })
		}
		if nodes > bound {
			t.Errorf("there are %d nodes, over the bound of %d", nodes, bound)
		}
	})
}

func checkNoCommentIsDropped(t *testing.T, text string, docs []*yaml.Node) {
	hashes := 0
	for _, doc := range docs {
		walk(doc, func(n *yaml.Node) { hashes += strings.Count(n.Value+yamlnode.CommentsOn(n), "#") })
	}
	if want := strings.Count(text, "#"); len(docs) > 0 && hashes < want {
		t.Errorf("the trees have %d of the text's %d hash signs", hashes, want)
	}
}

func checkExpand(t *testing.T, root *yaml.Node) {
	expanded := yamlnode.Expand(root)
	equal(t, data(expanded), data(root))
	walk(expanded, func(n *yaml.Node) {
		if n.Kind == yaml.AliasNode || n.Anchor != "" {
			t.Errorf("Expand left an anchor or an alias on line %d", n.Line)
		}
	})
}

func checkDetach(t *testing.T, tree *yaml.Node) {
	renamed := 0
	detached := yamlnode.Detach(tree, func(string) string {
		renamed++
		return fmt.Sprint("a", renamed)
	})
	equal(t, data(detached), data(tree))
	anchors := map[string]*yaml.Node{}
	walk(detached, func(n *yaml.Node) {
		if n.Kind == yaml.AliasNode && anchors[n.Value] != n.Alias {
			t.Errorf("the alias *%s does not follow its anchor", n.Value)
		}
		if n.Anchor != "" && anchors[n.Anchor] != nil {
			t.Errorf("the anchor &%s is defined twice", n.Anchor)
		}
		anchors[n.Anchor] = n
	})
}
