package krm_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// overwrite makes the directory out hold the resources of the directory src, and returns the paths that it changed.
func overwrite(t *testing.T, src, out string, kept ...string) ([]string, error) {
	tree := must(read(src))
	var output krm.Output
	must(0, output.Add("", tree.Resources, tree))
	for _, subdir := range kept {
		output.Keep(subdir)
	}
	plan, err := output.Plan(t.Context(), out, true, func(warning string) { t.Error(warning) })
	if err != nil {
		return nil, err
	}
	var changed []string
	for _, change := range plan.Changes {
		changed = append(changed, change.Path)
	}
	return changed, plan.Apply(t.Context())
}

func TestOverwrite(t *testing.T) {
	source := files{"a.yaml": head, "sub/b.yaml": thing("b")}
	for name, test := range map[string]struct {
		// before is what the directory has beside the output, or in its place. All of it stays but for changed.
		before  files
		kept    []string
		changed []string
		refusal string
	}{
		"nothing changed":      {},
		"only the line ends":   {before: files{"a.yaml": strings.ReplaceAll(head, "\n", "\r\n")}},
		"a comment was added":  {before: files{"a.yaml": head + "# mine\n"}, changed: []string{"a.yaml"}},
		"a merge left markers": {before: files{"a.yaml": "<<<<<<< HEAD\n" + head}, changed: []string{"a.yaml"}},
		"a file was emptied":   {before: files{"a.yaml": ""}, changed: []string{"a.yaml"}},
		"manifests that are gone": {
			before:  files{"list.yml": listOf("List", head), "old/deep/c.json": string(viaJSON([]byte(head))), "u.yaml": utf16LE(head)},
			changed: []string{"list.yml", "old/deep/c.json", "u.yaml"},
		},
		"other files": {before: files{
			"README.md": head, ".sops.yaml": "creation_rules: []\n", "notes.yaml": "# nothing\n", "tsconfig.json": "{ // no JSON",
			"template.yaml": head + "{{ end }}\n", ".git/c.yaml": head,
		}},
		"an ignored manifest": {before: files{".krmignore": "kustomization.yaml\n", "kustomization.yaml": "resources: []\n"}},
		"a kept package": {
			before: files{"kept/c.yaml": head, "kept2/c.yaml": head}, kept: []string{"kept"}, changed: []string{"kept2/c.yaml"},
		},
		"an ignored file in the way": {
			before: files{".krmignore": "sub\n", "a.yaml": "", "sub/b.yaml": head}, refusal: "b.yaml: it is a link, is listed",
		},
		"resources beside other data": {
			before: files{"a.yaml": "", "c.yaml": head + "---\nmine: 1\n"}, refusal: "c.yaml: line 6: resource must have",
		},
		"a manifest that does not parse": {
			before: files{"a.yaml": "", "c.yaml": head + "a: [\n"}, refusal: "delete it or list it in .krmignore",
		},
		"a manifest that only kubectl can read": {
			before: files{"a.yaml": "", "c.yaml": "# {{\n" + head + "kind: Thing\n"}, refusal: "delete it or list it in .krmignore",
		},
		"resources in an unknown kind of list": {
			before: files{"a.yaml": "", "c.yaml": listOf("Foo", head)}, refusal: "delete it or list it in .krmignore",
		},
	} {
		t.Run(name, func(t *testing.T) {
			want := maps.Clone(source)
			maps.Copy(want, test.before)
			out := create(t, want)
			changed, err := overwrite(t, create(t, source), out, test.kept...)
			if test.refusal != "" {
				refused(t, err, test.refusal)
			} else {
				equal(t, must(changed, err), test.changed)
			}
			for _, name := range test.changed {
				delete(want, name)
				if text, ok := source[name]; ok {
					want[name] = text
				}
			}
			holds(t, out, want)
			if _, err := os.Stat(filepath.Join(out, "old")); err == nil {
				t.Error("an emptied directory is left")
			}
		})
	}
}

func TestOverwriteLeavesWhatIsBehindLinks(t *testing.T) {
	before := files{"src/a.yaml": head, "src/sub/b.yaml": thing("b"), "other/c.yaml": thing("c"), "out/d.yaml": thing("d")}
	for name, test := range map[string]struct{ link, target, refusal string }{
		"a source that is in the output": {"src/d.yaml", "../out/d.yaml", "since it overlaps"},
		"a file of the output":           {"out/a.yaml", "../other/c.yaml", "a.yaml: it is a link"},
		"a directory of the output":      {"out/sub", "../other", "a symbolic link leads it out"},
		"a link to nothing":              {"out/a.yaml", "absent.yaml", "which does not exist"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(create(t, before))
			must(0, os.Symlink(test.target, test.link))
			_, err := overwrite(t, "src", "out")
			refused(t, err, test.refusal)
			holds(t, ".", before)
		})
	}
	t.Run("an old link goes alone", func(t *testing.T) {
		t.Chdir(create(t, before))
		must(0, os.Symlink("../other/c.yaml", "out/c.yaml"))
		must(0, os.Symlink("../other", "out/linked"))
		equal(t, must(overwrite(t, "src", "out")), []string{"a.yaml", "sub/b.yaml", "c.yaml", "d.yaml"})
		holds(t, "other", files{"c.yaml": thing("c")})
	})
}

// planFromPipe plans to overwrite a directory with one resource at a path.
func planFromPipe(t *testing.T, out, name string) (*krm.Overwrite, error) {
	var output krm.Output
	resources := must(krm.ReadStream(strings.NewReader(head + "  annotations: {config.kubernetes.io/path: " + name + "}\n")))
	must(0, output.Add("", resources, nil))
	return output.Plan(t.Context(), out, false, nil)
}

func TestOverwriteWritesOnlyWhatItCanRemoveAgain(t *testing.T) {
	_, err := planFromPipe(t, t.TempDir(), ".krmignore")
	refused(t, err, "give it a path that ends in .yaml")
}

func TestOverwriteNamesTheResourcesThatItLeaves(t *testing.T) {
	plan := must(planFromPipe(t, create(t, files{
		"a.yaml": head, ".krmignore": "x.yaml\nvalues.yaml\n", "x.yaml": head, "values.yaml": "kind: of none\n",
		"..data/x.yaml": head, "nested/.git": "gitdir: elsewhere\n", "nested/deep/c.yaml": head,
	}), "a.yaml"))
	equal(t, plan.Hidden, []string{"..data/x.yaml", "nested/deep/c.yaml", "x.yaml"})
	equal(t, plan.Changes, nil)
}

func TestAPipeDeletesNothingThatMayBeItsSource(t *testing.T) {
	for name, test := range map[string]struct {
		old, workingDir string
		allowed         bool
	}{
		"an old manifest":       {old: "old.yaml", allowed: true},
		"the input":             {old: "input.yaml"},
		"a package":             {old: "pkg/Kptfile"},
		"an overlay":            {old: "prod/kustomization.yaml"},
		"the working directory": {old: "sub/old.yaml", workingDir: "sub"},
	} {
		t.Run(name, func(t *testing.T) {
			out := create(t, files{test.old: head})
			if test.workingDir != "" {
				t.Chdir(filepath.Join(out, test.workingDir))
			}
			input, _ := os.Stat(filepath.Join(out, "input.yaml"))
			if err := must(planFromPipe(t, out, "a.yaml")).CheckUnknownSource(input); (err == nil) != test.allowed {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestCheckOverwrite(t *testing.T) {
	t.Chdir(create(t, files{"repo/pkg/a.yaml": head, "repo/pkg2/a.yaml": head}))
	must(0, os.Symlink("repo/pkg", "link"))
	for _, test := range []struct {
		dir, source string
		allowed     bool
	}{
		{dir: "repo/pkg2", source: "repo/pkg", allowed: true},
		{dir: "repo/new/deep", source: "repo/pkg", allowed: true},
		{dir: "repo/pkg/out", source: "repo/pkg/a.yaml", allowed: true},
		{dir: "new", source: "new2/results.yaml", allowed: true},
		{dir: "repo/pkg/", source: "./repo/pkg"},
		{dir: ".", source: "repo/pkg"},
		{dir: "repo/pkg", source: "repo/pkg/a.yaml"},
		{dir: "repo/pkg/new/deep/", source: "repo"},
		{dir: "link/new", source: "repo/pkg"},
		{dir: "repo", source: "link"},
		{dir: "new", source: "new/results.yaml"},
		{dir: "repo/pkg2/a.yaml", source: "repo/pkg"},
	} {
		t.Run(test.dir+" and "+test.source, func(t *testing.T) {
			err := krm.CheckOverwrite(test.dir, test.source)
			if (err == nil) != test.allowed {
				t.Errorf("got %v", err)
			}
		})
	}
}

// Whatever a directory was overwritten with before, it ends as a new one would, and its other files stay.
func TestGeneratedOverwritesEqualANewDirectory(t *testing.T) {
	for seed := range seeds() / 10 {
		w := &writer{Rand: rand.New(rand.NewPCG(seed, 4))}
		others := files{"README.md": head, "x/values.yaml": "replicas: 1\n"}
		out := create(t, others)
		source := files{}
		for range 4 {
			previous := maps.Clone(source)
			maps.DeleteFunc(source, func(name, _ string) bool { return (uint64(len(name))+seed)%3 == 0 })
			for range 3 {
				name := fmt.Sprint(w.pick("", "x/", "x/y/", "zz/"), w.pick("a.yaml", "b.yml", "long.yaml"))
				source[name] = forms[w.IntN(len(forms))](w.pick(w.file(), w.list()))
			}
			src := create(t, source)
			for _, name := range must(overwrite(t, src, out)) {
				if source[name] == previous[name] {
					t.Errorf("seed %d: %s did not change, and was written", seed, name)
				}
			}
			fresh := filepath.Join(t.TempDir(), "new", "out")
			must(overwrite(t, src, fresh))
			want := snapshot(fresh)
			maps.Copy(want, others)
			holds(t, out, want)
			equal(t, must(overwrite(t, src, out)), nil)
		}
	}
}
