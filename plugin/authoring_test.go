//go:build unix

package plugin_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func twoSteps() files {
	return files{
		"p/a.yaml": colour("a", "red"),
		"p/Kptfile": kptfile("p", `pipeline:
  mutators:
  - {name: paint, image: "r.test/team/painter:v1.0.0"}
  validators:
  - {image: judge, tag: "~1.0"}
`),
	}
}

func TestReplaceNeedsNeitherRegistryNorCluster(t *testing.T) {
	w := enter(t, twoSteps())
	for _, name := range []string{"paint", "painter", "r.test/team/painter"} {
		w.says(0, `[PASS] "paint" (replaced by sed s/red/blue/)`,
			"render", "p", "--diff", "--replace", name+"=sed s/red/blue/", "--replace", "judge=cat")
	}
	w.says(1, `no step has the name or image repository "pain"; there are judge, paint`, "render", "p", "--replace", "pain=cat")
	w.says(1, "must begin with STEP=", "render", "p", "--mount", "type=bind,src=p,dst=/p")
	w.says(1, "nothing can be mounted", "render", "p", "--replace", "paint=cat", "--replace", "judge=cat", "--mount",
		"paint=src=p,dst=/p")
	w.holds("p", twoSteps())

	w.says(0, "1 step(s) of paint are replaced", "render", "p", "-q", "--write-status",
		"--replace", "paint=sed s/red/blue/", "--replace", "judge=cat")
	w.holds("p", files{"p/a.yaml": colour("a", "blue"), "p/Kptfile": twoSteps()["p/Kptfile"]})

	w.stdin = colour("chart", "blue")
	w.says(0, "green", "post-render", "--pipeline", "p", "--replace", "paint=sed s/blue/green/", "--replace", "judge=cat")
}

func TestEnvReachesOnlyItsStep(t *testing.T) {
	w := enter(t, twoSteps())
	_, stderr := w.run(0, "render", "p", "--env", "paint=WORD=given",
		"--replace", `paint=sh -c 'echo first $WORD. >&2; cat'`, "--replace", `judge=sh -c 'echo second $WORD. >&2; cat'`)
	equal(t, []bool{strings.Contains(stderr, "first given."), strings.Contains(stderr, "second .")}, []bool{true, true})
}

func TestTraceKeepsEachStepAlsoAfterAFailure(t *testing.T) {
	w := enter(t, twoSteps())
	w.run(0, "eval", "p", "--exec", "cat", "--trace", "p/trace")
	w.run(1, "render", "p", "--trace", "p/trace", "--replace", "paint=sed s/red/blue/", "--replace",
		"judge=sh -c 'echo no >&2; exit 3'")

	entries, err := os.ReadDir("p/trace")
	w.must(err)
	var names []string
	for _, entry := range entries {
		info, err := entry.Info()
		w.must(err)
		equal(t, info.Mode().Perm(), 0o600)
		names = append(names, entry.Name())
	}
	equal(t, strings.Join(names, " "), ".fnrunner-trace 001-paint.diff 001-paint.input 001-paint.output 001-paint.stderr "+
		"002-judge.diff 002-judge.input 002-judge.output 002-judge.stderr")
	dir, err := os.Stat("p/trace")
	w.must(err)
	equal(t, dir.Mode().Perm(), 0o700)
	for name, want := range map[string]string{
		"001-paint.input": "red", "001-paint.output": "blue", "001-paint.diff": "blue",
		"002-judge.input": "blue", "002-judge.stderr": "no",
	} {
		text, err := os.ReadFile("p/trace/" + name)
		if err != nil || !strings.Contains(string(text), want) {
			t.Errorf("%s: want %q in %s, and no error %v", name, want, text, err)
		}
	}
	w.says(1, "no part of a trace", "render", "p", "--trace", "p")
}

func TestTraceDeletesOnlyWhatATraceWrote(t *testing.T) {
	for name, meddle := range map[string]func(w workspace){
		"a file that is named like a trace's": func(w workspace) { w.write(files{"t/002-basic.input": "mine"}) },
		"an edited file":                      func(w workspace) { w.write(files{"t/001-cat.input": "mine"}) },
		"a renamed file":                      func(w workspace) { w.must(os.Rename("t/001-cat.input", "t/001-kept.input")) },
		"a directory":                         func(w workspace) { w.write(files{"t/002-cat.input/a": "mine"}) },
		"no index":                            func(w workspace) { w.must(os.Remove("t/.fnrunner-trace")) },
		"a link": func(w workspace) {
			w.must(os.Rename("t/001-cat.input", "kept"))
			w.must(os.Symlink("../kept", "t/001-cat.input"))
		},
	} {
		for _, command := range []string{"eval p --exec cat", "render p", "post-render --pipeline p"} {
			t.Run(name+"/"+command, func(t *testing.T) {
				w := enter(t, files{"p/Kptfile": kptfile("p", "")})
				w.run(0, "eval", "p", "--exec", "cat", "--trace", "t")
				meddle(w)
				want := files{}
				w.must(filepath.WalkDir("t", func(name string, entry os.DirEntry, err error) error {
					if err == nil && !entry.IsDir() {
						want[name] = w.read(name)
					}
					return err
				}))
				w.says(1, "no part of a trace", append(strings.Fields(command), "--trace", "t")...)
				w.holds("t", want)
			})
		}
	}
}

func TestTraceSharesItsDirectoryWithNoOtherOutput(t *testing.T) {
	w := enter(t, files{"p/Kptfile": kptfile("p", "")})
	for _, output := range []string{"--results-dir=t", "--sarif=./t/sub/f.sarif", "--output=t/out"} {
		w.says(1, "--trace needs a directory of its own", "render", "p", "--trace", "t", output)
	}
	for range 2 {
		w.run(0, "render", "p", "--trace", "out/t", "--results-dir", "out")
	}
}

func TestValidationChangesNothing(t *testing.T) {
	w := enter(t, twoSteps())
	w.says(1, "--max-pods", "render", "p", "--max-pods", "-1", "--trace", "a/t", "--results-dir", "b/r", "--sarif", "c/s",
		"-o", "d/o")
	entries, err := os.ReadDir(".")
	w.must(err)
	equal(t, len(entries), 1)
}

func TestRecursiveRenderHonoursKrmignore(t *testing.T) {
	broken := kptfile("b", "pipeline: {mutators: [{exec: 'false'}]}\n")
	w := enter(t, files{
		"repo/.krmignore": "blueprints/\n", "repo/blueprints/a/Kptfile": broken,
		"repo/apps/.krmignore": "/old\n", "repo/apps/old/Kptfile": broken, "repo/apps/team/old/Kptfile": kptfile("good", ""),
	})
	w.says(0, "Summary: 1 passed, 0 changed, 0 failed", "render", "-R", "repo", "--allow-exec", "--keep-going")
	w.run(1, "render", "repo/blueprints/a", "--allow-exec")
}

func TestAMissingInterpreterIsNamed(t *testing.T) {
	w := enter(t, files{"p/a.yaml": colour("a", "red"), "fn": "#!/no/such/shell\r\ncat\n"})
	w.says(1, `./fn needs the interpreter "/no/such/shell\r"`, "eval", "p", "--exec", "./fn")
}

func TestHelpIsGroupedAndWrapped(t *testing.T) {
	w := enter(t, nil)
	help, _ := w.run(0, "eval", "--help")
	for line := range strings.Lines(help) {
		if len(line) > 101 && !strings.HasPrefix(line, "  kubectl fnrunner") {
			t.Errorf("too wide: %s", line)
		}
	}
	equal(t, []bool{strings.Contains(help, "\nOutput:\n"), strings.Contains(help, "--profile")}, []bool{true, false})
	w.says(0, "--profile SIZE", "help", "pod-settings")
	w.says(0, `"plugin": `, "version", "--client", "-o", "json")
}

func TestCheckEndsWithAVerdict(t *testing.T) {
	w := enter(t, files{"p.yaml": thing("Pod", "p",
		"  labels: {fn.kpt.dev/evaluator: 'true'}\nspec: {containers: [{name: function, image: f}]}\n")})
	stdout, _ := w.run(0, "check", "-f", "p.yaml")
	equal(t, strings.HasSuffix(stdout, "OK: 1 object(s) would be admitted.\n"), true)
	for text, want := range map[string]bool{"will be filled in": true, "missing": false, "The webhook's patch": false} {
		if strings.Contains(stdout, text) != want {
			t.Errorf("want %q to be there: %v\n%s", text, want, stdout)
		}
	}
}

func TestContextsComplete(t *testing.T) {
	w := enter(t, files{"config": "{apiVersion: v1, kind: Config, contexts: [{name: staging}, {name: production}]}"})
	t.Setenv("KUBECONFIG", "config")
	stdout, _ := w.run(0, "__complete", "list", "--context", "st")
	equal(t, stdout, "staging\n:4\n")
}
