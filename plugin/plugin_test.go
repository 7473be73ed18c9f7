//go:build unix

package plugin_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"github.com/kubectl-fnrunner/fnrunner/plugin"
)

// These tests need no cluster: their functions are local commands.

type files = map[string]string

// A workspace is the test's current directory.
type workspace struct {
	*testing.T
	stdin string
}

func enter(t *testing.T, content files) workspace {
	t.Chdir(t.TempDir())
	t.Setenv("KUBECONFIG", "absent")
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	w := workspace{T: t}
	w.write(content)
	return w
}

func (w workspace) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w workspace) write(content files) {
	for name, text := range content {
		w.must(os.MkdirAll(filepath.Dir(name), 0o755))
		w.must(os.WriteFile(name, []byte(text), 0o755))
	}
}

// holds compares a whole directory.
func (w workspace) holds(dir string, want files) {
	w.Helper()
	got := files{}
	w.must(filepath.WalkDir(dir, func(name string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var text []byte
			text, err = os.ReadFile(name)
			got[name] = string(text)
		}
		return err
	}))
	equal(w.T, got, want)
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

var took = regexp.MustCompile(`(?m) in [0-9.]+m?s$`)

// run checks the exit status, and returns stdout and stderr, less any timings.
func (w workspace) run(status int, args ...string) (stdout, stderr string) {
	w.Helper()
	var out, errOut bytes.Buffer
	streams := genericiooptions.IOStreams{In: strings.NewReader(w.stdin), Out: &out, ErrOut: &errOut}
	if got := plugin.Run(w.Context(), streams, append([]string{"kubectl-fnrunner"}, args...)); got != status {
		w.Fatalf("%q: exit status %d, want %d\n%s%s", args, got, status, &out, &errOut)
	}
	return out.String(), took.ReplaceAllString(errOut.String(), "")
}

func (w workspace) says(status int, want string, args ...string) {
	w.Helper()
	if stdout, stderr := w.run(status, args...); !strings.Contains(stdout+stderr, want) {
		w.Errorf("%q: want %q in\n%s%s", args, want, stdout, stderr)
	}
}

func thing(kind, name, rest string) string {
	return "apiVersion: v1\nkind: " + kind + "\nmetadata:\n  name: " + name + "\n" + rest
}

func kptfile(name, rest string) string {
	return strings.Replace(thing("Kptfile", name, rest), "v1", "kpt.dev/v1", 1)
}

func TestUsageErrors(t *testing.T) {
	w := enter(t, files{"pkg/a.yaml": thing("A", "a", ""), "empty.yaml": ""})
	for want, args := range map[string]string{
		"name the function":                "eval pkg",
		"cannot be honoured with --runner": "eval pkg -i a --runner r.test:1 --image-pull-policy Always",
		"cannot be honoured with --pod":    "eval pkg --pod p --image-pull-policy Always",
		"absent does not exist":            "eval absent --exec cat",
		"only one directory":               "eval pkg a=b --exec cat",
		`"b" after -- must be KEY=VALUE`:   "eval pkg --exec cat -- a=1 b",
		"use one":                          "eval pkg --exec cat --fn-config empty.yaml -- a=1",
		"exactly one resource":             "eval pkg --exec cat --fn-config empty.yaml",
		"only be used with an image":       "eval pkg --exec cat --network",
		`"x" must be KEY=VALUE`:            "eval pkg --exec cat --match-labels x",
		"--save needs --type":              "eval pkg --exec cat -s",
		`"pkg" already exists`:             "eval pkg --exec cat -o pkg",
		"would name a directory":           "eval pkg --exec cat -o yaml",
		"is not an image name":             "eval pkg -i Capital/Letters",
		"with no scheme":                   "eval pkg -i fn --image-prefix https://r.test",
		"standard input: it is empty":      "eval - --exec cat",
		"no cluster is configured":         "eval pkg -i fn",
		"no Kptfile found":                 "render pkg",
		"type=tmpfs is not supported":      "run fn --mount type=tmpfs,dst=/t",
		"must be none or client":           "prune --dry-run=server",
		"-o needs --dry-run":               "install --registry r.test/a -o yaml",
		"needs -o":                         "render --drop-local-config",
		"name pods or images":              "delete",
		"--profile: \"XXL\" is not a profile; choose XS, S, M, L or XL\n" +
			"--limits: \"memory=512\" is under a megabyte": "create fn --profile XXL --limits memory=512",
	} {
		w.says(1, want, strings.Fields(args)...)
	}
	t.Setenv("FNRUNNER_TTL", "soon")
	w.says(1, "FNRUNNER_TTL: ", "eval", "pkg", "--exec", "cat")
	w.run(0, "eval", "pkg", "--exec", "cat", "--ttl", "1m")
}

func TestArgumentsStayStrings(t *testing.T) {
	w := enter(t, files{"pkg/a.yaml": thing("A", "a", "")})
	w.run(0, "eval", "pkg", "--exec", "tee seen", "--", "Kind", "a=on", "b=1", "c=", "d=x=y: z", "b=0755")
	seen, err := os.ReadFile("seen")
	w.must(err)
	_, config, _ := strings.Cut(string(seen), "functionConfig:\n")
	equal(t, config,
		"  apiVersion: v1\n  kind: Kind\n  metadata:\n    name: function-input\n  data:\n    a: \"on\"\n    b: \"0755\"\n"+
			"    c: \"\"\n    d: 'x=y: z'\n")
}

func TestSelectorsAndConfigInThePackage(t *testing.T) {
	a := thing("A", "a", "  labels: {k: x=y}\nv: old\n")
	b := thing("A", "b", "v: old\n")
	c := thing("C", "c", "v: old\n")
	changed := func(text string) string { return strings.Replace(text, "old", "new", 1) }
	for args, want := range map[string]string{
		"--match-kind A":                     changed(a) + "---\n" + changed(b) + "---\n" + c,
		"--match-labels k=x=y":               changed(a) + "---\n" + b + "---\n" + c,
		"--match-kind A --exclude-name a":    a + "---\n" + changed(b) + "---\n" + c,
		"--match-kind A --match-namespace n": a + "---\n" + b + "---\n" + c,
	} {
		w := enter(t, files{"pkg/all.yaml": a + "---\n" + b + "---\n" + c, "pkg/config.yaml": a})
		w.run(
			0,
			append([]string{"eval", "pkg", "--exec", "sed s/old/new/", "--fn-config", "pkg/config.yaml"}, strings.Fields(args)...)...)
		w.holds("pkg", files{"pkg/all.yaml": want, "pkg/config.yaml": a})
	}
}

func TestSave(t *testing.T) {
	head := "# Ours.\n" + kptfile("pkg", "\npipeline:\n  mutators:\n    - exec: other # pinned\n")
	w := enter(t, files{"pkg/Kptfile": head, "bare/a.yaml": thing("A", "a", "")})
	w.run(1, "eval", "pkg", "--exec", "false", "-s", "-t", "mutator")
	w.run(0, "eval", "pkg", "--exec", "cat", "-s", "-t", "mutator", "--", "a=1")
	w.run(0, "eval", "pkg", "--exec", "cat", "-s", "-t", "mutator", "--match-kind", "A", "--", "a=on")
	w.holds("pkg",
		files{"pkg/Kptfile": head + "    - exec: cat\n      configMap:\n        a: \"on\"\n      selectors:\n        - kind: A\n"})
	w.says(0, "function not added", "eval", "bare", "--exec", "cat", "-s", "-t", "validator")
}

func TestPipes(t *testing.T) {
	text := "# Licence\n" + thing("A", "a", "list:\n  - old # note\n")
	w := enter(t, files{"pkg/sub/a.yaml": text})
	w.stdin, _ = w.run(0, "source", "pkg")
	w.stdin, _ = w.run(0, "eval", "-", "--exec", "sed s/old/new/")
	w.run(0, "sink", "out")
	w.holds("out", files{"out/sub/a.yaml": strings.Replace(text, "old", "new", 1)})

	w.stdin = "# alone\n---\n" + text + "---\n# last\n"
	stdout, _ := w.run(0, "eval", "-", "--exec", "cat", "-o", "unwrap")
	equal(t, stdout, w.stdin)
	w.run(0, "sink", "plain")
	w.holds("plain", files{"plain/a_a.yaml": text})
}

func TestDropLocalConfig(t *testing.T) {
	marked := func(name, value string) string {
		return thing("A", name, "  annotations: {config.kubernetes.io/local-config: '"+value+"'}\n")
	}
	source := files{
		"pkg/Kptfile":            kptfile("pkg", ""),
		"pkg/kustomization.yaml": "resources: [a.yaml]\n",
		"pkg/a.yaml":             marked("local", "true") + "---\n" + marked("kept", "false"),
	}
	w := enter(t, source)
	stdout, _ := w.run(0, "render", "pkg", "-o", "unwrap", "--drop-local-config")
	equal(t, strings.TrimPrefix(stdout, "---\n"), marked("kept", "false"))
	w.holds("pkg", source)
}

// stamp is a function that appends its argument to each "trail".
const stamp = "#!/bin/sh\nexec sed \"s/^  trail: .*/&$1/\"\n"

func TestRenderOrder(t *testing.T) {
	tree := func(annotations string, trails ...string) files {
		content := files{"pkg/.krmignore": "a\n"}
		for i, dir := range []string{"pkg", "pkg/a", "pkg/a/deep/c", "pkg/b"} {
			name := filepath.Base(dir)
			content[dir+"/Kptfile"] = kptfile(name,
				annotations+"pipeline:\n  validators: [{exec: ./stamp V}]\n  mutators: [{exec: ./stamp "+name[:1]+"}]\n")
			content[dir+"/r.yaml"] = thing("R", name, "trail: x"+trails[i]+"\n")
		}
		return content
	}
	for annotations, want := range map[string][]string{
		"": {"p", "ap", "cap", "bp"},
		"  annotations: {kpt.dev/bfs-rendering: 'true'}\n": {"p", "pa", "pac", "pb"},
	} {
		w := enter(t, tree(annotations, "", "", "", ""))
		w.write(files{"stamp": stamp})
		w.says(1, "--allow-exec", "render", "pkg")
		w.says(0, "Successfully executed 8 function(s) in 4 package(s).", "render", "pkg", "--allow-exec")
		w.holds("pkg", tree(annotations, want...))
	}
}

func TestRenderFailureAndStatus(t *testing.T) {
	const pipeline = "pipeline:\n  mutators:\n  - exec: ./stamp 1 # first\n    selectors: [{kind: R}, {name: r}]\n" +
		"  validators:\n  - {name: check, exec: ./check}\n  - exec: touch reached\n"
	before := files{"pkg/Kptfile": kptfile("pkg", pipeline), "pkg/r.yaml": thing("R", "r", "trail: x\n")}
	w := enter(t, before)
	w.write(
		files{
			"stamp": stamp,
			"check": "#!/bin/sh\ncat; echo 'results: [{message: \"too\\\\nbig\", resourceRef: {apiVersion: v1, kind: R, " +
				"metadata: {name: r}}, field: {path: size}}]'; echo why >&2; exit 3\n",
		},
	)
	_, stderr := w.run(1, "render", "pkg", "--allow-exec")
	equal(t, stderr, `Package "pkg":
[RUNNING] "./stamp 1" on 1 resource(s) on package "pkg"
[PASS] "./stamp 1"
[RUNNING] "check" (./check) on package "pkg"
[FAIL] "check" (./check)
  [Results]:
    [info] v1/R/r size: too big
      at pkg/r.yaml:1
  Stderr:
    why
  Exit code: 3
`)
	w.holds("pkg", before)

	saving := kptfile("pkg", "  annotations: {kpt.dev/save-on-render-failure: 'true'}\n"+pipeline)
	w.write(files{"pkg/Kptfile": saving, "check": "#!/bin/sh\nexit 3\n"})
	w.says(1, "Partially executed 1 function(s)", "render", "pkg", "--allow-exec", "--write-status")
	w.holds("pkg", files{"pkg/r.yaml": thing("R", "r", "trail: x1\n"), "pkg/Kptfile": saving + `status:
  conditions:
  - type: Rendered
    status: "False"
    reason: RenderFailed
    message: 'check: exit code 3'
  renderStatus:
    mutationSteps:
    - exec: ./stamp 1
      exitCode: 0
    validationSteps:
    - name: check
      exec: ./check
      exitCode: 3
    errorSummary: 'check: exit code 3'
`})
	w.write(files{"check": "#!/bin/sh\n"})
	w.run(0, "render", "pkg", "--allow-exec")
	w.says(0, "status: \"True\"\n    reason: RenderSuccess\n  renderStatus:", "source", "pkg/Kptfile", "-o", "unwrap")
}

func TestRenderConfigAndGenerators(t *testing.T) {
	head := kptfile("shop",
		"pipeline:\n  mutators:\n  - image: builtins/gen-pkg-context\n  - exec: ./stamp edited\n    selectors: [{kind: "+
			"Config}]\n  - {exec: ./generate, configPath: ./app/functions/c.yaml}\n")
	w := enter(
		t,
		files{
			"pkg/Kptfile":              head,
			"pkg/app/functions/c.yaml": thing("Config", "c", "trail: x\n"),
			"stamp":                    stamp,
			"generate": `#!/bin/sh
input=$(cat)
echo "$input" | sed '/^functionConfig:/,$d'
echo "- {apiVersion: a.cnrm.b/v1, kind: Made, metadata: {name: $(echo "$input" | sed -n '$s/.*: //p'), namespace: ns}}"
`,
		},
	)
	w.run(0, "render", "pkg", "--allow-exec")
	w.holds("pkg", files{
		"pkg/Kptfile":              head,
		"pkg/app/functions/c.yaml": thing("Config", "c", "trail: xedited\n"),
		"pkg/app/ns/made_xedited.yaml": "apiVersion: a.cnrm.b/v1\nkind: Made\nmetadata:\n  name: xedited\n  namespace: ns\n" +
			"  annotations:\n    cnrm.cloud.google.com/blueprint: krm-fn\n",
		"pkg/package-context.yaml": thing("ConfigMap", "kptfile.kpt.dev",
			"  annotations:\n    config.kubernetes.io/local-config: \"true\"\ndata:\n  name: shop\n"),
	})
}

func TestInvalidKptfiles(t *testing.T) {
	for step, want := range map[string]string{
		"{image: a, exec: b}": "exactly one of `image` and `exec`",
		"{image: a, configmap: {}}": "Field: `pipeline.mutators[0].configmap` (line 5)\n" +
			"Reason: there is no such field",
		"{image: a, condition: x}":                     "condition is called `when`",
		"{image: a, configPath: ../c.yaml}":            "stay inside the package",
		"{image: a, configPath: sub/c.yaml}":           "must exist in the current package",
		"{image: a, configMap: {k: [1]}}":              "must be a single value",
		"{image: a, configPath: c, configMap: {k: v}}": "must not specify both",
	} {
		w := enter(
			t,
			files{
				"Kptfile":     kptfile("p", "pipeline: {mutators: ["+step+"]}"),
				"sub/Kptfile": kptfile("s", ""),
				"sub/c.yaml":  thing("C", "c", ""),
			},
		)
		w.says(1, want, "render")
	}
}

func TestCheck(t *testing.T) {
	examples, err := filepath.Abs("../examples")
	w := enter(
		t,
		files{
			"bad.yaml": thing("CronJob", "j",
				"spec:\n  jobTemplate:\n    spec:\n      template:\n        spec:\n          containers:\n          - name: a\n"+
					"          - name: b\n"),
		},
	)
	w.must(err)
	w.says(0, `add /spec/containers/0/args ["--","<ENTRYPOINT>","<CMD>"]`, "check", "--show-patch", "-f",
		examples+"/evaluator.yaml")
	for _, name := range []string{"configmap", "podtemplate"} {
		_, stderr := w.run(0, "check", "-f", examples+"/templates/"+name+".yaml")
		equal(t, stderr, "")
	}
	w.says(1, "violated\n       spec.jobTemplate.spec.template.spec.containers (line 11): none of the 2", "check", "-f",
		"bad.yaml")
	w.says(1, `"verdict": "violated"`, "check", "-f", "bad.yaml", "-o", "json")
	w.stdin = thing("ConfigMap", "t",
		"data:\n  overlays: |\n    images: [r.test/a]\n    volumes:\n    - {name: wrapper-server-tools, secret: {}}\n")
	w.says(1, "standard input, key overlays: line 9: point 3", "check", "-f", "-")
	w.stdin = thing("Service", "s",
		"") + "---\n" + `{"apiVersion":"v1","kind":"PodList","items":[{"metadata":{"name":"\ud83d\ude42"},"spec":{"containers":[{"name":"a","image":"a"}]}}]}`
	w.says(0, "standard input: Pod 🙂", "check", "-f", "-")
	w.stdin = thing("Service", "s", "")
	w.says(1, "holds no pod", "check", "-f", "-")
}

func TestCheckNamesAMisplacedLabel(t *testing.T) {
	w := enter(t, files{"d.yaml": `{apiVersion: v1, kind: Pod, metadata: {name: good, labels: {fn.kpt.dev/evaluator: "true"}}, spec: {containers: [{name: function, image: f}]}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: late, labels: {fn.kpt.dev/evaluator: "true"}},
 spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: function, image: f}]}}}}}}
`})
	_, stderr := w.run(0, "check", "-f", "d.yaml")
	equal(t, stderr, "Warning: d.yaml: line 3: CronJob late has the label fn.kpt.dev/evaluator, but its pods do not, "+
		"so the webhook will not see them; add it to spec.jobTemplate.spec.template.metadata.labels\n")
}

func TestCheckEscapesTheTextOfAFile(t *testing.T) {
	w := enter(t, files{"pod.yaml": thing("Pod", `"a\e[2J"`, `spec: {containers: [{name: "b\e[2J"}, {name: c}]}`)})
	if stdout, _ := w.run(1, "check", "-f", "pod.yaml"); strings.Contains(stdout, "\x1b") || !strings.Contains(stdout, "[2J") {
		t.Errorf("got %q", stdout)
	}
}
