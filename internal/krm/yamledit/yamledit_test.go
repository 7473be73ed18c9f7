package yamledit_test

import (
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

func parse(t *testing.T, text string) *yaml.Node {
	t.Helper()
	docs, err := yamlnode.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return yamledit.Root(docs[0])
}

func TestRewriteChangesOnlyWhatChanged(t *testing.T) {
	for _, c := range []struct {
		name                string
		fidelity            yamledit.Fidelity
		source, reply, want string
	}{
		{name: "comments and spacing", source: "# top\na:   1  # one\n\nb: 2\n", reply: "{b: 3, a: 1}", want: "# top\na:   1 " +
			" # one\n\nb: 3\n"},
		{name: "a value's comment", source: "a: x # why\n", reply: "a: z", want: "a: z # why\n"},
		{name: "quotes", source: "a: 'x'\n", reply: "a: z", want: "a: 'z'\n"},
		{name: "a new key goes last", source: "b: 1\n", reply: "a: 2\nb: 1", want: "b: 1\na: 2\n"},
		{name: "a removed key", source: "a: 1\n# of b\nb: 2\nc: 3\n", reply: "a: 1\nc: 3", want: "a: 1\nc: 3\n"},
		{
			name:   "a comment that moves off a removed key",
			source: "a: 1\n\n# above\nb: 2 # beside\nc: 3\n",
			reply:  "a: 1\n# above\n# beside\nc: 3",
			want:   "a: 1\n\n# above\n# beside\nc: 3\n",
		},
		{
			name:   "a comment that the last key leaves behind",
			source: "a: 1\n\nb: 2\n# of c\nc: 3\n",
			reply:  "a: 1\nb: 2\n# of c\n",
			want:   "a: 1\n\nb: 2\n# of c\n",
		},
		{
			name:   "a comment below a removed key",
			source: "a: 1\nb: 2\n# below\n\nc: 3\n",
			reply:  "a: 1\n# below\n\nc: 3\n",
			want:   "a: 1\n# below\n\nc: 3\n",
		},
		{name: "a list's indentation", source: "l:\n    - a\n", reply: "l: [a, b]", want: "l:\n    - a\n    - b\n"},
		{name: "anchors", source: "a: &x {k: 1}\nb: *x\nc: 1\n", reply: "a: {k: 1}\nb: {k: 1}\nc: 2", want: "a: &x {k: 1}\n" +
			"b: *x\nc: 2\n"},
		{name: "a block scalar", source: "a: |\n    one\n", reply: `a: "one\ntwo\n"`, want: "a: |\n    one\n    two\n"},
		{name: "a respelt number", source: "a: 0x10\nb: 1\n", reply: "a: 16\nb: 2", want: "a: 0x10\nb: 2\n"},
		{name: "quotes that change a type", source: "a: yes\n", reply: `a: "yes"`, want: "a: \"yes\"\n"},
		{name: "quotes that a library dropped", fidelity: yamledit.Reserialized, source: "a: \"y\"\nb: 1\n",
			reply: "a: y\nb: 2", want: "a: \"y\"\nb: 2\n"},
		{name: "JSON's keys", fidelity: yamledit.ViaJSON, source: "10: {2: a}\n" +
			"on: 1\n", reply: `{"10": {"2": "a"}, "on": 2}`, want: "10: {2: a}\non: 2\n"},
	} {
		source := yamledit.Source{Text: c.source, FirstLine: 1, Root: parse(t, c.source), EOL: "\n"}
		got, err := source.Rewrite(c.fidelity.Merge(source.Root, parse(t, c.reply)))
		if err != nil || got != c.want {
			t.Errorf("%s: got %q and the error %v, want %q", c.name, got, err, c.want)
		}
	}
}

func TestJSONIsWrittenInItsOwnOrder(t *testing.T) {
	root := parse(t, "z: &l [0x10, ~, true]\n1: *l\nday: 2001-12-14\ntext: \"<\\u2028\"\n")
	got := yamledit.CompactJSON(root, func(n *yaml.Node) string { return "N" + n.Value })
	if want := `{"z":[N0x10,null,true],"1":[N0x10,null,true],"day":"2001-12-14","text":"<\u2028"}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if _, err := yamledit.WriteJSON(parse(t, "a: .inf"), "\n"); err == nil {
		t.Error("infinity was written as JSON")
	}
}

func TestAnyStringIsReadBack(t *testing.T) {
	for _, value := range []string{"", " lead", "trail ", "a\n\n", "\ta\n b", "no", "1e3", "# x", "a: b", "\x00\u0085\ufeff"} {
		text, err := yamledit.Write(yamlnode.Mapping(yamlnode.String("k"), yamlnode.String(value)), yamledit.Style{}, "\n")
		var read map[string]any
		if err != nil || yaml.Unmarshal([]byte(text), &read) != nil || read["k"] != value {
			t.Errorf("%q became %q, with the error %v", value, text, err)
		}
	}
}
