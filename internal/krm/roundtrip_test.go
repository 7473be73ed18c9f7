package krm_test

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	sigsyaml "sigs.k8s.io/yaml"

	"sigs.k8s.io/kustomize/kyaml/kio"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamledit"
)

type files = map[string]string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func create(t testing.TB, content files) string {
	dir := t.TempDir()
	for name, text := range content {
		name = filepath.Join(dir, name)
		must(0, os.MkdirAll(filepath.Dir(name), 0o755))
		must(0, os.WriteFile(name, []byte(text), 0o644))
	}
	return dir
}

func snapshot(dir string) files {
	content := files{}
	must(0, filepath.WalkDir(dir, func(name string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content[filepath.ToSlash(must(filepath.Rel(dir, name)))] = string(must(os.ReadFile(name)))
		}
		return err
	}))
	return content
}

// A function maps its input to its output.
type function func([]byte) []byte

func identity(list []byte) []byte { return list }

// viaJSON is a function that keeps no comment, order, quote or anchor.
func viaJSON(list []byte) []byte { return must(sigsyaml.YAMLToJSON(list)) }

// viaKyaml is a function that changes nothing, and is written with kyaml, as most of the catalog's are.
func viaKyaml(list []byte) []byte {
	var out bytes.Buffer
	stream := &kio.ByteReadWriter{Reader: bytes.NewReader(list), Writer: &out, KeepReaderAnnotations: true}
	stream.OmitReaderAnnotations = true
	must(0, stream.Write(must(stream.Read())))
	return out.Bytes()
}

func replacing(pairs ...string) function {
	return func(list []byte) []byte { return []byte(strings.NewReplacer(pairs...).Replace(string(list))) }
}

func (f function) then(next function) function {
	return func(list []byte) []byte { return next(f(list)) }
}

func read(dir string) (*krm.Tree, error) {
	return krm.ReadTree(context.Background(), dir, krm.ReadOptions{})
}

// call returns what a function makes of resources.
func call(resources []*krm.Resource, f function) ([]*krm.Resource, error) {
	exchange := krm.Exchange{Items: resources}
	reply, err := krm.ParseReply(f(must(exchange.Send())))
	if err != nil {
		return nil, err
	}
	items, err := exchange.Receive(reply)
	var returned []*krm.Resource
	for _, item := range items {
		returned = append(returned, item.Resource)
	}
	return returned, err
}

func plan(dir string, f function) (*krm.Tree, []atomicwrite.Change, error) {
	tree, err := read(dir)
	if err != nil {
		return nil, nil, err
	}
	resources, err := call(tree.Resources, f)
	if err != nil {
		return nil, nil, err
	}
	changes, err := tree.Plan(resources, true)
	return tree, changes, err
}

func eval(t *testing.T, dir string, f function) error {
	tree, changes, err := plan(dir, f)
	if err != nil {
		return err
	}
	return tree.Apply(t.Context(), changes)
}

func utf16LE(text string) string {
	var raw []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		raw = append(raw, byte(unit), byte(unit>>8))
	}
	return string(raw)
}

func utf16BE(text string) string {
	raw := []byte(utf16LE(text))
	for pair := range slices.Chunk(raw, 2) {
		slices.Reverse(pair)
	}
	return string(raw)
}

// A writer makes YAML as people do. The word TARGET marks values to be changed.
type writer struct {
	*rand.Rand
	strings.Builder
	step, serial int
	anchors      []string
}

func (w *writer) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

func (w *writer) comment(chance int, format string) {
	w.serial++
	if w.IntN(chance) == 0 {
		fmt.Fprintf(w, format, w.serial)
	}
}

// paragraphs may write some paragraphs of comment, with or without blank lines around them.
func (w *writer) paragraphs(chance int, margin, word string) {
	if w.IntN(chance) > 0 {
		return
	}
	w.WriteString(w.pick("", "\n"))
	for i := range 1 + w.IntN(3) {
		if i > 0 {
			w.WriteString(w.pick("", "\n", "\n\n"))
		}
		w.comment(1, margin+"# "+word+" %d\n")
	}
	w.WriteString(w.pick("", "", "\n"))
}

func (w *writer) value(margin string, depth int) {
	inner := margin + strings.Repeat(" ", w.step)
	anchor := ""
	w.serial++
	if w.IntN(8) == 0 {
		// Names repeat, within a resource and between files.
		anchor = fmt.Sprintf("a%d%d", depth, w.IntN(2))
		w.anchors = slices.DeleteFunc(w.anchors, func(name string) bool { return name == anchor })
		w.WriteString(" &" + anchor)
	}
	switch kind := w.IntN(10); {
	case kind < 2 && depth < 4:
		w.comment(6, " # opening %d")
		w.WriteString("\n")
		if len(w.anchors) > 0 && w.IntN(3) == 0 {
			w.WriteString(inner + "<<: *" + w.pick(w.anchors...) + "\n")
		}
		w.mapping(inner, inner, depth+1)
		if anchor != "" {
			w.anchors = append(w.anchors, anchor)
		}
	case kind < 4 && depth < 4:
		w.WriteString("\n")
		dashes := w.pick(margin, inner)
		for range 1 + w.IntN(3) {
			w.comment(6, dashes+"# item %d\n")
			if w.IntN(2) == 0 {
				w.mapping(dashes+"- ", dashes+"  ", depth+1)
			} else {
				w.WriteString(dashes + "-")
				w.value(dashes+"  ", 4)
			}
		}
	case kind == 4:
		fmt.Fprintf(w, " %s\n%s", w.pick("|", "|-", ">", ">-", "|+"),
			strings.ReplaceAll(w.pick("M# no comment\nM  deeper\n", "Mone\n\nMtwo \n", "M- a: b\nM---\n"), "M", inner))
	case kind == 5 && len(w.anchors) > 0 && anchor == "":
		w.WriteString(" *" + w.pick(w.anchors...) + "\n")
	default:
		w.WriteString(
			w.pick(
				" ",
				" ",
				"   ",
			) + w.pick("TARGET", `"TARGET"`, "'TARGET'", "plain text", `"on"`, `"y"`, `'1e3'`, "0755", "1.0", "~", "''",
				"12345678901234567890", `"tab\t\u00e9\n"`, "größe 🙂", "{}", "[]", "{ a: 1,  b: [x, z] }", "[ 1, '2' ]", "!!str 5",
				"http://x/#y"),
		)
		w.comment(4, w.pick(" ", "    ")+"# line %d")
		w.WriteString("\n")
	}
}

func (w *writer) mapping(first, margin string, depth int) {
	for i := range 1 + w.IntN(4) {
		if i > 0 || first == margin {
			w.WriteString(w.pick("", "", "", "", "\n"))
			w.comment(6, margin+"# head %d\n")
		}
		w.serial++
		fmt.Fprintf(w, "%s%s%d:", first, w.pick("k", "z", "a"), w.serial)
		w.value(margin, depth)
		first = margin
	}
	w.paragraphs(8, margin, "below")
}

// resource writes a resource whose metadata comes first, comes last, has no name, or is absent.
func (w *writer) resource() {
	switch w.IntN(7) {
	case 3:
		w.WriteString("apiVersion: v1\nkind: Settings\nmetadata:\n  annotations:\n    " + krm.LocalConfigKey + ": 'true'\n")
		w.paragraphs(4, "    ", "local")
		w.mapping("", "", 0)
	case 0:
		w.WriteString("apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n")
		w.mapping("", "", 0)
	case 1, 2:
		w.WriteString("apiVersion: v1\nkind: Thing\n")
		w.mapping("", "", 0)
		w.metadata()
	default:
		w.WriteString("apiVersion: v1\nkind: Thing\n")
		w.metadata()
		w.mapping("", "", 0)
	}
}

func (w *writer) metadata() {
	w.WriteString("metadata:" + w.pick("", "", "", " &meta"))
	w.comment(8, " # metadata %d")
	fmt.Fprintf(w, "\n  name: n%d\n", w.serial)
	w.paragraphs(8, "  ", "name")
	annotations := w.pick("", "", ": {}", ":", ": null", ": &notes", ": {config.kubernetes.io/index: '7'}")
	if annotations == "" {
		return
	}
	w.WriteString("  annotations" + annotations)
	w.comment(4, " # annotations %d")
	w.WriteString("\n")
	if annotations == ": &notes" {
		w.WriteString("    a: b\n")
	}
	w.paragraphs(3, w.pick("  ", "    "), "annotation")
	if annotations == ": &notes" {
		w.WriteString("  labels: *notes\n")
	}
}

func (w *writer) file() string {
	w.Reset()
	w.comment(3, "# Licence %d\n"+w.pick("", "\n", "---\n"))
	for i := range 1 + w.IntN(3) {
		if i > 0 {
			w.WriteString(w.pick("---\n", "---\n", "--- # next\n", "---\n# nothing here\n---\n", "...\n---\n", "---\n---\n"))
		}
		w.step = 2 + w.IntN(3)
		w.anchors = nil
		w.paragraphs(4, "", "above")
		w.serial++
		w.resource()
		w.paragraphs(3, "", "foot")
	}
	w.WriteString(w.pick("", "", "", "---\n", "end: without a line end"))
	return w.String()
}

// A form is a way to save a text.
var forms = []func(string) string{
	func(text string) string { return text },
	func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
	func(text string) string { return "\ufeff" + text },
	utf16BE,
	func(text string) string { return utf16LE(strings.ReplaceAll(text, "\n", "\r\n")) },
}

// list is like file, with the resources as the items of a List. They share their anchors.
func (w *writer) list() string {
	w.Reset()
	w.comment(3, "# Licence %d\n"+w.pick("", "\n", "---\n"))
	w.WriteString("apiVersion: v1\nitems:\n")
	w.step = 2 + w.IntN(3)
	w.anchors = nil
	dashes := w.pick("", "  ", "    ")
	for range 1 + w.IntN(4) {
		w.comment(3, w.pick("", "\n")+dashes+"# resource %d\n")
		fmt.Fprintf(w, "%s- apiVersion: v1\n%[1]s  kind: Thing\n%[1]s  metadata:\n%[1]s    name: n%d\n", dashes, w.serial)
		w.mapping(dashes+"  ", dashes+"  ", 0)
	}
	w.comment(4, "# the kind %d\n")
	w.WriteString(w.pick("kind: List\n", "kind: ThingList\n"))
	return w.String()
}

const autoIgnoreKptfile = `apiVersion: kpt.dev/v1
kind: Kptfile
metadata:
  name: p
  annotations:
    kpt.dev/auto-ignore-non-krm: "true"
`

// seeds returns how many packages a test generates.
func seeds() uint64 {
	if testing.Short() {
		return 25
	}
	return 200
}

func TestGeneratedPackagesKeepTheirBytes(t *testing.T) {
	for seed := range seeds() {
		w := &writer{Rand: rand.New(rand.NewPCG(seed, 0))}
		before := files{}
		after := files{}
		for i, generate := range []func() string{w.file, w.file, w.list} {
			name := []string{"a.yaml", "sub/b.yml", "list.yaml"}[i]
			text := generate()
			form := forms[w.IntN(len(forms))]
			before[name] = form(text)
			after[name] = form(strings.ReplaceAll(text, "TARGET", "changed"))
		}
		if w.IntN(3) == 0 {
			// With this annotation, a file that has a document that is no resource is left alone.
			ignored := files{"Kptfile": autoIgnoreKptfile, "values.yaml": "replicas: TARGET\n---\n" + w.file()}
			maps.Copy(before, ignored)
			maps.Copy(after, ignored)
		}
		dir := create(t, before)
		for name, f := range map[string]function{"cat": identity, "JSON": viaJSON, "kyaml": viaKyaml} {
			if _, changes, err := plan(dir, f); err != nil {
				t.Fatalf("seed %d, %s: %v", seed, name, err)
			} else if len(changes) > 0 {
				before, after := must(krm.DecodeText(changes[0].Before)), must(krm.DecodeText(changes[0].After))
				t.Fatalf("seed %d, %s:\n%s", seed, name, cmp.Diff(string(before), string(after)))
			}
		}
		edit := replacing("TARGET", "changed")
		edit = edit.then([]function{identity, viaJSON, viaKyaml}[seed%3])
		if err := eval(t, dir, edit); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		if diff := cmp.Diff(after, snapshot(dir)); diff != "" {
			t.Fatalf("seed %d (-want +got):\n%s", seed, diff)
		}
	}
}

const head = "apiVersion: v1\nkind: Thing\nmetadata:\n  name: a\n"

func TestEdits(t *testing.T) {
	for name, c := range map[string]struct {
		before string
		edit   function
		after  string
	}{
		"a new key goes last, and gaps stay": {
			"spec:\n    z: 1\n\n    # about a\n    a: 2\n\n# the end\n",
			function(viaJSON).then(replacing(`"spec":{`, `"spec":{"new":{"list":[{"k":"on"}]},`)),
			"spec:\n    z: 1\n\n    # about a\n    a: 2\n    new:\n      list:\n      - k: \"on\"\n\n# the end\n",
		},
		"items keep their comments when others come and go": {
			"list:\n  # first\n  - name: a # A\n    v: 1\n  # second\n  - name: b # B\n    v: 2\n",
			function(viaJSON).then(replacing(`{"name":"a","v":1},{"name":"b","v":2}`, `{"name":"b","v":3},{"name":"c"}`)),
			"list:\n  # second\n  - name: b # B\n    v: 3\n  - name: c\n",
		},
		"an item's first key goes": {"list:\n- a: 1\n  b: " +
			"2 # stays\n", function(viaJSON).then(replacing(`"a":1,`, "")), "list:\n- b: 2 # stays\n"},
		"an alias that no longer holds is written out": {
			"a: &x\n  k: 1\nb: *x\nc: *x\n", function(viaJSON).then(replacing(`"b":{"k":1}`, `"b":{"k":2}`)), "a: &x\n  k: 1\n" +
				"b:\n  k: 2\nc: *x\n",
		},
		"a merge key gets an override": {
			"a: &x {k: 1, l: 1}\nb:\n  <<: *x\n", function(viaJSON).then(replacing(`"b":{"k":1`, `"b":{"k":2`)), "a: &x {k: 1, " +
				"l: 1}\nb:\n  <<: *x\n  k: 2\n",
		},
		"a function's comment is taken": {"a: 1\n\nb: 2\n", replacing("a: 1", "a: 1 # kpt-set: ${a}"), "a: 1 # kpt-set: " +
			"${a}\n\nb: 2\n"},
		"a block scalar stays one": {"a: |\n  one\n  two\n\n" +
			"b: 2\n", function(viaJSON).then(replacing("two", "three")), "a: |\n  one\n  three\n\nb: 2\n"},
		"a type changes for one reader": {
			"a: no\nb: 'no'\nc: yes\nd: [12:30, 1:00]\ne: 2001-12-14\nf: 1e3\non: 1 # key\n",
			replacing("a: no", `a: "no"`, "b: 'no'", "b: no", "yes", "true", "12:30", `"12:30"`, "2001-12-14", "'2001-12-14'",
				"1e3", "1000", " on:", ` "on":`),
			"a: \"no\"\nb: no\nc: true\nd: [\"12:30\", 1:00]\ne: '2001-12-14'\nf: 1000\n\"on\": 1 # key\n",
		},
		"what readers disagree on passes through": {
			"a: {b: 22:22, c: 2001-12-14T21:59:43Z, y: n}\nv: 1\n", replacing("v: 1", "v: 2"), "a: {b: 22:22, c: " +
				"2001-12-14T21:59:43Z, y: n}\nv: 2\n",
		},
		"emoji stay": {
			"a: {b: \"🎉\", c: old} # 🎈\nd: 🙂 old\ne: >\n  🚀 old\n🔑: '\ue000 old'\n", function(viaJSON).then(replacing("old", "new")),
			"a: {b: \"🎉\", c: new} # 🎈\nd: 🙂 new\ne: >\n  🚀 new\n🔑: '\ue000 new'\n",
		},
		"unusual blocks stay blocks": {
			"a: |\n      🚀 \n      old\nb: |+ # all\n  old\n\nc: |2-\n    old\n  x\n", function(viaJSON).then(replacing("old", "new")),
			"a: |\n      🚀 \n      new\nb: |+ # all\n  new\n\nc: |2-\n    new\n  x\n",
		},
		"a new block has its emoji": {"a: 1\n", function(viaJSON).then(replacing(`"a":1`, `"a":1,"b":"\ud83d\ude80 \nup\n"`)),
			"a: 1\nb: |\n  🚀 \n  up\n"},
		"a type changes": {"a: '1'\nb: 2\n", replacing("a: '1'", "a: 1", "b: 2", `b: "2"`), "a: 1\nb: \"2\"\n"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := create(t, files{"a.yaml": head + c.before})
			must(0, eval(t, dir, c.edit))
			if diff := cmp.Diff(files{"a.yaml": head + c.after}, snapshot(dir)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestAKeyOfJSONIsRenamed(t *testing.T) {
	const top = "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"Thing\",\n  \"metadata\": {\"name\": \"a\"},\n"
	dir := create(t, files{"a.json": top + "  \"old\": {\"k\":1},\n  \"z\": {\"k\":2,  \"l\":2}\n}\n"})
	must(0, eval(t, dir, replacing("old:", "new:", "l: 2", "l: 3")))
	holds(t, dir, files{"a.json": top + "  \"z\": {\"k\":2,  \"l\":3},\n  \"new\": {\n    \"k\": 1\n  }\n}\n"})
}

func TestJSONKeepsItsForm(t *testing.T) {
	text := "{\r\n\t\"kind\": \"Thing\",\r\n\t\"apiVersion\": \"v1\",\r\n\t\"metadata\": {\"name\": " +
		"\"\\ud83d\\ude42\"},\r\n\t\"z\": [1.0, 2],\r\n\t\"a\": \"old\"\r\n}"
	dir := create(t, files{"a.json": text})
	must(0, eval(t, dir, replacing("a: old", "a: <new>")))
	if diff := cmp.Diff(files{"a.json": strings.Replace(text, "old", "<new>", 1)}, snapshot(dir)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// pipe returns the files that `source | sink` writes, with a function between the two.
func pipe(t *testing.T, content files, f function) files {
	list := f(must(krm.Wrap(must(read(create(t, content))).Resources, nil)))
	out := filepath.Join(t.TempDir(), "out")
	must(0, krm.WriteDir(t.Context(), out, must(krm.ReadStream(bytes.NewReader(list))), nil))
	return snapshot(out)
}

// dataOf returns a file's resources as Kubernetes reads them, without the annotations that a pipe drops.
func dataOf(text string) []string {
	var resources []string
	for _, r := range must(krm.ReadStream(strings.NewReader(text))) {
		data := string(viaJSON([]byte(must(yamledit.WriteJSON(r.Node, "\n")))))
		resources = append(resources, regexp.MustCompile(`"annotations":(null|\{\}),`).ReplaceAllString(data, ""))
	}
	return resources
}

func TestGeneratedPackagesSurviveAPipe(t *testing.T) {
	comments := regexp.MustCompile(`# \w+ \d+\b|# nothing here|# next`)
	for seed := range seeds() {
		w := &writer{Rand: rand.New(rand.NewPCG(seed, 1))}
		before := files{"a.yaml": w.file(), "b.yaml": w.file(), "list.yaml": w.list()}
		after := pipe(t, before, identity)
		for name, text := range before {
			kept := comments.FindAllString(after[name], -1)
			for _, comment := range comments.FindAllString(text, -1) {
				if !slices.Contains(kept, comment) {
					t.Fatalf("seed %d lost %q:\n%s\nbecame\n%s", seed, comment, text, after[name])
				}
			}
			if diff := cmp.Diff(dataOf(text), dataOf(after[name])); diff != "" {
				t.Fatalf("seed %d changed the data of %s (-want +got):\n%s", seed, name, diff)
			}
		}
	}
}

func TestAPipeKeepsCommentsAndAnchorsInPlace(t *testing.T) {
	const kustomization = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
	for name, test := range map[string]struct{ before, after string }{
		"below the metadata":       {before: head + "# imagePullSecrets:\n# - name: login\n"},
		"with no metadata":         {before: kustomization + "resources:\n- a.yaml\n# - later.yaml\n"},
		"in empty annotations":     {before: head + "  annotations:\n  # a: b\nspec: 1\n"},
		"beside empty annotations": {before: head + "  annotations: {} # none yet\n"},
		"one anchor name, twice":   {before: head + "a: &x 1\nb: *x\nc: &x 2\nd: *x\n"},
		"before the first marker": {
			before: "# yaml-language-server: $schema=a.json\n---\n" + head,
			after:  "# yaml-language-server: $schema=a.json\n" + head,
		},
		"an alias of the annotations": {
			before: head + "  annotations: &notes\n    k: &v v\na: *notes\nb: *v\n",
			after:  head + "  annotations:\n    k: &v v\na:\n  k: *v\nb: *v\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := test.after
			if want == "" {
				want = test.before
			}
			got := pipe(t, files{"a.yaml": test.before, "b.yaml": test.before}, identity)
			equal(t, got, files{"a.yaml": want, "b.yaml": want})
		})
	}
}

// An edit of an anchored value reaches its aliases, whichever files have used the anchor's name before.
func TestGeneratedPackagesKeepTheirAliases(t *testing.T) {
	for seed := range seeds() {
		text := (&writer{Rand: rand.New(rand.NewPCG(seed, 3))}).file()
		dir := create(t, files{"a.yaml": text, "b.yaml": text})
		must(0, eval(t, dir, func(list []byte) []byte {
			anchors := regexp.MustCompile(`&[\w-]+`).FindAllString(string(list), -1)
			if len(slices.Compact(slices.Sorted(slices.Values(anchors)))) != len(anchors) {
				t.Errorf("seed %d: an anchor is defined twice in\n%s", seed, list)
			}
			// This edits only what stands below an anchor, and so no alias that was written out.
			return regexp.MustCompile(`(&a[\w-]+\n +)\w(\d+:)`).ReplaceAll(list, []byte("${1}renamed$2"))
		}))
		after := snapshot(dir)
		equal(t, after["b.yaml"], after["a.yaml"])
		equal(t, strings.Count(after["a.yaml"], " *a"), strings.Count(text, " *a"))
	}
}

func TestAPipeCarriesEachComment(t *testing.T) {
	// An alias of the annotations travels written out.
	const anchored = "  annotations: &x {k: v}\n"
	for name, body := range map[string]string{
		"above a flow item":    "l:\n  - a: b\n    # one\n\n    # two\n  - {} # three\n",
		"on an alias":          anchored + "l:\n# one\n- *x # two\n# three\n",
		"on a merge key":       anchored + "b:\n  # one\n  <<: *x # two\n  # three\n\n  c: d\n",
		"on an aliased block":  "  annotations: &x # one\n    k: v\nl:\n# two\n- *x\n- [] # three\n",
		"by empty annotations": "# one\n  # two\n  annotations: {} # three\n",
		"in a literal":         "a: |\n  text\n  # one\n  # two\n\n# three\nb: c\n",
		"in a folded string":   "a: >+\n  # one\n  # two\n\n\n# three\nb: c\n",
		"in a quoted string":   "a: \"text\n  # one\n  # two \\L\"\n# three\nb: c\n",
	} {
		got := pipe(t, files{"a.yaml": head + body}, identity)["a.yaml"]
		for _, comment := range []string{"# one", "# two", "# three"} {
			if n := strings.Count(got, comment); n != 1 {
				t.Errorf("%s: %q stands %d times in\n%s", name, comment, n, got)
			}
		}
	}
}

func TestParagraphsBelowAResourceStayWithIt(t *testing.T) {
	a := head + "data:\n  k: v\n\n# One.\n\n# Two.\n"
	content := files{"a.yaml": a, "b.yaml": strings.Replace(head, "name: a", "name: b", 1)}
	dir := create(t, content)
	must(0, eval(t, dir, viaKyaml))
	holds(t, dir, content)

	equal(t, pipe(t, content, viaKyaml)["b.yaml"], content["b.yaml"])

	// A function may still give a resource the heading that another has.
	dir = create(t, files{"a.yaml": "# Licence\n" + head, "b.yaml": content["b.yaml"]})
	must(0, eval(t, dir, replacing("- apiVersion", "- # Licence\n  apiVersion")))
	holds(t, dir, files{"a.yaml": "# Licence\n" + head, "b.yaml": "# Licence\n" + content["b.yaml"]})
}

func TestWhatALibraryOnlyCarriesThroughKeepsItsSpelling(t *testing.T) {
	const body = "ports:\n  8080: old\n  0x10: b\n  on: c\nhostNetwork: no\nprivileged: yes\n"
	asStrings := replacing("'", `"`, ": no", `: "no"`, ": yes", `: "yes"`) // as starlark writes them
	for _, library := range []function{viaJSON, asStrings} {
		dir := create(t, files{"a.yaml": head + body})
		must(0, eval(t, dir, library.then(replacing("old", "new"))))
		holds(t, dir, files{"a.yaml": head + strings.Replace(body, "old", "new", 1)})
	}
}
