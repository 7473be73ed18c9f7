//go:build unix

package plugin_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const helmSource = "---\n# Source: shop/templates/a.yaml\n"

// useFakeHelm puts a helm on PATH that prints the file "printed", and fails if there is none.
func (w workspace) useFakeHelm(printed string) {
	w.write(files{"bin/helm": "#!/bin/sh\ncat printed 2>/dev/null || { echo 'Error: from Helm' >&2; exit 3; }\n"})
	if printed != "" {
		w.write(files{"printed": printed})
	}
	bin, err := filepath.Abs("bin")
	w.must(err)
	w.Setenv("PATH", bin+":"+os.Getenv("PATH"))
}

func TestTheHelmShimRunsTheChartsPipelineAndThenTheOperators(t *testing.T) {
	w := enterCluster(t, files{
		"chart/pipeline/Kptfile": kptfile("chart", "pipeline: {mutators: [{image: 'first:v1.0.0'}]}\n"),
		"policy/Kptfile":         kptfile("policy", "pipeline: {mutators: [{image: 'second:v1.0.0'}]}\n"),
		"plain/Chart.yaml":       "",
	})
	w.registry.Push("first:v1.0.0", "sed 's/colour: red/colour: green/'")
	w.registry.Push("second:v1.0.0", "sed 's/colour: green/colour: blue/; s/colour: red/colour: black/'")
	w.useFakeHelm("Pulled: r.test/shop\n" + helmSource + colour("a", "red"))
	want := func(value string) exchange {
		return exchange{Stdout: helmSource + colour("a", value), Stderr: "Pulled: r.test/shop\n"}
	}

	equal(t, w.runAs("helm", "template", "chart"), want("green"))
	t.Setenv("FNRUNNER_HELM_PIPELINE", "policy")
	equal(t, w.runAs("helm", "template", "chart"), want("blue"))
	equal(t, w.runAs("helm", "template", "plain"), want("black"))
}

func TestTheHelmShimPrintsNoManifestThatSkippedAPipeline(t *testing.T) {
	const remedy = "; apply what `helm template` prints, or run the real Helm with `kubectl fnrunner post-render`\n"
	for name, c := range map[string]struct {
		args, variable string
		helmFails      bool
		wantStatus     int
		wantErr        string
	}{
		"install": {args: "install r chart", wantStatus: 1, wantErr: "`helm install` would skip the pipeline of the chart" + remedy},
		"upgrade, with the operator's pipeline": {
			args: "upgrade r plain", variable: "FNRUNNER_HELM_PIPELINE=policy",
			wantStatus: 1, wantErr: "`helm upgrade` would skip the pipeline policy" + remedy,
		},
		"--output-dir": {
			args: "template chart --output-dir out", wantStatus: 1, wantErr: "`helm template --output-dir` would skip the pipeline",
		},
		"Helm's error comes first": {args: "template --newer chart", helmFails: true, wantStatus: 3, wantErr: "Error: from Helm\n"},
		"an unknown flag":          {args: "template --newer chart", wantStatus: 1, wantErr: "whether --newer takes a value"},
		"a runner": {
			args: "template chart", variable: "FNRUNNER_RUNNER=127.0.0.1:1", wantStatus: 1, wantErr: "a runner cannot keep from the network",
		},
		"a local command": {args: "template local", wantStatus: 1, wantErr: "--allow-exec"},
		"another server": {
			args: "template chart --kube-apiserver https://127.0.0.1:1", wantStatus: 1, wantErr: "is no context of the kubeconfig",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, files{
				"chart/pipeline/Kptfile": kptfile("chart", "pipeline: {mutators: [{image: '127.0.0.1:1/fn:v1.0.0'}]}\n"),
				"local/pipeline/Kptfile": kptfile("local", "pipeline: {mutators: [{exec: cat}]}\n"),
				"plain/Chart.yaml":       "",
			})
			if c.helmFails {
				w.useFakeHelm("")
			} else {
				w.useFakeHelm(helmSource + colour("a", "red"))
			}
			if key, value, ok := strings.Cut(c.variable, "="); ok {
				t.Setenv(key, value)
			}
			got := w.runAs(strings.Fields("helm " + c.args)...)
			if got.Stdout != "" || got.Status != c.wantStatus || !strings.Contains(got.Stderr, c.wantErr) {
				t.Errorf("got %+v, want no output, the status %d and %q", got, c.wantStatus, c.wantErr)
			}
		})
	}
}

func TestTheHelmShimKeepsAManifestWithNoSourceComment(t *testing.T) {
	w := enter(t, files{"chart/pipeline/Kptfile": kptfile("chart", "")})
	manifests := colour("first", "red") + helmSource + colour("a", "red")
	w.useFakeHelm(manifests)
	equal(t, w.runAs("helm", "template", "chart"), exchange{Stdout: "---\n" + manifests})
}

func TestPostRenderDoesNotGuessAContext(t *testing.T) {
	w := enter(t, files{
		"p/Kptfile": kptfile("p", "pipeline: {mutators: [{image: '127.0.0.1:1/fn:v1.0.0'}]}\n"),
		"config":    "{apiVersion: v1, kind: Config, contexts: [{name: staging}, {name: production}]}",
	})
	t.Setenv("KUBECONFIG", "config")
	w.stdin = colour("a", "red")
	_, stderr := w.run(1, "post-render", "--pipeline", "p", "--log-file", "log")
	for _, text := range []string{stderr, w.read("log")} {
		if !strings.Contains(text, "cannot learn which of the kubeconfig's contexts Helm uses") {
			t.Errorf("got %s", text)
		}
	}
}

func TestInstallHelmPlugin(t *testing.T) {
	w := enter(t, nil)
	t.Setenv("HELM_PLUGINS", "plugins")
	stdout, _ := w.run(0, "post-render", "--install-helm-plugin")
	equal(t, stdout, "Installed the Helm 4 plugin \"fnrunner\" in plugins/fnrunner.\n")
	equal(t, w.read("plugins/fnrunner/plugin.yaml"), `apiVersion: v1
name: fnrunner
version: 1.0.0
type: postrenderer/v1
runtime: subprocess
runtimeConfig:
  platformCommand:
  - command: ${HELM_PLUGIN_DIR}/kubectl-fnrunner
    args: [post-render]
`)
	program, err := os.Stat("plugins/fnrunner/kubectl-fnrunner")
	w.must(err)
	equal(t, program.Mode()&0o100 != 0, true)
}
