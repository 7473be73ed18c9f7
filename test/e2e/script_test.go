package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// awkward has the values that a trip through JSON tends to change.
const awkward = `# Heading
apiVersion: v1
kind: Awkward
metadata:
  name: a # why

z:   "on"
mode: 0755
big: 12345678901234567890123
id: 9007199254740993
date: 2001-12-14
odd: [1.0, .inf, yes, ~, 0.1234567890123456789, größe 🙂]
10: &ten {b: 1, a: 2}
2: *ten
on: {at: 22:22, y: 1e3}
`

func TestScripts(t *testing.T) {
	const bytes = `% \\ $$ $(FNRUNNER_CONCURRENCY) ü🙂`
	for file, c := range map[string]struct{ source, failing, trace string }{
		"fn.py": {`import os
def main(resource_list):
    print("printed")
    os.write(1, b"raw\n")
    for item in resource_list["items"]:
        if item["kind"] == "Awkward":
            item.update(next=item["id"] + 1, text="` + bytes + `", given=resource_list["functionConfig"]["data"]["source"], uid=os.getuid())
    resource_list["results"].append({"message": "done"})
`, "def main(resource_list):\n    raise ValueError('no')\n", "File \"fn.py\", line 2, in main\n        raise ValueError('no')"},
		"fn.js": {`function main(list) {
  console.log('printed');
  require('fs').writeSync(1, 'raw\n');
  Object.assign(list.items[0], {next: list.items[0].id + 1n, text: "` + bytes + `", given: list.functionConfig.data.source, uid: process.getuid()});
  list.results.push({message: 'done'});
}
`, "module.exports.main = () => {\n  throw new Error('no');\n};\n", "(fn.js:2:9)"},
		"fn.mjs": {`import fs from 'fs';
export async function main({items: [first, ...rest], functionConfig}) {
  console.log('printed');
  fs.writeSync(1, 'raw\n');
  return {items: [{...first, next: first.id + 1n, text: "` + bytes + `", given: functionConfig.data.source, uid: process.getuid()}, ...rest], results: [{message: 'done'}]};
}
`, "export function main() {\n  return 1 +;\n}\n", "fn.mjs:2"},
	} {
		t.Run(file, func(t *testing.T) {
			u := parallelUser(t).withRuntimes()
			u.kubectl("label", "namespace", u.ns, "pod-security.kubernetes.io/enforce=restricted")
			u.write("pkg/a.yaml", awkward)
			u.write(file, c.source+strings.Repeat("\n", 2<<20))
			u.fn("eval", "pkg", "--script", file, "--", "source=off").ok("    printed\n    raw\n", "[info]: done")
			equal(u, u.read("pkg/a.yaml"),
				awkward+"next: 9007199254740994\ntext: '% \\ $$ $(FNRUNNER_CONCURRENCY) ü🙂'\ngiven: \"off\"\nuid: 65534\n")
			equal(u, u.read("pkg/cm.yaml"), configMap)
			u.write(file, c.failing)
			u.fn("eval", "pkg", "--script", file).fails(c.trace, "Exit code: 1")
			u.write(file, strings.Repeat("\n", 5<<20))
			u.fn("eval", "pkg", "--script", file).fails("over the limit of 4 MiB")
			u.tryKubectl("get", "pod", u.onlyPod().Name, "-o", "yaml").ok().lacks("printed")
		})
	}
}

func TestScriptDependencies(t *testing.T) {
	for file, c := range map[string]struct{ source, list, missing, complaint, unsafe string }{
		"fn.py": {
			"import glob, shout\ndef main(l): print('said=' + shout.shout('hi'), glob.glob('/package-registry') + " +
				"glob.glob('/dependencies/*/mark'))",
			"\ufeffshout==1.0 # pinned\r\n", "absent-package", "No matching distribution found for " +
				"absent-package", "--no-binary :all:\nshout",
		},
		"fn.js": {
			"import {shout} from 'shout'; import fs from 'fs';\nexport const main = () => console.log('said=' + shout('hi'), " +
				"['/package-registry', '/dependencies/node_modules/shout/mark'].filter(fs.existsSync))",
			`{"dependencies": {"shout": "^1.0.0"}}`, `{"dependencies": {"absent-package": "1"}}`, "404",
			`{"dependencies": {"shout": "someone/shout"}}`,
		},
	} {
		t.Run(file, func(t *testing.T) {
			u := parallelUser(t).withRuntimes()
			u.kubectl("label", "namespace", u.ns, "pod-security.kubernetes.io/enforce=restricted")
			u.startPackageRegistry()
			u.write(file, c.source)
			eval := func(list string, flags ...string) result {
				u.write("list", list)
				return u.fn(
					append([]string{"eval", "pkg", "--script", file, "--dependencies", "list", "--package-secret", "packages"}, flags...)...)
			}
			eval(c.unsafe).fails("--allow-install-scripts")
			eval(c.missing).fails(`container "install-dependencies"`, c.complaint).lacks("hunter2")
			for range 2 {
				equal(u, eval(c.list).said("said"), "HI []")
			}
			u.onlyPod()
			if file == "fn.js" {
				eval(c.list, "--allow-install-scripts").ok("shout/mark")
			}
		})
	}
}

func TestScriptInAKptfile(t *testing.T) {
	u := parallelUser(t).withRuntimes()
	for _, name := range []string{"ours", "kpts"} {
		u.must(os.CopyFS(u.dir+"/"+name, os.DirFS(example("script"))))
	}
	want := strings.Replace(u.read("ours/app.yaml"), "  name: web\n", "  name: web\n  labels:\n    owner: payments\n", 1)
	u.fn("render", "ours", "--diff", "--exit-code").fails("+    owner: payments")
	u.fn("render", "ours").ok(`[PASS] "fnrunner.internal/python:3.13"`)
	equal(u, u.read("ours/app.yaml"), want)
	u.fn("render", "ours", "--diff", "--exit-code").ok("Nothing would change")
	u.fn("eval", "pkg", "--script", example("script/label.mjs"), "--diff", "--", "team=a").ok("+    team: a")
	needKpt(t)
	u.fn("shim", "--", "kpt", "fn", "render", "kpts").ok()
	equal(u, u.read("kpts/app.yaml"), want)
	equal(u, len(u.pods()), 2)
}

func TestWatch(t *testing.T) {
	u := parallelUser(t).withRuntimes()
	paint := func(colour string) { u.write("fn.py", "def main(l): l['items'][0]['data']['colour'] = "+colour) }
	shows := func(text string) { u.await(text, func() bool { return strings.Contains(u.read("log"), text) }) }
	paint("'blue'")
	u.write("log", "")
	job := u.start("sh", "-c", "exec kubectl-fnrunner eval pkg --script fn.py --watch >>log 2>&1")
	shows("-  colour: red\n+  colour: blue\n")
	paint("oops")
	shows("NameError")
	paint("'green'")
	shows("+  colour: green\n")
	u.untouched()
	u.write("pkg/cm.yaml", strings.Replace(configMap, "red", "green", 1))
	shows("Nothing would change")
	u.must(job.Process.Signal(os.Interrupt))
	job.wait().exits(killed)
	u.onlyPod()
}

func TestScriptsThroughTheRunner(t *testing.T) {
	u := parallelUser(t).withRuntimes()
	r := newRunner(u).deploy(deployment{args: []string{"--harden", "--allow-scripts", "--runtime-image=python:3=" + pythonImage}})
	req := request("fnrunner.internal/python", "to=new",
		"source=def main(l): l['items'][0]['metadata']['namespace'] = l['functionConfig']['data']['to']")
	req.Tag = "3"
	r.expect(req, codes.OK, "- {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: new}}")
	r.expect(
		request("fnrunner.internal/python:3", "source=def main(l): l['results'].append({'message': 'refused', 'severity': 'error'})"),
		codes.Internal,
		"exit code 1",
		"refused",
	)
	u.write("fn.py", "def main(l): print('said=hi')")
	equal(u, u.fn("eval", "pkg", "--runner", r.address, "--script", "fn.py", "--runtime", "python:3").said("said"), "hi")

	// Any other pod of the cluster could dial this one.
	conn := u.dial(r.fns.onlyPod().Status.PodIP + ":9446")
	for _, direct := range []evaluator.Evaluator{evaluator.Client{Conn: conn, Token: "guess"}, evaluator.Porch{Conn: conn}} {
		_, err := direct.Evaluate(t.Context(), evaluator.Call{})
		contains(u, fmt.Sprint(err), "with the pod's token")
	}
}
