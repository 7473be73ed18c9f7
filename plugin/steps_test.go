//go:build unix

package plugin_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func mutators(steps ...string) string {
	return kptfile("pkg", "pipeline:\n  mutators:\n  - "+strings.Join(steps, "\n  - ")+"\n")
}

func (w workspace) read(name string) string {
	w.Helper()
	text, err := os.ReadFile(name)
	w.must(err)
	return string(text)
}

func TestWhen(t *testing.T) {
	file := mutators(
		`{image: absent, tag: "~9", when: "resources.exists(r, r.kind == 'Secret')"}`,
		`{exec: ./stamp 1, selectors: [{kind: R}], when: "resources.all(r, r.kind == 'R')"}`,
		`{exec: ./stamp 2, when: "resources.exists(r, r.?trail.orValue('') == 'x')"}`,
	)
	w := enter(t, files{"pkg/Kptfile": file, "pkg/r.yaml": thing("R", "r", "trail: x\n"), "stamp": stamp})
	_, stderr := w.run(0, "render", "pkg", "--allow-exec", "--write-status", "--results-dir", "out", "--image-prefix", "r.test")
	equal(t, stderr, `Package "pkg":
[SKIPPED] "r.test/absent:~9" (celCondition not met)
[RUNNING] "./stamp 1" on 1 resource(s) on package "pkg"
[PASS] "./stamp 1"
[SKIPPED] "./stamp 2" (celCondition not met)

Successfully executed 1 function(s) in 1 package(s).
For complete results, see out/results.yaml
`)
	w.holds("pkg", files{"pkg/r.yaml": thing("R", "r", "trail: x1\n"), "pkg/Kptfile": file + `status:
  conditions:
  - type: Rendered
    status: "True"
    reason: RenderSuccess
  renderStatus:
    mutationSteps:
    - image: r.test/absent:~9
      exitCode: 0
      when: resources.exists(r, r.kind == 'Secret')
      skipped: true
    - exec: ./stamp 1
      exitCode: 0
    - exec: ./stamp 2
      exitCode: 0
      when: resources.exists(r, r.?trail.orValue('') == 'x')
      skipped: true
`})
	equal(t, w.read("out/results.yaml"), `apiVersion: kpt.dev/v1
kind: FunctionResultList
metadata:
  name: fnresults
exitCode: 0
items:
  - image: r.test/absent:~9
    exitCode: 0
    skipped: true
  - exec: ./stamp 1
    exitCode: 0
  - exec: ./stamp 2
    exitCode: 0
    skipped: true
`)
}

func TestConditions(t *testing.T) {
	w := enter(
		t,
		files{
			"pkg/kustomization.yaml": "resources: []\n",
			"pkg/r.yaml":             thing("R", "r", "n: 3\nf: 0.5\non: true\nl: &l [b, a]\nm: *l\n"),
		},
	)
	hundred := "[" + strings.Repeat("1,", 99) + "1]"
	for expression, want := range map[string]string{
		"resources[0].apiVersion + resources[0].kind + resources[0].metadata.name + resources[1].metadata.namespace == ''": "[PASS]",
		"resources[1].n > 2.5 && resources[1].f < 1 && resources[1].on":                                                    "[PASS]",
		"resources[1].m.sort() == ['a', 'b'] && sets.contains(resources[1].l, ['a']) && 'A'.lowerAscii() == 'a'":           "[PASS]",
		"resources.exists(i, r, i == 1 && r.metadata.annotations['config.kubernetes.io/path'] == 'r.yaml')":                "[PASS]",
		"size(resources) > 2": "[SKIPPED]",
	} {
		w.says(0, want, "eval", "pkg", "--exec", "cat", "--condition", expression)
	}
	for expression, want := range map[string]string{
		"resources.exists(":          "does not compile",
		"[1, 'a'] == []":             "does not compile",
		"size(resources)":            "must give a bool, and gave a int",
		"resources.all(r, r.n == 3)": "no such key: n",
		fmt.Sprintf("%s.all(a, %[1]s.all(b, %[1]s.all(c, a + b + c > 0)))", hundred): "cost limit exceeded",
	} {
		w.says(1, want, "eval", "pkg", "--exec", "cat", "--condition", expression)
	}
	w.says(1, "no cluster is configured", "eval", "pkg", "-i", "fn", "--condition", "true")
	w.stdin = thing("A", "a", "")
	stdout, _ := w.run(0, "eval", "-", "-i", "fn", "--condition", "false", "-o", "unwrap")
	equal(t, stdout, w.stdin)
}

func TestSaveSaysWhatItDid(t *testing.T) {
	w := enter(t, files{"pkg/Kptfile": kptfile("pkg", "")})
	w.says(0, `Added "cat" as mutator in the Kptfile.`, "eval", "pkg", "--exec", "cat", "-s", "-t", "mutator")
	w.says(0, `Updated "cat" as mutator in the Kptfile.`, "eval", "pkg", "--exec", "cat", "-s", "-t", "mutator",
		"--condition", "false", "--", "at=12:30", "is==")
	w.holds("pkg",
		files{"pkg/Kptfile": mutators("exec: cat\n    configMap:\n      at: \"12:30\"\n      is: \"=\"\n    when: \"false\"")})
}

func TestConfigRef(t *testing.T) {
	settings := func(namespace, trail string) string {
		return thing("C", "c", "  namespace: "+namespace+"\ntrail: "+trail+"\n")
	}
	w := enter(t, files{
		"pkg/Kptfile": mutators("exec: ./stamp 1",
			"{exec: tee seen, configRef: {kind: C, name: c, namespace: one}, selectors: [{namespace: one}]}"),
		"pkg/c.yaml":      settings("one", "x") + "---\n" + settings("two", "z"),
		"pkg/sub/Kptfile": kptfile("sub", ""),
		"pkg/sub/d.yaml":  thing("C", "d", ""),
		"stamp":           stamp,
	})
	w.run(0, "render", "pkg", "--allow-exec")
	items, config, _ := strings.Cut(w.read("seen"), "functionConfig:\n")
	equal(t, config, "  apiVersion: v1\n  kind: C\n  metadata:\n    name: c\n    namespace: one\n  trail: x1\n")
	equal(t, strings.Count(items, "trail: x1"), 1)
	for ref, want := range map[string]string{
		"{kind: C, name: c}":                     "configRef C/c matches 2 resources, in c.yaml, c.yaml",
		"{kind: C, name: d}":                     "configRef C/d matches no resource",
		"{kind: C}":                              "it must have `kind` and `name`",
		"{kind: C, name: c}, configPath: c.yaml": "must not specify `configRef` together with",
	} {
		w.write(files{"pkg/Kptfile": mutators("{exec: cat, configRef: " + ref + "}")})
		w.says(1, want, "render", "pkg", "--allow-exec")
	}
}

func TestAStepDoesNotGetItsOwnConfig(t *testing.T) {
	file := mutators("{exec: ./stamp 1, configPath: ./c.yaml}",
		"exec: ./stamp 2") + "  validators: [{exec: tee seen, configPath: c.yaml}]\n"
	tree := func(config, others string) files {
		return files{
			"pkg/Kptfile": file, "pkg/c.yaml": thing("C", "c", "trail: "+config+"\n"),
			"pkg/sub/Kptfile": kptfile("sub", ""), "pkg/sub/c.yaml": thing("D", "d", "trail: "+others+"\n"),
		}
	}
	w := enter(t, tree("x", "x"))
	w.write(files{"stamp": stamp})
	w.run(0, "render", "pkg", "--allow-exec")
	w.holds("pkg", tree("x2", "x12"))
	equal(t, strings.Count(w.read("seen"), "kind: C\n"), 1)
}

func TestResourceFileRegexp(t *testing.T) {
	tree := func(trails ...string) files {
		return files{
			"pkg/Kptfile": mutators(
				`{exec: ./stamp 1, selectors: [{resourceFileRegexp: 'a\.y'}], exclude: [{resourceFileRegexp: ^sub/x}]}`,
			),
			"pkg/sub/Kptfile": kptfile("sub",
				"upstream: {preserveExplicitNull: true}\npipeline: {mutators: [{exec: ./stamp 2, selectors: [{resourceFileRegexp: "+
					"^sub/a}]}]}\n"),
			"pkg/a.yaml":      thing("R", "1", "trail: x"+trails[0]+"\n"),
			"pkg/b.yaml":      thing("R", "2", "trail: x\n"),
			"pkg/sub/a.yaml":  thing("R", "3", "trail: x"+trails[1]+"\n"),
			"pkg/sub/xa.yaml": thing("R", "4", "trail: x\n"),
		}
	}
	w := enter(t, tree("", ""))
	w.write(files{"stamp": stamp})
	w.run(0, "render", "pkg", "--allow-exec")
	w.holds("pkg", tree("1", "21"))
	w.write(files{"pkg/Kptfile": mutators("{exec: cat, selectors: [{resourceFileRegexp: '*.yaml'}]}")})
	w.says(1, "it is a regular expression, not a glob", "render", "pkg", "--allow-exec")
}

func TestSkipNonKRM(t *testing.T) {
	w := enter(t, files{"pkg/Kptfile": kptfile("pkg", ""), "pkg/values.yaml": "a: 1\n", "pkg/package.json": "{}"})
	for _, command := range []string{"eval pkg --exec cat", "render pkg", "source pkg"} {
		w.says(1, "2 files cannot be read as resources", strings.Fields(command)...)
		w.says(0, "skipped 2 file(s) with no KRM resources", strings.Fields(command+" --skip-non-krm")...)
	}
}

func TestStepFlagsReachOnlyTheirSteps(t *testing.T) {
	w := enterCluster(t, files{
		"pkg/Kptfile": mutators("{name: one, image: tell:v1.0.0}", "{name: two, image: tell:v1.0.0}", "image: other:v1.0.0"),
		"pkg/a.yaml":  thing("A", "a", "seen: x\n"),
	})
	for _, image := range []string{"tell:v1.0.0", "other:v1.0.0"} {
		w.registry.Push(image, `sed "s/seen: .*/&-${ALL:-none}.${ONE:-none}/"`)
	}
	w.run(0, "render", "pkg", "--env", "tell=ALL=all", "--env", "one=ONE=one")
	equal(t, w.read("pkg/a.yaml"), thing("A", "a", "seen: x-all.one-all.none-none.none\n"))
	w.says(1, `no step has the name or image repository "three"; there are one, other, two`, "render", "pkg", "--env", "three=A=b")
	w.says(1, "cat is a local command, so nothing can be mounted for it",
		"render", "pkg", "--replace", "one=cat", "--secret-mount", "one=db:/db")
}

func TestAFailedRenderIsRecordedInTheStatus(t *testing.T) {
	file := kptfile("pkg", "pipeline:\n  validators: [{exec: ./fn}]\n")
	old := "status:\n  conditions:\n  - type: Rendered\n    status: \"True\"\n    reason: RenderSuccess\n"
	w := enter(t, files{"pkg/Kptfile": file + old, "fn": complain("{message: bad, severity: critical}")})
	w.run(1, "render", "pkg", "--allow-exec")
	equal(t, w.read("pkg/Kptfile"), file+`status:
  conditions:
  - type: Rendered
    status: "False"
    reason: RenderFailed
    message: './fn: exit code 1'
  renderStatus:
    validationSteps:
    - exec: ./fn
      exitCode: 1
      results:
      - message: bad
        severity: critical
      errorResults:
      - message: bad
        severity: critical
    errorSummary: './fn: exit code 1'
`)
}
