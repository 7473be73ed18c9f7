//go:build unix

package steps_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// enterRepository makes a checkout the working directory, and returns the absolute paths of its links.
func enterRepository(t *testing.T) []string {
	t.Chdir(t.TempDir())
	files := strings.Fields(`Kptfile repo/.git/HEAD repo/README.md repo/policy/Kptfile repo/apps/a/Kptfile repo/apps/a/sub/Kptfile
		repo/apps/a/sub/dir/x.yaml repo/apps/b/Kptfile repo/apps/c/Kptfile repo/old/d/Kptfile repo/shared/v1/x.yaml`)
	for _, name := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, nil, 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir("repo")
	if err := os.WriteFile(".krmignore", []byte("old/\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	var links []string
	for link, target := range map[string]string{
		"shared/current":   "v1",
		"apps/b/x.yaml":    "../../shared/current/x.yaml",
		"apps/c/gone.yaml": absolute("shared/gone.yaml")[0],
		"shared/loop":      "loop",
		"policy/lib":       "../lib",
	} {
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
		links = append(links, absolute(link)...)
	}
	return links
}

func absolute(names ...string) []string {
	var paths []string
	for _, name := range names {
		paths = append(paths, filepath.Join(cli.RealPath("."), name))
	}
	return paths
}

func TestChangesChooseTheRoots(t *testing.T) {
	links := enterRepository(t)
	const all = "apps/a apps/b apps/c (old/d)"
	for name, c := range map[string]struct{ changed, want string }{
		"nothing":                  {},
		"a file in no package":     {changed: "README.md apps/ab/x.yaml"},
		"a subpackage's file":      {changed: "apps/a/sub/dir/x.yaml", want: "apps/a"},
		"a deleted directory":      {changed: "apps/b/gone/x.yaml", want: "apps/b"},
		"a link's target":          {changed: "shared/v1/x.yaml", want: "apps/b"},
		"a link on the way":        {changed: "shared/current", want: "apps/b"},
		"a deleted target":         {changed: "shared/gone.yaml", want: "apps/c"},
		"a submodule":              {changed: "shared", want: "apps/b apps/c"},
		"a deleted outer root":     {changed: "apps/Kptfile", want: "apps/a apps/b apps/c"},
		"an ignored package":       {changed: "old/d/x.yaml", want: "(old/d)"},
		"an outer .krmignore":      {changed: ".krmignore", want: all},
		"the policy":               {changed: "policy/rules.yaml", want: all},
		"what the policy links to": {changed: "lib/fn.py", want: all},
	} {
		t.Run(name, func(t *testing.T) {
			changes := &steps.Changes{Files: absolute(strings.Fields(c.changed)...), Links: links}
			roots, err := steps.RootQuery{Dirs: []string{"."}, Recursive: true, Policy: "policy", Changes: changes}.Find()
			var got []string
			for _, root := range roots {
				if root.Ignored {
					root.Dir = "(" + root.Dir + ")"
				}
				got = append(got, root.Dir)
			}
			if strings.Join(got, " ") != c.want || err != nil {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
}

func TestPackagesOf(t *testing.T) {
	enterRepository(t)
	for args, want := range map[string]string{
		"apps/a/sub/dir/x.yaml apps/a/sub/Kptfile apps/a/sub/dir": "apps/a",
		"apps/a/sub":              "apps/a/sub",
		"README.md apps/b/x.yaml": "apps/b",
		"apps . absent":           "apps . absent",
	} {
		if diff := cmp.Diff(strings.Fields(want), steps.PackagesOf(strings.Fields(args))); diff != "" {
			t.Errorf("%s:\n%s", args, diff)
		}
	}
	t.Chdir("apps/a/sub/dir")
	if diff := cmp.Diff([]string{"../.."}, steps.PackagesOf([]string{"x.yaml"})); diff != "" {
		t.Error(diff)
	}
}
