package yamlnode_test

import (
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func encode(t *testing.T, n *yaml.Node) string {
	t.Helper()
	text, err := yaml.Marshal(n)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "!!merge ", "")
}

func TestParseErrors(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 8; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	nested := func(depth int, inner string) string {
		return strings.Repeat("[", depth) + inner + strings.Repeat("]", depth)
	}
	const tooDeep = "the nesting is over the limit of 512 levels"
	for name, test := range map[string]struct{ text, want string }{
		"deep in a block": {"a:\n  b: 1\n  c: 2\n  d: 3\n e: 4\n", "line 14: invalid YAML: did not find expected key"},
		"a tab": {
			"a:\n\tb: c\n",
			"line 11: invalid YAML: found character that cannot start any token (YAML is indented with spaces, not tabs)",
		},
		"a fence": {
			"```yaml\n", "line 10: invalid YAML: found character that cannot start any token (remove the Markdown fence)",
		},
		"a password": {
			"a: 1\nb: *secret\n", "line 11: invalid YAML: an alias refers to no anchor; put a value that begins with * in quotes",
		},
		"a repeated key": {"a: 1\na: 2\n", `line 11: the key "a" is already on line 10; remove one, or put --- between two resources`},
		"an empty key":   {"a: 1\n?\n", "line 11: a key is empty; give it a name, or remove the entry"},
		"a template":     {"a: {{ b }}\n", "line 10: a key is itself a mapping or a list; if this is a {{ template }}, quote it"},
		"a merged list":  {"a: &x [1]\n<<: *x\n", `line 11: "<<" must be followed by a mapping or a list of mappings`},
		"a cycle":        {"a: &x [*x]\n", "line 10: the alias *x refers to a value that contains it, or to another document"},
		"an alias bomb": {
			bomb, "line 16: aliases expand to more than the limit of 32 MiB plus 16 times the text, or 256 MiB in all",
		},
		"too deep":               {"a: " + nested(513, ""), "line 10: " + tooDeep},
		"too deep through alias": {"a: &x " + nested(300, "") + "\nb: " + nested(213, "*x"), "line 11: " + tooDeep},
		"too deep for the lexer": {nested(10_001, ""), "line 10: invalid YAML: " + tooDeep},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := new(yamlnode.Parser).Parse(test.text, 10)
			equal(t, fmt.Sprint(err), test.want)
		})
	}
}

func TestTheLastOfARepeatedKeyCanWin(t *testing.T) {
	var lines []int
	parser := yamlnode.Parser{OnRepeatedKey: func(key *yaml.Node) { lines = append(lines, key.Line) }}
	docs, err := parser.Parse("a: 1\nb: 2\na: 3\n", 1)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, encode(t, docs[0]), "a: 3\nb: 2\n")
	equal(t, lines, []int{3})
}

func TestParseKeepsEachCommentOnce(t *testing.T) {
	for name, test := range map[string]struct {
		text string
		want yamlnode.Comments
	}{
		"paragraphs after a nested block": {
			"a:\n- b:\n  - c: 1\n\n    # one\n\n\n    # two\n\n\n    # one\n  - d: '# no comment'\n",
			yamlnode.Comments{"one": 2, "two": 1},
		},
		"after an anchor":      {"a: &x # one\n  b: 1 # two\nc: &y # three\n- {}\n", yamlnode.Comments{"one": 1, "two": 1, "three": 1}},
		"in a flow collection": {"a: [ # one # two\n  b ]\nc: { # three\n  }\n", yamlnode.Comments{"one": 1, "two": 1, "three": 1}},
		"in two documents":     {"a: [ # one\n  ]\n---\nb: [ # two\n  ]\n", yamlnode.Comments{"one": 1, "two": 1}},
	} {
		t.Run(name, func(t *testing.T) {
			docs, err := yamlnode.Parse([]byte(test.text))
			if err != nil {
				t.Fatal(err)
			}
			equal(t, yamlnode.CountComments(docs...), test.want)
		})
	}
}

func TestSet(t *testing.T) {
	const text = "a: &x {k: 1}\nb:\n  <<: *x\n  l: 2\n"
	for name, test := range map[string]struct {
		value *yaml.Node
		keys  []string
		want  string
	}{
		"a new path":           {yamlnode.String("no"), []string{"c", "d"}, text + "c:\n  d: \"no\"\n"},
		"a merged key":         {yamlnode.Number("1e3"), []string{"b", "k"}, "a: &x {k: 1}\nb:\n  k: 1.0e+3\n  l: 2\n"},
		"an anchored value":    {yamlnode.Sequence(), []string{"a", "k"}, "a: {k: []}\nb:\n  k: 1\n  l: 2\n"},
		"a removal":            {nil, []string{"b", "k"}, "a: &x {k: 1}\nb:\n  l: 2\n"},
		"a removal of nothing": {nil, []string{"c", "d"}, text},
	} {
		t.Run(name, func(t *testing.T) {
			root := parse(t, text)
			equal(t, encode(t, yamlnode.Detach(yamlnode.Set(root, test.value, test.keys...), nil)), test.want)
			equal(t, encode(t, root), text)
		})
	}
}

func TestDetachWritesOutOnlyAliasesFromOutside(t *testing.T) {
	root := parse(t, "a: &x {k: &y 1}\nb:\n  c: *x # stays\n  d: &z 2\n  e: {<<: *x, f: *z}\n")
	equal(t, encode(t, yamlnode.Detach(yamlnode.Get(root, "b"), strings.ToUpper)), "c: {k: 1} # stays\nd: &Z 2\ne: {k: 1, f: *Z}\n")
	if yamlnode.Detach(root, nil) != root {
		t.Error("a tree with all of its anchors was copied")
	}
}

func TestNearest(t *testing.T) {
	root := parse(t, "kind: Pod\nspec:\n  containers:\n  - name: a\n  - name: b\n    Image: i\n")
	for path, want := range map[string]int{
		"absent":                    1,
		"spec.containers[1].image":  6,
		"spec.containers[1].absent": 5,
		"spec.containers[2].image":  4,
	} {
		t.Run(path, func(t *testing.T) { equal(t, yamlnode.Nearest(root, yamlnode.ParsePath(path)).Line, want) })
	}
}

func TestTypesOf(t *testing.T) {
	const (
		text    = yamlnode.TypeString
		boolean = yamlnode.TypeBool
		number  = yamlnode.TypeNumber
	)
	for spelling, want := range map[string]yamlnode.Types{
		"word":       {Kubernetes: text, PyYAML: text, Core: text},
		"'no'":       {Kubernetes: text, PyYAML: text, Core: text},
		"!!int '1'":  {Kubernetes: number, PyYAML: number, Core: number},
		"!!bool yes": {Kubernetes: boolean, PyYAML: boolean, Core: boolean},
		"12":         {Kubernetes: number, PyYAML: number, Core: number},
		"-.inf":      {Kubernetes: number, PyYAML: number, Core: number},
		"Off":        {Kubernetes: boolean, PyYAML: boolean, Core: text},
		"y":          {Kubernetes: boolean, PyYAML: text, Core: text},
		"089":        {Kubernetes: number, PyYAML: text, Core: number},
		"1e3":        {Kubernetes: number, PyYAML: text, Core: number},
		"1_000":      {Kubernetes: number, PyYAML: number, Core: text},
		"22:22":      {Kubernetes: text, PyYAML: number, Core: text},
		"2001-12-14": {Kubernetes: text, PyYAML: yamlnode.TypeTimestamp, Core: text},
		"=":          {Kubernetes: text, PyYAML: yamlnode.TypeKeyword, Core: text},
	} {
		t.Run(spelling, func(t *testing.T) { equal(t, yamlnode.TypesOf(parse(t, spelling)), want) })
	}
}

func TestParseJSON(t *testing.T) {
	const object = "{\"a\": [1e3, \"no\"],\n\t\"\\ud83d\\ude42\": {\"b\": null}}"
	root, length, err := new(yamlnode.Parser).ParseJSON(object+" rest", 5)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, length, len(object))
	equal(t, encode(t, yamlnode.Get(root, "a")), "- 1.0e+3\n- \"no\"\n")
	inner := yamlnode.Get(root, "🙂")
	equal(t, inner.Line, 6)
	spans := yamlnode.JSONSpans(object, root)
	equal(t, object[spans[inner].Start:spans[inner].End], `{"b": null}`)
}
