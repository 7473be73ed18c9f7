package krm_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

func kptfileWith(annotations string) string {
	return "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: p\n  annotations: {" + annotations + "}\n"
}

// filesRead returns the files of a tree's resources, and its warnings.
func filesRead(t *testing.T, options krm.ReadOptions) (names, warnings []string, err error) {
	options.Warn = func(text string) { warnings = append(warnings, filepath.ToSlash(text)) }
	tree, err := krm.ReadTree(t.Context(), ".", options)
	if err != nil {
		return nil, warnings, err
	}
	for _, r := range tree.Resources {
		names = append(names, r.File())
	}
	return names, warnings, nil
}

func TestAManifestThatCannotBeReadFailsEveryRead(t *testing.T) {
	for link, target := range map[string]string{
		"b.yaml":          "../shared/b.yaml",
		"dir/b.json":      "absent",
		"b.yml":           "me@host.1234",
		".#b.yaml":        "../shared/b.yaml",
		"dir/Kptfile":     "absent",
		".krmignore":      "absent",
		"loop.yaml":       "loop.yaml",
		"directory.yaml":  "dir",
		"sub/chain.yaml":  "../broken",
		"hidden/p/b.yaml": "absent",
	} {
		t.Run(link, func(t *testing.T) {
			content := files{"Kptfile": kptfileWith(autoIgnore), "dir/a.yaml": head, "sub/Kptfile": kptfileWith("")}
			byPackage := []bool{true, false}
			if strings.HasPrefix(link, "hidden/") { // render finds a package in an ignored directory, and eval does not
				content[".krmignore"] = "hidden/\n"
				content["hidden/p/Kptfile"] = kptfileWith("")
				byPackage = []bool{true}
			}
			t.Chdir(create(t, content))
			must(0, os.Symlink("absent", "broken"))
			must(0, os.Symlink(target, link))
			for _, isRender := range byPackage {
				_, _, err := filesRead(t, krm.ReadOptions{ByPackage: isRender, SkipNonKRM: true})
				refused(t, err, filepath.FromSlash(link))
			}
		})
	}
}

func TestLocksAndIgnoredLinksAreSkipped(t *testing.T) {
	t.Chdir(create(t, files{"a.yaml": head, ".krmignore": "gone.yaml\n"}))
	must(0, os.Symlink("me@host.1234:1700000000", ".#a.yaml"))
	must(0, os.Symlink("absent", "gone.yaml"))
	names, warnings, err := filesRead(t, krm.ReadOptions{})
	equal(t, must(names, err), []string{"a.yaml"})
	equal(t, warnings, nil)
}

func TestALinkToADirectoryOutsideIsNamed(t *testing.T) {
	t.Chdir(filepath.Join(create(t, files{"shared/a.yaml": head, "p/dir/a.yaml": head, "LICENSE": ""}), "p"))
	for link, target := range map[string]string{
		"live": "../shared", "missing": "../absent", "inside": "dir", "LICENSE": "../LICENSE", "README.md": "absent",
	} {
		must(0, os.Symlink(target, link))
	}
	names, warnings, err := filesRead(t, krm.ReadOptions{})
	equal(t, must(names, err), []string{"dir/a.yaml"})
	const skipped = " was skipped, since links to directories are not followed; copy the directory, or list the link in .krmignore"
	equal(t, warnings, []string{"live" + skipped, "missing" + skipped})
}

func TestFindRoots(t *testing.T) {
	t.Chdir(create(t, files{
		"a/Kptfile": "", "a/sub/Kptfile": "", "b/c/Kptfile": "", "b/skip/Kptfile": "", "b/.krmignore": "skip/\n",
		".git/Kptfile": "", "dangling/a.yaml": "", "none/a.yaml": "",
	}))
	must(0, os.Symlink("absent", "dangling/Kptfile"))
	want := []krm.Root{{Dir: "a"}, {Dir: filepath.Join("b", "c")}, {Dir: "dangling"}}
	equal(t, must(krm.RootSearch{}.Find(".")), want)
	want = slices.Insert(want, 2, krm.Root{Dir: filepath.Join("b", "skip"), Ignored: true})
	equal(t, must(krm.RootSearch{WithIgnored: true}.Find(".")), want)
	must(0, os.Symlink("a", "link"))
	equal(t, must(krm.RootSearch{WithIgnored: true}.Find(".")), append(want, krm.Root{Dir: "link", Ignored: true}))
	nowhere := krm.RootSearch{Enter: func(string) bool { return false }}
	equal(t, must(nowhere.Find(".")), nil)
	for dir, want := range map[string]string{"none": "there is no Kptfile", "absent": "does not exist", "a/Kptfile": "is a file"} {
		_, err := nowhere.Find(dir)
		refused(t, err, want)
	}
}

const autoIgnore = `kpt.dev/auto-ignore-non-krm: "true"`

func TestAutoIgnoreAnnotation(t *testing.T) {
	const values = "replicas: 3\n"
	for name, c := range map[string]struct {
		files          files
		read, warnings []string
		err            string
	}{
		"the package's own files": {
			files:    files{"Kptfile": kptfileWith(autoIgnore), "Chart.yaml": values, "a.yaml": head, "dir/list.json": "[1]"},
			read:     []string{"Kptfile", "a.yaml"},
			warnings: []string{"skipped 2 file(s) with no KRM resources, as kpt.dev/auto-ignore-non-krm asks: Chart.yaml, dir/list.json"},
		},
		"a mixed file": {
			files: files{"Kptfile": kptfileWith(autoIgnore), "a.yaml": head + "---\n" + values},
			read:  []string{"Kptfile"},
			warnings: []string{"a.yaml was skipped whole, with its 1 resource(s), as kpt.dev/auto-ignore-non-krm asks: " +
				"line 6: resource must have `apiVersion`"},
		},
		"not a subpackage's": {
			files: files{"Kptfile": kptfileWith(autoIgnore), "sub/Kptfile": kptfileWith(""), "sub/dir/v.yaml": values},
			err:   "v.yaml: line 1: resource must have",
		},
		"not the parent's": {
			files: files{"Kptfile": kptfileWith(""), "sub/Kptfile": kptfileWith(autoIgnore), "v.yaml": values},
			err:   "v.yaml: line 1: resource must have",
		},
		"false": {
			files: files{"Kptfile": kptfileWith(`kpt.dev/auto-ignore-non-krm: "false"`), "v.yaml": values},
			err:   "v.yaml: line 1: resource must have",
		},
		"malformed YAML": {files: files{"Kptfile": kptfileWith(autoIgnore), "v.yaml": "a: [\n"}, err: "invalid YAML"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(create(t, c.files))
			for _, byPackage := range []bool{false, true} {
				names, warnings, err := filesRead(t, krm.ReadOptions{ByPackage: byPackage})
				if c.err != "" {
					refused(t, err, c.err)
					continue
				}
				equal(t, must(names, err), c.read)
				equal(t, warnings, c.warnings)
			}
		})
	}
}

func TestLocalConfigNeedsNoName(t *testing.T) {
	nameless := func(mark, value string) string {
		return "apiVersion: v1\nkind: A\nmetadata:\n  annotations:\n" +
			"    config.kubernetes.io/local-config: '" + mark + "'\nv: " + value + "\n"
	}
	for _, f := range []function{identity, viaJSON, viaKyaml} {
		dir := create(t, files{"a.yaml": nameless("true", "old") + "---\n" + nameless("true", "other")})
		must(0, eval(t, dir, f.then(replacing("old", "new"))))
		holds(t, dir, files{"a.yaml": nameless("true", "new") + "---\n" + nameless("true", "other")})
	}
	_, err := read(create(t, files{"a.yaml": nameless("false", "old")}))
	refused(t, err, "resource must have `metadata.name`")
}
