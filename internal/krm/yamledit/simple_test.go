package yamledit

import (
	"math/rand/v2"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// checkSimple compares the two encoders, and reports whether the tree was simple.
func checkSimple(t *testing.T, root *yaml.Node) bool {
	t.Helper()
	if !isSimple(root) {
		return false
	}
	want, err := Encode(root, Style{})
	if got := encodeSimple(root); err != nil || string(got) != string(want) {
		t.Fatalf("got\n%s\nbut the library gives (%v)\n%s", got, err, want)
	}
	return true
}

// randomTree makes trees that no parser would, such as one with a plain scalar that needs quotes.
func randomTree(random *rand.Rand, depth int) *yaml.Node {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	n := &yaml.Node{Kind: yaml.ScalarNode}
	switch {
	case depth > 0 && random.IntN(3) > 0:
		n = yamlnode.Mapping()
		for range random.IntN(3) {
			n.Content = append(n.Content, randomTree(random, 0), randomTree(random, depth-1))
		}
	case depth > 0 && random.IntN(2) > 0:
		n = yamlnode.Sequence(randomTree(random, depth-1), randomTree(random, depth-1))
	default:
		for range 1 + random.IntN(4) {
			n.Value += pick("a", "1", "a", "true", "-", "b", strings.Repeat("c ", 32)+"c", string(rune(' '+random.IntN(96))))
		}
		n.Tag = pick(n.ShortTag(), n.ShortTag(), yaml.NodeTagString)
		n.Style = []yaml.Style{0, 0, 0, yaml.SingleQuotedStyle, yaml.DoubleQuotedStyle}[random.IntN(5)]
	}
	for _, comment := range []*string{&n.HeadComment, &n.LineComment} {
		if random.IntN(10) == 0 {
			*comment = pick("# a", "#b ", "# a\n# b", "# a\n\n# b", "a")
		}
	}
	return n
}

func TestSimpleTreesAreEncodedAsByTheLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	simple := 0
	for range 10_000 {
		if checkSimple(t, yamlnode.Mapping(randomTree(random, 0), randomTree(random, 3))) {
			simple++
		}
	}
	if simple < 1500 {
		t.Errorf("only %d trees were simple", simple)
	}
}

func FuzzEncodeSimple(f *testing.F) {
	f.Add("# top\n\n# a\na: --b=c # d\ne:\n# f\n- # g\n  h: {}\n  i: 'j'\n- - \"k\"\n  - []\nl:\n  m: 1.0\n")
	f.Fuzz(func(t *testing.T, text string) {
		docs, err := yamlnode.Parse([]byte(text))
		if err != nil || len(docs) != 1 || !yamlnode.IsBlock(docs[0].Content[0]) {
			t.Skip()
		}
		checkSimple(t, Root(docs[0]))
	})
}
