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
	for name, test := range map[string]struct {
		fidelity            yamledit.Fidelity
		source, reply, want string
	}{
		"comments and spacing": {
			source: "# top\na:   1  # one\n\nb: 2\n", reply: "{b: 3, a: 1}", want: "# top\na:   1  # one\n\nb: 3\n",
		},
		"a value's comment":   {source: "a: x # why\n", reply: "a: z", want: "a: z # why\n"},
		"quotes":              {source: "a: 'x'\n", reply: "a: z", want: "a: 'z'\n"},
		"a new key goes last": {source: "b: 1\n", reply: "a: 2\nb: 1", want: "b: 1\na: 2\n"},
		"a removed key":       {source: "a: 1\n# of b\nb: 2\nc: 3\n", reply: "a: 1\nc: 3", want: "a: 1\nc: 3\n"},
		"a comment that moves off a removed key": {
			source: "a: 1\n\n# above\nb: 2 # beside\nc: 3\n",
			reply:  "a: 1\n# above\n# beside\nc: 3",
			want:   "a: 1\n\n# above\n# beside\nc: 3\n",
		},
		"a comment that the last key leaves behind": {
			source: "a: 1\n\nb: 2\n# of c\nc: 3\n", reply: "a: 1\nb: 2\n# of c\n", want: "a: 1\n\nb: 2\n# of c\n",
		},
		"a comment below a removed key": {
			source: "a: 1\nb: 2\n# below\n\nc: 3\n", reply: "a: 1\n# below\n\nc: 3\n", want: "a: 1\n# below\n\nc: 3\n",
		},
		"a comment that a library moved onto a new key": {
			source: "# of a\na: 1\n", reply: "# of a\nb: 2\na: 1", want: "# of a\na: 1\nb: 2\n",
		},
		"a new comment that reads like a line of data": {
			source: "a: 1\n\nb: 2\n", reply: "a: 1\n# a: 1\nb: 2", want: "a: 1\n\n# a: 1\nb: 2\n",
		},
		"a list's indentation": {source: "l:\n    - a\n", reply: "l: [a, b]", want: "l:\n    - a\n    - b\n"},
		"anchors": {
			source: "a: &x {k: 1}\nb: *x\nc: 1\n", reply: "a: {k: 1}\nb: {k: 1}\nc: 2", want: "a: &x {k: 1}\nb: *x\nc: 2\n",
		},
		"a list of merged anchors": {
			source: "a: &x {k: 1}\nb: &y {l: 1}\nc:\n  <<: [*x, *y]\n",
			reply:  "a: {k: 2}\nb: {l: 1}\nc: {k: 2, l: 1}",
			want:   "a: &x {k: 2}\nb: &y {l: 1}\nc:\n  <<: [*x, *y]\n",
		},
		"a merged anchor is removed": {
			source: "a: &x {k: 1}\nb: &y {l: 1}\nc:\n  <<: [*x, *y]\n",
			reply:  "a: {k: 1}\nc: {k: 1, l: 1}",
			want:   "a: &x {k: 1}\nc:\n  k: 1\n  l: 1\n",
		},
		"a merged key is removed": {
			source: "a:\n  <<: {k: 1, l: 1}\n", reply: "a: {k: 1}", want: "a:\n  k: 1\n",
		},
		"a block scalar":            {source: "a: |\n    one\n", reply: `a: "one\ntwo\n"`, want: "a: |\n    one\n    two\n"},
		"a respelt number":          {source: "a: 0x10\nb: 1\n", reply: "a: 16\nb: 2", want: "a: 0x10\nb: 2\n"},
		"quotes that change a type": {source: "a: yes\n", reply: `a: "yes"`, want: "a: \"yes\"\n"},
		"quotes that a library dropped": {
			fidelity: yamledit.Reserialized, source: "a: \"y\"\nb: 1\n", reply: "a: y\nb: 2", want: "a: \"y\"\nb: 2\n",
		},
		"quotes that a YAML 1.2 library added": {
			fidelity: yamledit.Reserialized, source: "on: no\nb: 1\n", reply: "'on': 'no'\nb: 2", want: "on: no\nb: 2\n",
		},
		"quotes that a YAML 1.1 library added": {
			fidelity: yamledit.ReserializedYAML11,
			source:   "on: no\noff: yes\nb: y\n",
			reply:    "'on': 'no'\nfalse: true\nb: 'y'",
			want:     "'on': 'no'\noff: yes\nb: y\n",
		},
		"JSON's keys": {
			fidelity: yamledit.ViaJSON,
			source:   "10: {2: a}\non: 1\n",
			reply:    `{"10": {"2": "a"}, "on": 2}`,
			want:     "10: {2: a}\non: 2\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			source := yamledit.Source{Text: test.source, FirstLine: 1, Root: parse(t, test.source), EOL: "\n"}
			got, err := source.Rewrite(test.fidelity.Merge(source.Root, parse(t, test.reply)))
			if err != nil || got != test.want {
				t.Errorf("got %q and the error %v, want %q", got, err, test.want)
			}
		})
	}
}

func TestFromValue(t *testing.T) {
	root, err := yamledit.FromValue(map[string][]any{"on": {"no", 1e21, "two\nlines"}})
	if err != nil {
		t.Fatal(err)
	}
	got, err := yamledit.Write(root, yamledit.Style{}, "\r\n")
	if want := "\"on\":\r\n- \"no\"\r\n- 1.0e+21\r\n- |-\r\n  two\r\n  lines\r\n"; err != nil || got != want {
		t.Errorf("got %q and the error %v, want %q", got, err, want)
	}
}

func TestStrayCommentsAreDropped(t *testing.T) {
	first := parse(t, "a: 1\n# below the first\n")
	second := parse(t, "b: 1\n")
	third := parse(t, "# above the third\nc: 1\n")
	returned := parse(t, "# below the first\n# new\nb: 1\n# above the third\n")
	yamledit.MarginsOf([]*yaml.Node{first, second, third}).DropStrays(returned, second)
	got, err := yamledit.Write(returned, yamledit.Style{}, "\n")
	if want := "# new\nb: 1\n"; err != nil || got != want {
		t.Errorf("got %q and the error %v, want %q", got, err, want)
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
