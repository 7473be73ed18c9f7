//go:build unix

package plugin_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// complain is a validator that fails with one result.
func complain(result string) string {
	return "#!/bin/sh\ncat; cat <<'END'\nresults:\n- " + result + "\nEND\nexit 1\n"
}

func colour(name, value string) string {
	return thing("ConfigMap", name, "data:\n  colour: "+value+"\n")
}

func repository() files {
	return files{
		"repo/values.yaml":          "{{ not: yaml",
		"repo/a/Kptfile":            kptfile("a", "pipeline:\n  mutators:\n  - exec: ./paint\n"),
		"repo/a/my cm.yaml":         colour("a", "red"),
		"repo/b/deep/Kptfile":       kptfile("b", "pipeline:\n  validators:\n  - exec: ./bad\n  - {name: second, exec: ./mute}\n"),
		"repo/b/deep/cm.yaml":       colour("b", "red"),
		"repo/b/deep/sub/Kptfile":   kptfile("sub", "pipeline:\n  validators:\n  - exec: ./mute\n"),
		"repo/c/Kptfile":            kptfile("c", "pipeline:\n  mutators:\n  - exec: ./paint\n"),
		"repo/c/tab\tin \"é\".yaml": colour("c", "red"),
		"repo/d/resourcegroup.yaml": "{apiVersion: kpt.dev/v1alpha1, kind: ResourceGroup, metadata: {name: inventory}}",
		"repo/d/Kptfile":            kptfile("d", ""),
		"paint":                     "#!/bin/sh\nsed 's/: red/: blue/'\n",
		"mute":                      "#!/bin/sh\necho why >&2; exit 3\n",
		"bad":                       complain("{message: too red, severity: error, resourceRef: {kind: ConfigMap, name: b}, field: {path: data.colour}}"),
	}
}

func (w workspace) sarifFindings(name string) (findings []string) {
	w.Helper()
	var log struct {
		Version string
		Runs    []struct {
			Results []struct {
				RuleID, Level string
				Message       struct{ Text string }
				Locations     []struct {
					PhysicalLocation struct {
						ArtifactLocation struct{ URI string }
						Region           struct{ StartLine int }
					}
				}
			}
		}
	}
	w.must(json.Unmarshal([]byte(w.read(name)), &log))
	equal(w.T, log.Version, "2.1.0")
	for _, r := range log.Runs[0].Results {
		at := r.Locations[0].PhysicalLocation
		findings = append(findings,
			fmt.Sprintf("%s:%d %s %s %.40q", at.ArtifactLocation.URI, at.Region.StartLine, r.Level, r.RuleID, r.Message.Text))
	}
	return findings
}

func TestKeepGoingOverARepository(t *testing.T) {
	w := enter(t, repository())
	diff, stderr := w.run(1, "render", "repo", "-R", "--allow-exec", "--keep-going", "-q", "--diff", "--detailed-exit-code",
		"--sarif", "out/findings.sarif")
	equal(t, stderr, `[FAIL] "./mute" (repo/b/deep/sub/Kptfile:7)
  Stderr:
    why
  Exit code: 3
[FAIL] "./bad" (repo/b/deep/Kptfile:7)
repo/b/deep/cm.yaml:6: [error] ConfigMap/b data.colour: too red
  Exit code: 1
[FAIL] "second" (./mute) (repo/b/deep/Kptfile:8)
  Stderr:
    why
  Exit code: 3

[CHANGED] repo/a: 1 file(s)
[CHANGED] repo/c: 1 file(s)
[FAIL] repo/b/deep: 3 step(s) failed
Summary: 1 passed, 2 changed, 1 failed.
`)
	equal(t, w.sarifFindings("out/findings.sarif"), []string{
		`repo/a/my%20cm.yaml:6 warning fnrunner/drift "the functions would change this file; ru"`,
		`repo/b/deep/sub/Kptfile:7 error ./mute "the function exited with code 3\nwhy"`,
		`repo/b/deep/cm.yaml:6 error ./bad "ConfigMap/b data.colour: too red"`,
		`repo/b/deep/Kptfile:8 error second "the function exited with code 3\nwhy"`,
		`repo/c/tab%09in%20%22%C3%A9%22.yaml:6 warning fnrunner/drift "the functions would change this file; ru"`,
	})

	w.run(2, "render", "repo/a", "repo/c", "repo/./a", "--allow-exec", "--diff", "--detailed-exit-code")
	w.run(1, "render", "repo/a", "repo/c", "--allow-exec", "--diff", "--exit-code")
	one, _ := w.run(0, "render", "repo/a", "--allow-exec", "--diff", "--diff-paths=cwd")
	equal(t, strings.HasPrefix(diff, one), true)
	apply := exec.CommandContext(t.Context(), "git", "apply")
	apply.Stdin = strings.NewReader(diff)
	if out, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, out, diff)
	}
	_, stderr = w.run(0, "render", "repo/a", "repo/c", "--allow-exec", "--diff", "--detailed-exit-code", "-q", "--keep-going")
	equal(t, stderr, "")
}

func TestRootsAfterAFailureAreNotWritten(t *testing.T) {
	content := repository()
	w := enter(t, content)
	w.says(1, "Stopped at repo/b/deep, package 2 of 4", "render", "repo", "-R", "--allow-exec")
	content["repo/a/my cm.yaml"] = colour("a", "blue")
	w.holds(".", content)
	stdout, _ := w.run(1, "render", "repo", "-R", "--allow-exec", "--keep-going", "-o", "unwrap")
	equal(t, stdout, "")
	stdout, _ = w.run(0, "render", "repo/a", "repo/c", "--allow-exec", "-o", "unwrap", "--drop-local-config")
	equal(t, stdout, colour("a", "blue")+"---\n"+colour("c", "blue"))
	w.run(0, "render", "repo/c", "repo/d", "--allow-exec", "-o", "out", "--drop-local-config")
	w.holds("out", files{"out/repo/c/tab\tin \"é\".yaml": colour("c", "blue")})
	w.says(1, "error: package absent: absent does not exist", "render", "repo/d", "absent")
	w.says(1, "there is no Kptfile in or below out", "render", "-R", "out")
	w.says(1, "render --recursive", "render", "repo")
}

func TestRootsRunSideBySide(t *testing.T) {
	// Each waits for the other to have begun.
	meet := "#!/bin/sh\ntouch $1; until [ -e $2 ]; do sleep 0.01; done; echo $1 >&2; cat\n"
	w := enter(t, files{
		"meet":      meet,
		"a/Kptfile": kptfile("a", "pipeline: {mutators: [{exec: ./meet one two}]}\n"),
		"b/Kptfile": kptfile("b", "pipeline: {mutators: [{exec: ./meet two one}]}\n"),
	})
	_, stderr := w.run(0, "render", "b", "a", "--allow-exec", "--timeout", "1m")
	equal(t, strings.Index(stderr, "    two") < strings.Index(stderr, `Package "a"`), true)
}

func TestFindingsAreLocatedAfterARename(t *testing.T) {
	w := enter(t, files{
		"p/Kptfile": kptfile("p", "pipeline:\n  mutators:\n  - exec: ./rename\n  validators:\n  - exec: ./bad\n"),
		"p/a.yaml":  "# Two.\r\n" + strings.ReplaceAll(colour("a", "red")+"---\n"+colour("b", "red"), "\n", "\r\n"),
		"p/l.json":  `{"apiVersion": "v1", "kind": "List", "items": [` + "\n" + `{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "b"}}]}`,
		"rename":    "#!/bin/sh\nsed 's/^    name: b$/    name: prod-b/'\n",
		"bad": complain(`{message: renamed, resourceRef: {kind: ConfigMap, name: prod-b}, field: {path: data.colour}}
- {message: absent field, resourceRef: {kind: ConfigMap, name: a}, field: {path: data.size}}
- {message: by file, file: {path: a.yaml, index: 1}}
- {message: in a list, resourceRef: {kind: Secret, name: b}}
- {message: "\e[2J\r::error::nowhere", resourceRef: {name: unknown}}`),
	})
	_, stderr := w.run(1, "render", "p", "--allow-exec", "--results-dir", "results")
	_, results, _ := strings.Cut(stderr, "[Results]:\n")
	equal(t, results, `    [info] ConfigMap/prod-b data.colour: renamed
      at p/a.yaml:14
    [info] ConfigMap/a data.size: absent field
      at p/a.yaml:6
    [info]: by file
      at p/a.yaml:9
    [info] Secret/b: in a list
      at p/l.json:2
    [info] unknown: \x1b[2J\r::error::nowhere
  Exit code: 1
For complete results, see results/results.yaml
`)
	equal(t, strings.Contains(strings.ToLower(w.read("results/results.yaml")), "location"), false)
}

func TestPostRender(t *testing.T) {
	content := files{
		"p/Kptfile":  kptfile("p", "pipeline:\n  mutators:\n  - exec: ./fn\n"),
		"p/own.yaml": colour("own", "red"),
		"fn":         "#!/bin/sh\nsed '/^    colour/s/red/blue/; /^      helm.sh/d; /^      postrenderer/d'; echo '- {apiVersion: v1, kind: Secret, metadata: {name: added}}'\n",
	}
	w := enter(t, content)
	hook := "apiVersion: batch/v1\nkind: Job\nmetadata:\n  generateName: j-\n  annotations:\n    helm.sh/hook: pre-install\n" +
		"    postrenderer.helm.sh/postrender-filename: 'c/job.yaml'\n"
	added := thing("Secret", "added", "")
	w.stdin = "---\n# Source: c/z.yaml\n" + colour("z", "green\n  colour: red") + "---\n" + hook + "---\n" + colour("a", "grey")
	stdout, stderr := w.run(0, "post-render", "--pipeline", "p", "--allow-exec")
	equal(t, stdout, "# Source: c/z.yaml\n"+colour("z", "blue")+"---\n"+hook+"---\n"+colour("a", "grey")+"---\n"+added)
	equal(t, strings.HasPrefix(stderr, `Warning: ConfigMap/z has the key "colour" twice (line 9 of the manifests)`), true)
	w.holds(".", content)

	w.stdin = ""
	stdout, _ = w.run(0, "post-render", "--pipeline", "p", "--allow-exec", "--allow-empty")
	equal(t, stdout, added)
	w.write(files{"fn": complain("{message: no, severity: error, resourceRef: {name: z}}")})
	w.stdin = "# Source: c/z.yaml\n" + colour("z", "red")
	stdout, _ = w.run(1, "post-render", "--pipeline", "p", "--allow-exec", "-q", "--log-file", "log")
	equal(t, stdout, "")
	equal(t, w.read("log"), "[FAIL] \"./fn\" (p/Kptfile:7)\nc/z.yaml: [error] z: no\n  Exit code: 1\n")
}

func TestScriptFilesStayInThePackage(t *testing.T) {
	w := enter(t, files{"fn.py": "pass", "p/.git/config": "secret", "p/fn.py": "pass"})
	w.must(os.Symlink("../fn.py", "p/link.py"))
	for step, want := range map[string]string{
		"configPath: fn.py":                    "configMap:\n      sourceFile: fn.py",
		"configMap: {sourceFile: ../fn.py}":    "stays inside the package",
		"configMap: {sourceFile: link.py}":     "stays inside the package",
		"configMap: {sourceFile: .git/config}": "hidden",
		"configMap: {sourceFile: absent.py}":   `there is no file "absent.py"`,
	} {
		w.write(files{"p/Kptfile": kptfile("p", "pipeline: {mutators: [{image: fnrunner.internal/python, "+step+"}]}\n")})
		w.says(1, want, "render", "p")
	}
	w.says(1, "--save needs fn.py inside the package", "eval", "p", "--script", "fn.py", "--save", "-t", "mutator")
}

func TestAScriptForAStreamMustBeInTheConfig(t *testing.T) {
	w := enterCluster(t, nil)
	w.stdin = colour("a", "red")
	w.says(1, "put the script itself in the config", "eval", "-", "-i", "fnrunner.internal/python", "--", "sourceFile=fn.py")
}

func TestEachPackageIsPrintedOnceWithNoEmptyDocument(t *testing.T) {
	w := enter(t, files{"a/Kptfile": kptfile("a", ""), "a/sub/Kptfile": kptfile("sub", ""), "b/Kptfile": kptfile("b", "")})
	w.write(files{"a/sub/cm.yaml": colour("a", "red")})
	stdout, _ := w.run(0, "render", "a/sub", "a", "b", "-o", "unwrap", "--drop-local-config")
	equal(t, stdout, colour("a", "red"))
}

func TestSeveralRootsRefuseAnOutputThatCannotHoldThem(t *testing.T) {
	w := enter(t, files{"repo/a/Kptfile": kptfile("a", ""), "repo/b/Kptfile": kptfile("b", ""), "c/Kptfile": kptfile("c", "")})
	t.Chdir("repo")
	w.says(1, "-o stdout writes one package's ResourceList", "render", "-R", "-o", "stdout")
	w.says(1, "../c lies outside that", "render", "a", "../c", "-o", "out")
	w.says(0, "kind: ResourceList", "render", "-R", "a", "-o", "stdout")
}

func TestOverwriteWithSeveralRoots(t *testing.T) {
	w := enter(t, files{
		"apps/a/Kptfile": kptfile("a", ""), "apps/a/cm.yaml": colour("a", "red"), "README.md": "",
		"apps/b/Kptfile": kptfile("b", ""), "apps/b/cm.yaml": colour("b", "red"),
		"apps/c/Kptfile": kptfile("c", ""), "apps/c/cm.yaml": colour("c", "red"),
	})
	render := func(status int, flags string) string {
		_, stderr := w.run(status, strings.Fields("render -o out --overwrite --drop-local-config "+flags)...)
		return stderr
	}
	render(0, "-R")
	for _, args := range []string{"init", "add .", "-c user.name=a -c user.email=a@example.test commit -m a"} {
		w.must(exec.CommandContext(t.Context(), "git", strings.Fields(args)...).Run())
	}
	want := files{
		"out/apps/a/cm.yaml": colour("a", "red"), "out/apps/b/cm.yaml": colour("b", "red"), "out/apps/c/cm.yaml": colour("c", "red"),
	}

	w.write(files{"out/apps/b/extra.yaml": colour("extra", "red")})
	render(2, "-R --changed-since HEAD --diff --detailed-exit-code")
	w.must(os.Remove("out/apps/b/extra.yaml"))
	w.write(files{"tool": ""})
	equal(t, strings.Count(render(0, "-R --changed-since HEAD --diff"), "Package "), 0)
	equal(t, strings.Count(render(0, "-R --changed-since HEAD --diff --allow-exec"), "Package "), 3)

	w.must(os.Remove("apps/c/Kptfile"))
	equal(t, strings.Contains(render(0, "-R --changed-since HEAD --diff"), "apps/c has lost its Kptfile"), true)
	w.write(files{"apps/a/cm.yaml": colour("a", "blue"), "apps/b/broken.yaml": "["})
	render(1, "-R --keep-going")
	w.must(os.Remove("apps/b/broken.yaml"))
	render(2, "-R --diff --detailed-exit-code")
	render(1, "README.md")
	w.holds("out", want)

	render(0, "-R --changed-since HEAD")
	want["out/apps/a/cm.yaml"] = colour("a", "blue")
	delete(want, "out/apps/c/cm.yaml")
	w.holds("out", want)

	w.says(1, "cannot overwrite apps, since it overlaps apps/a",
		"render", "-R", "--changed-since", "HEAD", "-o", "apps", "--overwrite")
}
