package krm_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func holds(t *testing.T, dir string, want files) {
	t.Helper()
	if diff := cmp.Diff(want, snapshot(dir)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for text, want := range map[string]string{
		head + "---\n" + head + "  labels:\n    a: b\n   c: d\n": "x.yaml: line 12: invalid YAML",
		head + "a:\n\tb: c\n":      "x.yaml: line 6: invalid YAML: found character that cannot start any token (YAML is indented with spaces",
		"```yaml\n" + head:         "remove the Markdown fence",
		head + "a:\u00a0b\nc: d\n": "no-break space",
		head + "a: *nothing\n":     "x.yaml: line 5: invalid YAML: unknown anchor",
		head + head:                `x.yaml: line 5: the key "apiVersion" is already on line 1`,
		head + "a: caf\xe9\n":      "x.yaml: line 5: this is not UTF-8",
		"replicas: 3\n":            "x.yaml: line 1: resource must have `apiVersion`; if the file holds no KRM resources, list it in .krmignore",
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
	must(0, os.Truncate(filepath.Join(dir, "x.yaml"), 512<<20+1))
	_, err := read(dir)
	refused(t, err, "over the limit of 512 MiB")
}

func TestBadOutputChangesNothing(t *testing.T) {
	const list = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"
	say := func(text string) function { return func([]byte) []byte { return []byte(text) } }
	before := files{"pkg/a.yaml": head, "pkg/README.md": "mine", "pkg/ignored.yaml": "mine", "pkg/.krmignore": "\ufeffignored.yaml\r\n", "pkg/dir/keep": ""}
	for want, f := range map[string]function{
		"wrote nothing":        say("\n"),
		"is no ResourceList":   say("# only a comment\n"),
		"has no `items`":       say(list + "results: []\n"),
		"`metadata.name`":      replacing("name: a", "nom: a"),
		"outside of package":   replacing("a.yaml", "dir/../../a.yaml"),
		"has path /tmp/a.yaml": replacing("a.yaml", "/tmp/a.yaml"),
		"leads into .git":      replacing("a.yaml", ".git/config"),
		"it is a directory":    replacing("a.yaml", "dir"),
		"README.md, which":     replacing("a.yaml", "README.md"),
		"ignored.yaml, which":  replacing("a.yaml", "ignored.yaml"),
		"leads it out":         replacing("a.yaml", "up/new/a.yaml"),
		"change only one":      replacing("internal.config.kubernetes.io/path: 'a", "internal.config.kubernetes.io/path: 'b", " config.kubernetes.io/path: 'a", " config.kubernetes.io/path: 'c"),
	} {
		dir := create(t, before)
		must(0, os.Symlink("..", filepath.Join(dir, "pkg/up")))
		refused(t, eval(t, filepath.Join(dir, "pkg"), f), want)
		holds(t, dir, before)
	}
}

func TestMovesAndDeletions(t *testing.T) {
	other := strings.Replace(head, "name: a", "name: b # the other", 1)
	dir := create(t, files{"a.yaml": "# Licence\n---\n" + head + "\n---\n# a note\n---\n" + other, "notes.yaml": "# nothing yet\n", "kustomization.yaml": "resources: []\n"})
	must(0, os.Chmod(filepath.Join(dir, "a.yaml"), 0o600))
	must(0, eval(t, dir, func(list []byte) []byte {
		return []byte(strings.Replace(string(list), "'a.yaml'", "'new/a..b.yaml'", 2))
	}))
	holds(t, dir, files{"a.yaml": "# Licence\n---\n# a note\n---\n" + other, "new/a..b.yaml": head + "\n", "notes.yaml": "# nothing yet\n", "kustomization.yaml": "resources: []\n"})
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
	refused(t, eval(t, filepath.Join(dir, "pkg"), replacing("v: outer", "v: x", "v: inner", "v: x")), "out.yaml would change, but a symbolic link leads it out")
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
