//go:build unix

package plugin_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestScriptFromGit(t *testing.T) {
	for _, program := range []string{"git", "python3"} {
		if _, err := exec.LookPath(program); err != nil {
			t.Skip("it needs ", program)
		}
	}
	w := enterCluster(t, files{
		"pkg/a.yaml":     thing("A", "a", "value: old\n"),
		"repo/fns/fn.py": "def main(l): l['items'][0]['value'] = 'committed'",
	})
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	git := func(args ...string) string {
		cmd := exec.CommandContext(t.Context(), "git", "-C", "repo", "-c", "user.name=a", "-c", "user.email=a@example.test")
		cmd.Args = append(cmd.Args, args...)
		cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // The tests themselves may run in a hook.
		out, err := cmd.Output()
		w.must(err)
		return strings.TrimSpace(string(out))
	}
	git("init", "--quiet")
	git("add", ".")
	git("commit", "--quiet", "--message=add")
	w.write(files{"repo/fns/fn.py": "def main(l): l['items'][0]['value'] = 'not committed'"})

	w.says(0, "at commit "+git("rev-parse", "HEAD"), "eval", "pkg", "--script-repo=repo", "--script=fns/fn.py")
	w.holds("pkg", files{"pkg/a.yaml": thing("A", "a", "value: committed\n")})
	w.says(1, `no branch or tag "absent"`, "eval", "pkg", "--script-repo=repo", "--script-ref=absent", "--script=fns/fn.py")
	w.says(1, "name its language with --runtime", "eval", "pkg", "--script=pkg/a.yaml")
}
