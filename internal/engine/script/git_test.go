package script_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// useEmptyHome gives the test an empty cache, and none of the user's git settings.
func useEmptyHome(t *testing.T) {
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("it needs git")
	}
	home := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "LocalAppData"} {
		t.Setenv(name, home)
	}
}

// A gitRepository is the directory of a work tree.
type gitRepository string

func newRepository(t *testing.T) gitRepository {
	r := gitRepository(t.TempDir())
	r.git(t, "init", "--quiet", "--initial-branch=main")
	return r
}

func (r gitRepository) git(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "git", "-C", string(r), "-c", "user.name=a", "-c", "user.email=a@example.test")
	cmd.Args = append(cmd.Args, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // The tests themselves may run in a hook.
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %s: %s", args, out)
	}
	return strings.TrimSpace(string(out))
}

// commit commits a check.py, and returns the commit's ID.
func (r gitRepository) commit(t *testing.T, source string) string {
	must(0, os.WriteFile(filepath.Join(string(r), "check.py"), []byte(source), 0o600))
	r.git(t, "add", ".")
	r.git(t, "commit", "--quiet", "--message=edit")
	return r.git(t, "rev-parse", "HEAD")
}

// files returns the content of every file, by its path.
func (r gitRepository) files() map[string]string {
	files := map[string]string{}
	must(0, filepath.WalkDir(string(r), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return files
}

// readScript returns check.py, or the text of an error.
func readScript(t *testing.T, url, ref string) string {
	commit, err := script.Fetch(t.Context(), url, ref)
	if err != nil {
		return err.Error()
	}
	source, err := commit.Read(t.Context(), "./check.py")
	if err != nil {
		return err.Error()
	}
	return string(source)
}

func TestFetchResolvesRefs(t *testing.T) {
	useEmptyHome(t)
	rules := newRepository(t)
	first := rules.commit(t, "first")
	rules.git(t, "tag", "--annotate", "--message=release", "v1")
	rules.commit(t, "second")
	rules.git(t, "branch", "v1")
	rules.git(t, "checkout", "--quiet", "-b", "odd")
	rules.commit(t, strings.Repeat("#", 4<<20+1))
	rules.git(t, "branch", "large")
	rules.git(t, "rm", "--quiet", "check.py")
	rules.git(t, "commit", "--quiet", "--message=remove")
	removed := rules.git(t, "rev-parse", "HEAD")
	rules.git(t, "checkout", "--quiet", "main")
	for name, c := range map[string]struct{ ref, want string }{
		"the default branch":    {ref: "", want: "second"},
		"a branch":              {ref: "main", want: "second"},
		"a tag before a branch": {ref: "v1", want: "first"},
		"a commit":              {ref: first, want: "first"},
		"a large file":          {ref: "large", want: "./check.py is over the limit of 4 MiB"},
		"a missing file":        {ref: "odd", want: "there is no file ./check.py in the commit " + removed},
		"a missing ref":         {ref: "abc", want: `the repository has no branch or tag "abc"; a commit needs all 40 digits`},
	} {
		t.Run(name, func(t *testing.T) {
			if got := readScript(t, string(rules), c.ref); got != c.want {
				t.Errorf("got %.200q, want %q", got, c.want)
			}
		})
	}
}

func TestFetchIgnoresTheRepositoryAroundIt(t *testing.T) {
	useEmptyHome(t)
	rules := newRepository(t)
	id := rules.commit(t, "rules")
	url := "file://" + string(rules)
	app := newRepository(t)
	app.commit(t, "app")
	app.git(t, "config", "url."+string(app)+".insteadOf", url)
	before := app.files()
	gitDir := filepath.Join(string(app), ".git")
	variables := map[string]string{
		"GIT_DIR":                          gitDir,
		"GIT_COMMON_DIR":                   gitDir,
		"GIT_WORK_TREE":                    string(app),
		"GIT_INDEX_FILE":                   filepath.Join(gitDir, "index"),
		"GIT_OBJECT_DIRECTORY":             filepath.Join(gitDir, "objects"),
		"GIT_QUARANTINE_PATH":              filepath.Join(gitDir, "objects"),
		"GIT_ALTERNATE_OBJECT_DIRECTORIES": filepath.Join(string(rules), ".git", "objects"),
		"GIT_SHALLOW_FILE":                 filepath.Join(gitDir, "shallow"),
		"GIT_NAMESPACE":                    "tenant",
	}
	for name, value := range variables {
		t.Run(name, func(t *testing.T) {
			useEmptyHome(t)
			t.Chdir(string(app))
			t.Setenv(name, value)
			if got := readScript(t, url, ""); got != "rules" {
				t.Errorf("in the hook, got %q", got)
			}
			if diff := cmp.Diff(before, app.files()); diff != "" {
				t.Errorf("the user's repository changed:\n%s", diff)
			}
			// The cache must now be enough.
			must(0, os.Unsetenv(name))
			t.Setenv("GIT_ALLOW_PROTOCOL", "none")
			if got := readScript(t, url, id); got != "rules" {
				t.Errorf("after the hook, got %q", got)
			}
		})
	}
}

func TestFetchKeepsTheUsersConfigVariables(t *testing.T) {
	useEmptyHome(t)
	rules := newRepository(t)
	rules.commit(t, "rules")
	t.Setenv("GIT_CONFIG_COUNT", "1")
	t.Setenv("GIT_CONFIG_KEY_0", "url."+string(rules)+".insteadOf")
	t.Setenv("GIT_CONFIG_VALUE_0", "file:///alias")
	if got := readScript(t, "file:///alias", ""); got != "rules" {
		t.Errorf("got %q", got)
	}
}

func TestFetchRepairsADamagedCache(t *testing.T) {
	useEmptyHome(t)
	rules := newRepository(t)
	rules.commit(t, "rules")
	readScript(t, string(rules), "")
	objects := must(filepath.Glob(filepath.Join(must(os.UserCacheDir()), "fnrunner", "git", "*", "objects")))
	must(0, os.RemoveAll(objects[0]))
	if got := readScript(t, string(rules), ""); got != "rules" {
		t.Errorf("got %q", got)
	}
}
