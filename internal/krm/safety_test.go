package krm_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func holds(t *testing.T, dir string, want files) {
	t.Helper()
	equal(t, snapshot(dir), want)
}

func TestBadInputIsNamed(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for text, want := range map[string]string{
		head + "---\n" + head + "  labels:\n    a: b\n   c: d\n": "x.yaml: line 12: invalid YAML",
		head + "a:\n\tb: c\n": "x.yaml: line 6: invalid YAML: found character that cannot start any token " +
			"(YAML is indented with spaces",
		"```yaml\n" + head:                  "remove the Markdown fence",
		head + "a:\u00a0b\nc: d\n":          "no-break space",
		head + "a: *nothing\n":              "x.yaml: line 5: invalid YAML: an alias refers to no anchor",
		head + head:                         `x.yaml: line 5: the key "apiVersion" is already on line 1`,
		head + "a: caf\xe9\n":               "x.yaml: line 5: this is not UTF-8",
		utf16LE(head)[2:]:                   "UTF-16 with no BOM; save it as UTF-8",
		utf16LE(head) + "\x00\xd8":          "not in the encoding that its BOM declares",
		"kind: List\nitems:\n- kind: A\n":   "x.yaml: line 3: resource must have `apiVersion`",
		"kind: List\nitems: 3\n":            "x.yaml: line 2: `items` is not a list",
		head + "---\n{\"a\": 1,\n\"a\": 2}": `x.yaml: line 7: the key "a" is already on line 6`,
		"replicas: 3\n": "x.yaml: line 1: resource must have `apiVersion`; " +
			"if the file holds no KRM resources, list it in .krmignore",
		head + "a: {{ .Value }}\n": ".krmignore",
		head + "a: &x [*x]\n":      "refers to a value that contains it",
		head + bomb:                "aliases expand to more than the limit",
		head + "a: " + strings.Repeat("[", 600) + strings.Repeat("]", 600): "nesting is over the limit of 512",
		strings.Repeat(`{"a":`, 600) + "1" + strings.Repeat("}", 600):      "nesting is over the limit of 512",
	} {
		_, err := read(create(t, files{"x.yaml": text}))
		refused(t, err, want)
	}
	dir := create(t, files{"x.yaml": ""})
	must(0, os.Truncate(filepath.Join(dir, "x.yaml"), 256<<20+1))
	_, err := read(dir)
	refused(t, err, "over the limit of 256 MiB")
}

func TestBadOutputChangesNothing(t *testing.T) {
	const list = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"
	say := func(text string) function { return func([]byte) []byte { return []byte(text) } }
	before := files{
		"pkg/a.yaml":       head,
		"pkg/README.md":    "mine",
		"pkg/ignored.yaml": "mine",
		"pkg/.krmignore":   "\ufeffignored.yaml\r\n",
		"pkg/dir/keep":     "",
	}
	for want, f := range map[string]function{
		"wrote nothing":                           say("\n"),
		"only comments":                           say("# only a comment\n"),
		"is not a ResourceList":                   say("done\n"),
		"other documents beside the ResourceList": say(list + "items: []\nresults: [{severity: error}]\n---\n" + head),
		"output: line 2: invalid YAML":            func(list []byte) []byte { return append([]byte("debug-line\n"), list...) },
		"its logs to stderr":                      func(list []byte) []byte { return append(list, "done, \x1b[1mbye\n"...) },
		"has no `items`":                          say(list + "results: []\n"),
		"`metadata.name`":                         replacing("name: a", "nom: a"),
		"outside of package":                      replacing("a.yaml", "dir/../../a.yaml"),
		"resource has path":                       replacing("a.yaml", "/tmp/a.yaml"),
		"leads into .git":                         replacing("a.yaml", ".git/config"),
		"it is a directory":                       replacing("a.yaml", "dir"),
		"README.md, which":                        replacing("a.yaml", "README.md"),
		"ignored.yaml, which":                     replacing("a.yaml", "ignored.yaml"),
		"leads it out":                            replacing("a.yaml", "up/new/a.yaml"),
		"change only one": replacing("internal.config.kubernetes.io/path: 'a", "internal.config.kubernetes.io/path: 'b",
			" config.kubernetes.io/path: 'a", " config.kubernetes.io/path: 'c"),
	} {
		dir := create(t, before)
		must(0, os.Symlink("..", filepath.Join(dir, "pkg/up")))
		refused(t, eval(t, filepath.Join(dir, "pkg"), f), want)
		holds(t, dir, before)
	}
}

func TestMovesAndDeletions(t *testing.T) {
	other := strings.Replace(head, "name: a", "name: b # the other", 1)
	dir := create(
		t,
		files{
			"a.yaml":             "# Licence\n---\n" + head + "\n---\n# a note\n---\n" + other,
			"notes.yaml":         "# nothing yet\n",
			"kustomization.yaml": "resources: []\n",
		},
	)
	must(0, os.Chmod(filepath.Join(dir, "a.yaml"), 0o600))
	must(0, eval(t, dir, func(list []byte) []byte {
		return []byte(strings.Replace(string(list), "'a.yaml'", "'new/a..b.yaml'", 2))
	}))
	holds(
		t,
		dir,
		files{
			"a.yaml":             "# Licence\n---\n# a note\n---\n" + other,
			"new/a..b.yaml":      head + "\n",
			"notes.yaml":         "# nothing yet\n",
			"kustomization.yaml": "resources: []\n",
		},
	)
	for _, name := range []string{"a.yaml", "new/a..b.yaml"} {
		if mode := must(os.Stat(filepath.Join(dir, name))).Mode(); mode != 0o600 {
			t.Errorf("%s has the mode %s", name, mode)
		}
	}
	must(0, eval(t, dir, func([]byte) []byte { return []byte("kind: ResourceList\nitems: []\n") }))
	holds(t, dir, files{"notes.yaml": "# nothing yet\n"})
}

func TestLinks(t *testing.T) {
	dir := create(t, files{"outside.yaml": head + "v: outer\n", "pkg/real.yaml": head + "v: inner\n"})
	must(0, os.Symlink("../outside.yaml", filepath.Join(dir, "pkg/out.yaml")))
	must(0, os.Symlink("real.yaml", filepath.Join(dir, "pkg/in.yaml")))
	refused(t, eval(t, filepath.Join(dir, "pkg"), replacing("v: outer", "v: x", "v: inner", "v: x")),
		"out.yaml would change, but a symbolic link leads it out")
	must(0, eval(t, filepath.Join(dir, "pkg"), replacing("v: inner", "v: x")))
	holds(t, dir, files{"outside.yaml": head + "v: outer\n", "pkg/real.yaml": head + "v: x\n"})
}

func TestApplyBacksOff(t *testing.T) {
	before := files{"a.yaml": head + "v: 1\n", "b.yaml": head + "v: 1\n"}
	dir := create(t, before)
	tree, changes, err := plan(dir, replacing("v: 1", "v: 2", "'a.yaml'", "'new/dir/a.yaml'"))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	refused(t, tree.Apply(cancelled, must(changes, err)), "canceled")
	holds(t, dir, before)

	before["b.yaml"] += "# edited meanwhile\n"
	must(0, os.WriteFile(filepath.Join(dir, "b.yaml"), []byte(before["b.yaml"]), 0o644))
	refused(t, tree.Apply(t.Context(), changes), "b.yaml was changed by something else")
	holds(t, dir, before)
	if entries := must(os.ReadDir(dir)); len(entries) != 2 {
		t.Errorf("left behind: %v", entries)
	}
}

func TestPathsThatAreOneFile(t *testing.T) {
	other := thing("b")
	for name, c := range map[string]struct {
		edit function
		want files
	}{
		"a move onto itself": {replacing("real/a.yaml", "link/a.yaml"), files{"real/a.yaml": head, "b.yaml": other}},
		"a move into it":     {replacing("'b.yaml'", "'link/a.yaml'"), files{"real/a.yaml": other + "---\n" + head}},
		"two new paths": {
			replacing("real/a.yaml", "link/new/n.yaml", "'b.yaml'", "'real/new/n.yaml'"),
			files{"real/new/n.yaml": other + "---\n" + head},
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := create(t, files{"real/a.yaml": head, "b.yaml": other})
			must(0, os.Symlink("real", filepath.Join(dir, "link")))
			must(0, eval(t, dir, c.edit))
			holds(t, dir, c.want)
		})
	}
}

func TestNoResourceGoesWhileALinkIsToKeepIt(t *testing.T) {
	before := files{"real.yaml": head + "---\n" + thing("b")}
	// The items are a and b by the link, and then a and b by the file's own name.
	for _, kept := range [][]int{{0, 1}, {0, 1, 2}, {0, 2, 3}} {
		dir := create(t, before)
		must(0, os.Symlink("real.yaml", filepath.Join(dir, "link.yaml")))
		refused(t, eval(t, dir, keeping(kept...)), "the two would now differ")
		holds(t, dir, before)
	}
}

// caseInsensitiveDir needs a file system such as macOS's; elsewhere CASE_INSENSITIVE_DIR may name one.
func caseInsensitiveDir(t *testing.T) string {
	parent := os.Getenv("CASE_INSENSITIVE_DIR")
	if parent == "" {
		parent = t.TempDir()
	}
	dir := must(os.MkdirTemp(parent, "case"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(0, os.Mkdir(filepath.Join(dir, "sub"), 0o755))
	if _, err := os.Stat(filepath.Join(dir, "SUB")); err != nil {
		t.Skip("this needs a file system that ignores letter case; name one in CASE_INSENSITIVE_DIR")
	}
	return dir
}

func TestLetterCase(t *testing.T) {
	dir := caseInsensitiveDir(t)
	before := files{"sub/a.yaml": head, "b.yaml": thing("b")}
	for name, text := range before {
		must(0, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	must(0, eval(t, dir, replacing("sub/a.yaml", "Sub/A.yaml")))
	holds(t, dir, before)
	refused(t, eval(t, dir, replacing("sub/a.yaml", "new.yaml", "'b.yaml'", "'NEW.yaml'")), "the same file as another new one")
	holds(t, dir, before)
}

func TestWhatIsDeepEnoughComesBack(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	for _, form := range []func(int) string{
		func(depth int) string { return head + "a: " + nested(depth) + "\n" },
		func(depth int) string {
			return `{"apiVersion":"v1","kind":"A","metadata":{"name":"a"},"a":` + nested(depth) + "}"
		},
		func(depth int) string { return "kind: List\nitems:\n" + asItem(head+"a: "+nested(depth)+"\n") },
	} {
		_, err := read(create(t, files{"a.yaml": form(513)}))
		refused(t, err, "nesting is over the limit of 512")
		dir := create(t, files{"a.yaml": form(512)})
		for _, f := range []function{identity, viaJSON} {
			must(0, eval(t, dir, f))
			holds(t, dir, files{"a.yaml": form(512)})
		}
		must(krm.ReadStream(bytes.NewReader(must(krm.Wrap(must(read(dir)).Resources, nil)))))
	}
}

func TestFilesThatAreNoResources(t *testing.T) {
	before := files{
		"a.yaml":              head + "v: old\n",
		"mixed.yaml":          "note: old\n---\n" + thing("b"),
		"package.json":        `{"name": "old"}`,
		"chart/values.yaml":   "replicas: old\n",
		"chart/template.yaml": head + "{{- if .Values.old }}\n",
	}
	dir := create(t, before)
	_, err := read(dir)
	equal(t, strings.ReplaceAll(err.Error(), dir+string(filepath.Separator), ""), strings.Join([]string{
		"4 files cannot be read as resources:",
		"  " + filepath.Join("chart", "template.yaml") + ": line 5: invalid YAML: could not find expected ':'",
		"  " + filepath.Join("chart", "values.yaml") + ": line 1: resource must have `apiVersion`",
		"  mixed.yaml: line 1: resource must have `apiVersion`",
		"  package.json: line 1: resource must have `apiVersion`",
		"If a file holds no KRM resources, list it in .krmignore",
	}, "\n"))

	var warnings []string
	skipping := krm.ReadOptions{SkipNonKRM: true, Warn: func(text string) {
		warnings = append(warnings, strings.ReplaceAll(text, dir+string(filepath.Separator), ""))
	}}
	tree := must(krm.ReadTree(t.Context(), dir, skipping))
	equal(t, warnings, []string{
		filepath.Join("chart", "template.yaml") + " was skipped: line 5: invalid YAML: could not find expected ':'",
		"a document of mixed.yaml was skipped: line 1: resource must have `apiVersion`",
		"skipped 3 file(s) with no KRM resources",
	})
	equal(t, string(must(krm.Unwrap(tree.Resources))), before["a.yaml"]+"---\n"+thing("b"))
	must(0, tree.Apply(t.Context(), must(tree.Plan(nil, true))))
	delete(before, "a.yaml")
	before["mixed.yaml"] = "note: old\n"
	holds(t, dir, before)

	_, err = krm.ReadTree(t.Context(), create(t, files{"typo.yaml": head + "a: [\n"}), skipping)
	refused(t, err, "typo.yaml: line 5: invalid YAML")
}
