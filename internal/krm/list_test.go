package krm_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func thing(name string) string { return strings.Replace(head, "name: a", "name: "+name, 1) }

func asItem(text string) string {
	return "- " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n  ") + "\n"
}

func listOf(kind string, items ...string) string {
	text := "apiVersion: v1\nkind: " + kind + "\nitems:\n"
	for _, item := range items {
		text += asItem(item)
	}
	return text
}

// keeping is a function that returns only the items at these positions.
func keeping(positions ...int) function {
	return func(input []byte) []byte {
		list := must(krm.ParseList(input))
		var kept []*yaml.Node
		for _, i := range positions {
			kept = append(kept, list.Items[i])
		}
		return must(krm.List{Items: kept}.Encode())
	}
}

func adding(text string) function {
	return func(list []byte) []byte { return append(list, asItem(text)...) }
}

func TestLists(t *testing.T) {
	a := thing("a")
	b := thing("b")
	c := thing("c")
	inFile := "  annotations: {config.kubernetes.io/path: a.yaml}\n"
	other := strings.Replace(c, "Thing", "Other", 1)
	for name, test := range map[string]struct {
		before string
		edit   function
		after  files
	}{
		"an item goes with its comment": {
			"kind: List\nitems:\n# A\n" + asItem(a) + "\n# B\n" + asItem(b) + "# end\n", keeping(1),
			files{"a.yaml": "kind: List\nitems:\n# B\n" + asItem(b) + "# end\n"},
		},
		"all items go": {listOf("List", a, b), keeping(), files{}},
		"an anchor's item goes": {
			listOf("List", a+"spec: &s\n  k: 1\n", b+"spec: *s\n"), keeping(1), files{"a.yaml": listOf("List", b+"spec:\n  k: 1\n")},
		},
		"an anchor changes for all": {
			listOf("List", a+"spec: &s\n  k: 1\n", b+"spec: *s\n"), replacing("k: 1", "k: 2"),
			files{"a.yaml": listOf("List", a+"spec: &s\n  k: 2\n", b+"spec: *s\n")},
		},
		"an anchor changes for one": {
			listOf("List", a+"spec: &s\n  k: 1\n", b+"spec: *s\n"),
			func(list []byte) []byte { return []byte(strings.Replace(string(list), "k: 1", "k: 2", 1)) },
			files{"a.yaml": listOf("List", a+"spec: &s\n  k: 2\n", b+"spec:\n  k: 1\n")},
		},
		"items with no type get the list's": {
			listOf("ThingList", "metadata:\n  name: a\n"), replacing("apiVersion: v1\n  kind: Thing\n  metadata:\n"+
				"    name: a", "apiVersion: v1\n  kind: Thing\n  metadata:\n    name: z"),
			files{"a.yaml": listOf("ThingList", "metadata:\n  name: z\n")},
		},
		"lists in a list": {
			listOf("List", a, listOf("ThingList", b, c), "kind: List\nitems: []\n"), keeping(0, 2).then(replacing("name: c", "name: z")),
			files{"a.yaml": listOf("List", a, listOf("ThingList", thing("z")), "kind: List\nitems: []\n")},
		},
		"among documents": {
			a + "---\nkind: List\nitems: []\n---\n" + listOf("List", b) + "---\n" + c, replacing("name: b", "name: z"),
			files{"a.yaml": a + "---\nkind: List\nitems: []\n---\n" + listOf("List", thing("z")) + "---\n" + c},
		},
		"a newcomer joins": {listOf("ThingList", a), adding(c + inFile), files{"a.yaml": listOf("ThingList", a, c)}},
		"of any kind in a ResourceList": {
			listOf("ResourceList", a), adding(other + inFile), files{"a.yaml": listOf("ResourceList", a, other)},
		},
		"or fills an empty list": {"apiVersion: v1\nkind: List\n" +
			"items: []\n", replacing(" []", "").then(adding(c + inFile)), files{"a.yaml": listOf("List", c)}},
		"but not of another kind": {listOf("ThingList", a), adding(other + inFile), files{"a.yaml": listOf("ThingList",
			a) + "---\n" + other}},
		"a list moves whole":       {listOf("List", a, b), replacing("a.yaml", "z.yaml"), files{"z.yaml": listOf("List", a, b)}},
		"a function's list is cut": {a, adding(listOf("List", b, c)), files{"a.yaml": a, "thing_b.yaml": b, "thing_c.yaml": c}},
		"one item moves out": {
			listOf("List", a, b), func(list []byte) []byte { return []byte(strings.Replace(string(list), "a.yaml", "z.yaml", 2)) },
			files{"a.yaml": listOf("List", b), "z.yaml": a},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := create(t, files{"a.yaml": test.before})
			must(0, eval(t, dir, identity))
			holds(t, dir, files{"a.yaml": test.before})
			must(0, eval(t, dir, test.edit))
			holds(t, dir, test.after)
		})
	}
}

func TestWhatCountsAsAList(t *testing.T) {
	const named = "metadata: {name: outer}\n"
	for text, want := range map[string]string{
		listOf("AllowList", thing("inner")) + named: "outer",
		listOf("List", thing("inner")) + named:      "inner",
		listOf("ThingList", thing("inner")):         "inner",
	} {
		resources := must(krm.ReadStream(strings.NewReader(text)))
		equal(t, len(resources), 1)
		equal(t, resources[0].Text("metadata", "name"), want)
	}
}

func TestAListInAStreamBecomesDocuments(t *testing.T) {
	text := thing("a") + "---\n# Source: chart\n" + listOf("List", thing("b # note"), thing("c")) + "---\nkind: List\nitems: []\n"
	got := must(krm.Unwrap(must(krm.ReadStream(strings.NewReader(text)))))
	equal(t, string(got), thing("a")+"---\n# Source: chart\n"+thing("b # note")+"---\n"+thing("c"))
}

func TestGenerateName(t *testing.T) {
	job := func(rest string) string {
		return "apiVersion: batch/v1\nkind: Job\nmetadata:\n  generateName: sweep-\n" + rest
	}
	withoutIDs := func(list []byte) []byte { return regexp.MustCompile(`.*/id: .*\n`).ReplaceAll(list, nil) }
	dir := create(t, files{"a.yaml": job("v: old1 # one\n") + "---\n" + job("v: old2 # two\n")})
	must(0, eval(t, dir, replacing("old", "new").then(withoutIDs).then(adding(job(""))).then(adding(job(""))).then(viaJSON)))
	holds(t, dir, files{
		"a.yaml":         job("v: new1 # one\n") + "---\n" + job("v: new2 # two\n"),
		"job_sweep.yaml": job("") + "---\n" + job(""),
	})
}

func TestJSONAnywhere(t *testing.T) {
	object := func(name string) string {
		return `{"apiVersion":"v1","kind":"A","metadata":{"name":"` + name + `"},"e":"\ud83d\ude42\/","n":1E3,"v":"old"}`
	}
	for name, text := range map[string]string{
		"among YAML":    head + "---\n# Source: x\n" + object("b") + " # after\n--- " + object("c") + "\n...\n",
		"in a row":      object("a") + "\n" + object("b") + object("c") + "\n",
		"with CRLF":     object("a") + "\r\n---\r\n" + object("b") + "\r\n",
		"a list, tabs":  "{\n\t\"kind\": \"List\",\n\t\"items\": [\n\t\t" + object("a") + "\n\t]\n}\n",
		"a list, short": `{"kind":"List","items":[` + object("a") + "," + object("b") + "]}",
	} {
		t.Run(name, func(t *testing.T) {
			dir := create(t, files{"a.yaml": text})
			must(0, eval(t, dir, viaJSON))
			holds(t, dir, files{"a.yaml": text})
			must(0, eval(t, dir, replacing("v: old", "v: new")))
			holds(t, dir, files{"a.yaml": strings.ReplaceAll(text, "old", "new")})

			printed := string(must(krm.Unwrap(must(krm.ReadStream(strings.NewReader(text))))))
			equal(t, strings.Count(printed, "e: 🙂/\n\"n\": 1.0e+3\n"), strings.Count(text, "1E3"))
		})
	}
}

func TestAnEditOfAnAnchorReachesItsAliases(t *testing.T) {
	const body = "a: &x old\nb: *x\nc: &x 1\nd: *x\n"
	editAnchors := func(list []byte) []byte { return regexp.MustCompile(`(&\S+) old`).ReplaceAll(list, []byte("$1 new")) }
	for name, text := range map[string]string{
		"a document":                      head + body,
		"beside anchored annotations":     head + "  annotations: &notes {k: v}\nnotes: *notes\n" + body,
		"beside another item's anchor":    listOf("List", thing("a")+"v: &shared 1\n", thing("b")+"v: *shared\n"+body),
		"beside a name that we would use": head + "z: &x-fnrunner-2 1\n" + body,
	} {
		t.Run(name, func(t *testing.T) {
			dir := create(t, files{"a.yaml": text, "b.yaml": text})
			must(0, eval(t, dir, editAnchors))
			want := strings.ReplaceAll(text, "old", "new")
			holds(t, dir, files{"a.yaml": want, "b.yaml": want})
		})
	}
}

// A long reply is parsed in batches, which must not show.
func TestLongReplies(t *testing.T) {
	if testing.Short() {
		t.Skip("this takes seconds")
	}
	var docs []string
	for i := range 2500 {
		docs = append(docs, thing(fmt.Sprint("n", i))+"v: old\n"+[]string{"", "", fmt.Sprintf("# foot %d\n", i)}[i%3])
	}
	text := strings.Join(docs, "---\n")
	sharingAnAnchor := func(list []byte) []byte {
		shared := strings.ReplaceAll(string(list), "v: old", "v: *v")
		return []byte(strings.Replace(shared, "*v", "&v new", 1))
	}
	// Only the second batch fails to parse alone, so the rest of the list is parsed after the first was used.
	aliasInOneBatch := func(list []byte) []byte {
		edited := strings.Replace(strings.ReplaceAll(string(list), "v: old", "v: new"), "v: new", "v: &v new", 1)
		top, rest, _ := strings.Cut(edited, "name: n1000\n")
		return []byte(top + "name: n1000\n" + strings.Replace(rest, "v: new", "v: *v", 1))
	}
	indented := func(list []byte) []byte {
		top, items, _ := strings.Cut(strings.ReplaceAll(string(list), "v: old", "v: new"), "items:")
		return []byte(top + "items:" + strings.ReplaceAll(items, "\n", "\n  ") + "\nresults: []\n")
	}
	for _, f := range []function{replacing("v: old", "v: new"), sharingAnAnchor, aliasInOneBatch, indented} {
		dir := create(t, files{"a.yaml": text})
		must(0, eval(t, dir, f))
		holds(t, dir, files{"a.yaml": strings.ReplaceAll(text, "v: old", "v: new")})
	}
	dir := create(t, files{"a.yaml": text})
	refused(t, eval(t, dir, replacing("name: n900\n", "name: n900\n    stray\n")), "line 12008: invalid YAML")
}
