//go:build unix

package plugin_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestOutputWithNoDataChangesNothing(t *testing.T) {
	pkg := files{"p/Kptfile": mutators("image: fn:v1.0.0"), "p/a.yaml": colour("a", "red")}
	w := enterCluster(t, pkg)
	w.registry.Push("fn:v1.0.0", `cat >/dev/null; printf '# none\nnull\n...\n'`)
	w.says(1, "the function wrote nothing", "eval", "p", "-i", "fn:v1.0.0", "--allow-empty")
	w.says(1, "the function wrote nothing", "render", "p", "--allow-empty")
	w.holds("p", pkg)

	w.stdin, _ = w.run(0, "source", "p")
	stdout, stderr := w.run(1, "run", "fn:v1.0.0")
	equal(t, stdout, "")
	equal(t, strings.Contains(stderr, "the function wrote nothing"), true)

	w.write(files{"p/Kptfile": kptfile("p", "pipeline: {validators: [{image: fn:v1.0.0}]}\n")})
	w.run(0, "render", "p")
}

func TestAnUnknownSeveritySaysWhyItFails(t *testing.T) {
	w := enter(t, files{"p/a.yaml": colour("a", "red"), "fn": remark("{message: hm, severity: critical}")})
	_, stderr := w.run(1, "eval", "p", "--exec", "./fn", "-q", "--sarif", "f.sarif")
	equal(t, stderr, `[FAIL] "./fn"
    [critical]: hm
  The function exited with 0, but a result has the severity "critical", which is not one of error, warning and info; see --fail-on.
`)
	equal(t, w.sarifFindings("f.sarif"), []string{`p/a.yaml:1 error ./fn "hm"`})
}

func TestALocalCommandsOutputIsNeverQuoted(t *testing.T) {
	w := enter(t, files{
		"p/a.yaml": thing("A", "a", "v: PASSWORD\n"), "key": "@made-up", "fn": "#!/bin/sh\nsed s/PASSWORD/$(cat key)/",
	})
	_, stderr := w.run(1, "eval", "p", "--exec", "./fn", "--sarif", "f.sarif", "--results-dir", "out")
	for _, said := range []string{stderr, w.read("f.sarif"), w.read("out/results.yaml")} {
		equal(t, strings.Contains(said, "the function's output: line "), true)
		equal(t, strings.Contains(said, "made-up"), false)
		equal(t, strings.Contains(said, "--trace"), true)
	}
}

func TestAPodsOutputIsQuotedOnlyIfItHadNothingButItsInput(t *testing.T) {
	w := enterCluster(t, files{
		"p/a.yaml":     thing("A", "a", "v: PASSWORD\n"),
		"overlay.yaml": "spec: {containers: [{name: function, env: [{name: KEY, value: a}]}]}\n",
	})
	w.registry.Push("fn:v1.0.0", `sed "s/PASSWORD/@made-up/"`)
	for flags, want := range map[string]string{
		"":                        `: "  v: @made-up"`,
		"-- name=aSecret":         "The output is not shown",
		"--env KEY=a":             "The output is not shown",
		"--pod-spec overlay.yaml": "The output is not shown",
	} {
		w.says(1, want, strings.Fields("eval p -i fn:v1.0.0 "+flags)...)
	}
}

func TestAFindingNamesEveryResourceThatItMatches(t *testing.T) {
	w := enter(t, files{
		"envs/Kptfile":       kptfile("envs", "pipeline: {validators: [{exec: ./fn}]}\n"),
		"envs/dev/app.yaml":  colour("app", "green"),
		"envs/prod/app.yaml": "# Live.\n" + colour("app", "red"),
		"fn":                 complain("{message: red, severity: error, resourceRef: {name: app}, field: {path: data.colour}}"),
	})
	const finding = "[error] app data.colour: red (matches 2 resources, and may be about any of them)\n"
	w.says(1, finding+"      at envs/dev/app.yaml:6\n      at envs/prod/app.yaml:7\n", "render", "envs", "--allow-exec")
	w.says(1, "envs/dev/app.yaml:6: "+finding+"envs/prod/app.yaml:7: "+finding,
		"eval", "envs", "--exec", "./fn", "-q", "--sarif", "f.sarif")
	equal(t, w.sarifFindings("f.sarif"), []string{
		`envs/dev/app.yaml:6 error ./fn "app data.colour: red (matches 2 resource"`,
		`envs/prod/app.yaml:7 error ./fn "app data.colour: red (matches 2 resource"`,
	})
}

func TestAValidatorThatSelectsNothingWarns(t *testing.T) {
	w := enter(t, files{"p/a.yaml": colour("a", "red"), "p/Kptfile": kptfile("p", `pipeline:
  mutators:
  - {exec: cat, selectors: [{kind: Absent}]}
  validators:
  - {exec: cat, selectors: [{kind: ConfigMap}]}
  - {exec: cat, selectors: [{kind: Absent}], when: size(resources) > 0}
  - {exec: cat, name: typo, selectors: [{kind: Configmap}]}
`)})
	_, stderr := w.run(0, "render", "p", "--allow-exec", "-q", "--sarif", "f.sarif")
	equal(t, stderr, `Warning: p/Kptfile:11: the selectors of "typo" (cat) match no resource, so it checks nothing`+"\n")
	equal(t, w.sarifFindings("f.sarif"), []string{`p/Kptfile:11 warning typo "the selectors of \"typo\" (cat) match no r"`})
	w.says(1, "so it checks nothing; see --fail-on", "render", "p", "--allow-exec", "--fail-on", "warning")
	_, stderr = w.run(0, "eval", "p", "--exec", "cat", "--match-kind", "Configmap", "-q")
	equal(t, stderr, `Warning: the selectors of "cat" match no resource, so it checks nothing`+"\n")
}

func TestAStepFlagReachesOneRepository(t *testing.T) {
	const ours = "{name: mine, image: r.test/ours/decrypt:v1}"
	const accepted = "no cluster is configured"
	for _, c := range []struct{ name, step, theirs, want string }{
		{"same last part", "decrypt", "{image: r.test/vendor/decrypt:v1}", "r.test/ours/decrypt and r.test/vendor/decrypt"},
		{"same step name", "mine", "{name: mine, image: r.test/other}", "r.test/ours/decrypt and r.test/other"},
		{"named as our image", "r.test/ours/decrypt", "{name: r.test/ours/decrypt, image: r.test/other}", "and r.test/other"},
		{"a local command", "decrypt", "{name: decrypt, exec: cat}", `and the command "cat"`},
		{"behind a condition", "decrypt", "{image: decrypt, when: 'false'}", "krm-functions-catalog/decrypt"},
		{"another tag", "decrypt", "{image: r.test/ours/decrypt:v2}", accepted},
		{"whole repository", "r.test/ours/decrypt", "{image: r.test/vendor/decrypt:v1}", accepted},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := enter(t, files{"a/Kptfile": mutators(ours), "b/Kptfile": mutators(c.theirs), "key": ""})
			for flag, value := range map[string]string{"env": "K=V", "mount": "src=key,dst=/key", "secret-mount": "key:/key"} {
				w.says(1, c.want, "render", "-R", "--allow-exec", fmt.Sprintf("--%s=%s=%s", flag, c.step, value))
			}
		})
	}
}

func TestReplaceMayMatchSeveralRepositoriesButEnvNotSeveralCommands(t *testing.T) {
	w := enter(t, files{
		"images/Kptfile":   mutators("image: r.test/a/fn", "image: r.test/b/fn"),
		"commands/Kptfile": mutators("{name: fn, exec: cat}", "{name: fn, exec: cat -}"),
	})
	w.says(0, "2 step(s) of fn are replaced by cat", "render", "images", "--replace", "fn=cat")
	w.says(1, `both the command "cat" and the command "cat -"`, "render", "commands", "--allow-exec", "--env", "fn=A=b")
}

func TestAStepFlagReachesOneScript(t *testing.T) {
	file := mutators("{name: decrypt, image: fnrunner.internal/python, configMap: {sourceFile: fn.py}}")
	w := enter(t, files{"p/Kptfile": file, "p/fn.py": "ours", "p/sub/Kptfile": file, "p/sub/fn.py": "ours"})
	w.says(1, "no cluster is configured", "render", "p", "--env", "decrypt=K=V")
	w.write(files{"p/sub/fn.py": "theirs"})
	w.says(1, "matches steps of both the python script with the checksum", "render", "p", "--env", "decrypt=K=V")
}

func TestNoLaterStepQuotesWhatAnEarlierOneFilledIn(t *testing.T) {
	w := enterCluster(t, files{
		"p/Kptfile":     mutators("image: break:v1.0.0"),
		"p/sub/Kptfile": mutators("image: fill:v1.0.0"),
		"p/sub/a.yaml":  thing("A", "a", "v: PASSWORD\n"),
	})
	w.registry.Push("fill:v1.0.0", `sed "s/PASSWORD/${V:-plain}/"`)
	w.registry.Push("break:v1.0.0", `sed "s/ v: / v: @/"`)
	w.says(1, "v: @plain", "render", "p")
	w.says(1, "The output is not shown", "render", "p", "--env", "fill=V=made-up")
}
