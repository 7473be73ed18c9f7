package yamlnode_test

import (
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func size(n *yaml.Node) int {
	total := 1
	for _, child := range n.Content {
		total += size(child)
	}
	return total
}

func TestCountNodesAgreesWithTheParser(t *testing.T) {
	for _, text := range []string{
		"a: 1\nb:\n  c: [1, 2, {d: e}]\n",
		"- a\n- - b\n  - c: d\n    e: f\n",
		"a: 1\n---\nb: 2\n--- {c: 3}\n",
		`{"a":[1,2,{"b":"x: [\"y\", z]"}],"c":null}`,
		"{\n  \"a\": [\n    1,\n    2\n  ]\n}\n",
		"a: |\n  b: [1, 2]\n\n  - c\nd: >-\n    e: f\ng: 1\n",
		"- a: |\n    b: c\n  d: 1\n",
		"a: it's [no, list] # b: c\n# d: e\nf: http://x:80/#y\n",
		"a: 'b: it''s\n  c: d'\ne: \"f:\n  - g\"\n",
		"a: &x [1, 2]\nb: *x\nc: !!str 'd: e'\r\n",
	} {
		docs, err := yamlnode.Parse([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		want := 0
		for _, doc := range docs {
			want += size(doc.Content[0])
		}
		if got := yamlnode.CountNodes(text); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
}
