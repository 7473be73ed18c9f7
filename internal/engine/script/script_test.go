package script_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/pod/podspec"
	"github.com/kubectl-fnrunner/fnrunner/internal/process"
)

func TestRuntimeImages(t *testing.T) {
	policy := script.Policy{Images: []string{"python=mirror/python", "python:3.9=mirror/old"}}
	for text, want := range map[string]string{
		"python":      "mirror/python",
		"python:v3.9": "mirror/old",
		"node:latest": "docker.io/library/node:22-slim",
		"node:20":     "docker.io/library/node:20-slim",
	} {
		runtime, err := script.ParseRuntime(text)
		if got, isStock := policy.Image(runtime); err != nil || got != want || isStock != strings.HasPrefix(want, "docker.io") {
			t.Errorf("%s: got %s and the error %v", text, got, err)
		}
	}
	for _, text := range []string{"", "ruby", "python:three"} {
		if _, err := script.ParseRuntime(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestDependenciesThatRunCodeNeedConsent(t *testing.T) {
	for _, c := range []struct {
		runtime, dependencies string
		runsCode              bool
	}{
		{"python", "a==1.0 # why\nb[x]>=2,<3; python_version > '3'\nc==1 \\\n  --hash=sha256:00", false},
		{"python", "git+https://git.example/a", true},
		{"python", "a\n--no-binary :all:", true},
		{"python", "./a", true},
		{"node", `{"dependencies": {"a": "^1.0.0", "b": "npm:@c/d@1"}}`, false},
		{"node", `{"optionalDependencies": {"a": "owner/repo"}}`, true},
		{"node", `{"dependencies": {"a": "owner/repo"}, "Dependencies": {"a": "1"}}`, true},
		{"node", `{"dependencies": {"a": "1"}, "overrides": {"b": "git+https://git.example/b"}}`, true},
		{"node", `{"overrides": {"a": {".": "1", "@b/c@2": {"d": "github:owner/d"}}}}`, true},
		{"node", `{"devDependencies": {"b": "owner/b"}, "overrides": {"c": "$b"}}`, true},
		{"node", `{"devDependencies": {"b": "owner/b"}, "dependencies": {"a": "1"}, "repository": "owner/repo"}`, false},
		{"node", `{"dependencies": {"a": "1"}, "overrides": {"b": "2", "c": {".": "npm:@d/e@1", "a": "$a"}}}`, false},
	} {
		env := script.Environment{Runtime: script.Runtime{Name: c.runtime}, Dependencies: c.dependencies}
		if _, err := (script.Policy{}).Shape(env, podspec.Settings{}); (err != nil) != c.runsCode {
			t.Errorf("%q: got %v", c.dependencies, err)
		}
		if _, err := (script.Policy{InstallScripts: true}).Shape(env, podspec.Settings{}); err != nil {
			t.Errorf("%q, with consent: got %v", c.dependencies, err)
		}
	}
}

type localLauncher struct{ process.Command }

func (localLauncher) Prepare(context.Context, *yaml.Node) error { return nil }

// run runs a script under the real launcher, on this machine.
func run(t *testing.T, file, source, item string) (evaluator.Outcome, error) {
	return runWithin(t, 0, file, source, item)
}

func runWithin(t *testing.T, timeout time.Duration, file, source, item string) (evaluator.Outcome, error) {
	runtime, err := script.RuntimeOf(file)
	if err != nil {
		t.Fatal(err)
	}
	open := func(env script.Environment) script.Launcher {
		settings, err := script.Policy{}.Shape(env, podspec.Settings{})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := exec.LookPath(settings.Entrypoint[0]); err != nil {
			t.Skip("it needs ", settings.Entrypoint[0])
		}
		return localLauncher{process.Command{Argv: settings.Entrypoint, Env: append(os.Environ(), "TMPDIR="+t.TempDir())}}
	}
	config := script.Script{Name: file, Source: []byte(source)}.AddTo(yamlnode.Mapping())
	input, err := krm.List{Items: []*yaml.Node{yaml.MustParse(item).YNode()}, Config: config}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return script.Evaluator{Runtime: runtime, Open: open}.Evaluate(t.Context(), evaluator.Call{Stdin: input, Timeout: timeout})
}

func TestResourcesKeepTheirForm(t *testing.T) {
	const item = "kind: A\nmetadata: {name: a}\n10: [1.0, .inf, 0x10, 2001-12-14] # odd\nid: 9007199254740993\n"
	for file, source := range map[string]string{
		"f.py": "def main(l):\n    print('said')\n    l['items'][0]['id'] += 1\n",
		"f.js": "function main(l) { console.log('said'); l.items[0].id += 1n; }",
	} {
		t.Run(file, func(t *testing.T) {
			out, err := run(t, file, source, item)
			if err != nil || string(out.Stderr) != "said\n" {
				t.Fatalf("got %q and the error %v", out.Stderr, err)
			}
			for line := range strings.Lines(strings.Replace(item, "993", "994", 1)) {
				if !strings.Contains(string(out.Stdout), line) {
					t.Errorf("want %q in:\n%s", line, out.Stdout)
				}
			}
		})
	}
}

func TestFailingScripts(t *testing.T) {
	for source, want := range map[string]string{
		"import os\nos._exit(0)":      "it exited before main returned",
		"def main(l): return 3":       "main must return the resource list",
		"def main(l): del l['items']": `must keep a list of "items"`,
	} {
		if _, err := run(t, "f.py", source, "kind: A"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", source, err)
		}
	}
}

func TestSeverityDecidesTheExitCode(t *testing.T) {
	for severity, want := range map[string]int{"": 0, "warning": 0, "error": 1, "critical": 1} {
		t.Run(severity, func(t *testing.T) {
			out, err := run(t, "f.py", "def main(l): l['results'].append({'message': 'm', 'severity': '"+severity+"'})", "kind: A")
			if err != nil || out.ExitCode != want {
				t.Errorf("got the exit code %d and the error %v", out.ExitCode, err)
			}
		})
	}
}

func TestAWrongReturnValueIsNotQuoted(t *testing.T) {
	if _, err := run(t, "f.py", "def main(l): return 4711", "kind: A"); err == nil || strings.Contains(err.Error(), "4711") {
		t.Errorf("got %v", err)
	}
}

func TestAnExceptionIsAnExitCodeAndATraceback(t *testing.T) {
	out, err := run(t, "f.py", "def main(l):\n    raise ValueError('no')", "kind: A")
	if err != nil || out.ExitCode != 1 || len(out.Stdout) > 0 || !strings.Contains(string(out.Stderr), `"f.py", line 2, in main`) {
		t.Errorf("got the exit code %d, %q, %q and the error %v", out.ExitCode, out.Stdout, out.Stderr, err)
	}
}

func TestAScriptThatTimesOutShowsWhereItWas(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for timeouts")
	}
	for file, c := range map[string]struct{ source, want string }{
		"sleeps.py": {source: "import time\ndef main(l):\n    time.sleep(600)", want: `"sleeps.py", line 3 in main`},
		"loops.js":  {source: "function main() {\n  for (;;) {}\n}", want: "at main (loops.js:2)"},
		"waits.mjs": {source: "export const main = () => new Promise((end) => setTimeout(end, 6e5));", want: "about to time out"},
	} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			// On a busy machine, the runtime's start may use up the time that was left for the report.
			var stderr string
			for timeout := 2 * time.Second; timeout < 20*time.Second && !strings.Contains(stderr, c.want); timeout *= 2 {
				_, err := runWithin(t, timeout, file, c.source, "kind: A")
				failure, ok := errors.AsType[*evaluator.Error](err)
				if !ok || failure.Kind != evaluator.TimedOut {
					t.Fatalf("got %v", err)
				}
				stderr = string(failure.Outcome.Stderr)
			}
			if !strings.Contains(stderr, c.want) {
				t.Errorf("got %q", stderr)
			}
		})
	}
}

func TestAScriptThatEndsInTimeReportsNothing(t *testing.T) {
	for file, source := range map[string]string{"f.py": "def main(l): pass", "f.js": "function main() {}"} {
		if out, err := runWithin(t, time.Minute, file, source, "kind: A"); err != nil || out.ExitCode != 0 || len(out.Stderr) > 0 {
			t.Errorf("%s: got %+v and the error %v", file, out, err)
		}
	}
}
