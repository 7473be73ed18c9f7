//go:build unix

package plugin_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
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
	// The shim command sets this for its shims. Nothing listens there, so they connect by themselves.
	w.Setenv(keepconn.SharedVariable, filepath.Join(bin, "socket"))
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
	const remedy = "; apply what `helm template` prints, or run Helm outside the shim with `kubectl fnrunner post-render`\n"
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
		"dependencies that are still to come": {
			args: "install r plain --dependency-update", wantStatus: 1, wantErr: "run `helm dependency update` first",
		},
		"an unknown flag": {args: "template --newer chart", wantStatus: 1, wantErr: "whether --newer takes a value"},
		"a runner": {
			args: "template chart", variable: "FNRUNNER_RUNNER=127.0.0.1:1",
			wantStatus: 1, wantErr: "a runner cannot keep from the network",
		},
		"a local command": {args: "template local", wantStatus: 1, wantErr: "no pipeline may do that under the helm shim"},
		"another server": {
			args: "template chart --kube-apiserver https://127.0.0.1:1", wantStatus: 1, wantErr: "is no context of the kubeconfig",
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := enter(t, files{
				"chart/pipeline/Kptfile": kptfile("chart", "pipeline: {mutators: [{image: '127.0.0.1:1/fn:v1.0.0'}]}\n"),
				"local/pipeline/Kptfile": kptfile("local", "pipeline: {mutators: [{exec: cat}]}\n"),
				"plain/Chart.yaml":       "dependencies: [{name: absent}]",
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

func TestADependencysPipelineGetsOnlyItsOwnManifests(t *testing.T) {
	w := enterCluster(t, files{
		"chart/Chart.yaml":                   "name: site",
		"chart/pipeline/Kptfile":             kptfile("site", "pipeline: {mutators: [{image: 'site:v1.0.0'}]}\n"),
		"chart/charts/shop/Chart.yaml":       "name: shop",
		"chart/charts/shop/pipeline/Kptfile": kptfile("shop", "pipeline: {mutators: [{image: 'shop:v1.0.0'}]}\n"),
		"chart/charts/off/Chart.yaml":        "name: disabled",
		"chart/charts/off/pipeline/Kptfile":  "broken: [",
	})
	w.registry.Push("site:v1.0.0", "sed 's/colour: .*/&-site/'")
	w.registry.Push("shop:v1.0.0", "sed 's/colour: .*/&-shop/'")
	manifests := func(ofSite, ofShop string) string {
		return "---\n# Source: site/charts/shop/templates/a.yaml\n" + colour("a", ofShop) +
			"---\n# Source: site/templates/b.yaml\n" + colour("b", ofSite) +
			"---\n# Source: site/charts/shop/templates/c.yaml\n" + colour("c", ofShop)
	}
	w.useFakeHelm(manifests("red", "red"))
	equal(t, w.runAs("helm", "template", "chart"), exchange{Stdout: manifests("red-site", "red-shop-site")})

	for _, source := range []string{"", "# Source: site/charts/unknown/templates/a.yaml\n"} {
		w.write(files{"printed": "---\n" + source + colour("a", "red")})
		got := w.runAs("helm", "template", "chart")
		equal(t, got.Stdout == "" && strings.Contains(got.Stderr, "does not show whether ConfigMap/a belongs to it"), true)
	}
}

func TestAChartsPipelineGetsNoCredentialsFromTheCallersFiles(t *testing.T) {
	w := enterCluster(t, files{"chart/pipeline/Kptfile": kptfile("chart", "pipeline: {mutators: [{image: 'fn:v1.0.0'}]}\n")})
	w.registry.Push("fn:v1.0.0", "cat")
	w.useFakeHelm(helmSource + colour("a", "red"))
	const function = "containers: [{name: function, "
	for spec, want := range map[string]string{
		function + "env: [{name: T, valueFrom: {secretKeyRef: {name: s, key: k}}}]}]": "the Secret s",
		function + "envFrom: [{secretRef: {name: s}}]}]":                              "the Secret s",
		function + "env: [{name: TOKEN, value: made-up}]}]":                           "env[TOKEN]",
		"volumes: [{name: v, secret: {secretName: s}}]":                               "the volume v",
		"volumes: [{name: v, configMap: {name: c}}]":                                  "volumes[v]",
		"serviceAccountName: deployer":                                                "serviceAccountName",
	} {
		for _, variable := range []string{"FNRUNNER_POD_SPEC", "FNRUNNER_TEMPLATE_FILE"} {
			t.Run(variable+" "+want, func(t *testing.T) {
				w.write(files{"spec.yaml": "{apiVersion: v1, kind: Pod, spec: {" + spec + "}}"})
				t.Setenv(variable, "spec.yaml")
				got := w.runAs("helm", "template", "chart")
				if got.Stdout != "" || !strings.Contains(got.Stderr, "gets no credentials") || !strings.Contains(got.Stderr, want) {
					t.Errorf("got %+v, want a refusal that names %s", got, want)
				}
			})
		}
	}
	equal(t, len(w.node.List()), 0)

	w.write(files{"spec.yaml": "{tolerations: [{operator: Exists}], " + function + "resources: {limits: {memory: 3Gi}}}]}"})
	t.Setenv("FNRUNNER_POD_SPEC", "spec.yaml")
	t.Setenv("FNRUNNER_SECRET_MOUNT", "s:/given")
	equal(t, w.runAs("helm", "template", "chart"), exchange{Stdout: helmSource + colour("a", "red")})
}

func TestTheHelmShimPassesAChartThatRendersNothing(t *testing.T) {
	w := enter(t, files{"chart/pipeline/Kptfile": kptfile("chart", "")})
	w.useFakeHelm("Saving 1 charts\n\n")
	equal(t, w.runAs("helm", "template", "chart"), exchange{Stdout: "---\n# No manifests.\n", Stderr: "Saving 1 charts\n\n"})
}

func TestWhatAFailedHelmPrintedGoesToStderr(t *testing.T) {
	w := enter(t, files{"chart/pipeline/Kptfile": kptfile("chart", "")})
	w.useFakeHelm("")
	w.write(files{"bin/helm": "#!/bin/sh\necho 'k: a: b'; exit 1\n"})
	equal(t, w.runAs("helm", "template", "chart", "--debug"), exchange{Stderr: "k: a: b\n", Status: 1})
}

func TestAHelmShimWithNoSettingsRefuses(t *testing.T) {
	w := enter(t, files{"chart/Chart.yaml": ""})
	w.useFakeHelm(helmSource + colour("a", "red"))
	t.Setenv(keepconn.SharedVariable, "")
	got := w.runAs("helm", "template", "chart")
	equal(t, got.Stdout == "" && strings.Contains(got.Stderr, "has no settings beside it"), true)
}

func TestPostRenderKeepsAHookAHook(t *testing.T) {
	w := enter(t, files{"p/Kptfile": kptfile("p", "")})
	const hook = "  annotations:\n    helm.sh/hook: pre-delete\n"
	w.stdin = thing("List", "l", hook) + "items:\n- apiVersion: v1\n  kind: Job\n  metadata:\n    name: j\n"
	stdout, _ := w.run(0, "post-render", "--pipeline", "p")
	equal(t, stdout, thing("Job", "j", hook))

	w.stdin = thing("List", "l", "items: [{apiVersion: v1, kind: Job, metadata: {name: j, annotations: {helm.sh/hook: test}}}]\n")
	w.says(1, "Job/j has the annotation helm.sh/hook inside a List", "post-render", "--pipeline", "p")
}

func TestPostRenderWritesSARIFAndRefusesEmptyInput(t *testing.T) {
	w := enter(t, files{
		"p/Kptfile":               kptfile("p", "pipeline: {validators: [{name: rule, exec: ./fn}]}\n"),
		"fn":                      complain("{message: no, severity: error, resourceRef: {name: a}, field: {path: data.colour}}"),
		"base/kustomization.yaml": "resources: [a.yaml]\n",
		"base/a.yaml":             colour("a", "red"),
	})
	args := strings.Fields("post-render --pipeline p --allow-exec --sarif f.sarif")
	w.stdin = thing("ConfigMap", "a", "  annotations: {config.kubernetes.io/origin: 'path: a.yaml'}\ndata: {colour: red}\n")
	w.run(1, args...)
	equal(t, w.sarifFindings("f.sarif"), []string{`base/a.yaml:6 error rule "a data.colour: no"`})

	w.stdin = ""
	w.write(files{"fn": "#!/bin/sh\ncat\n"})
	w.says(1, "there are no manifests on stdin", args...)
	equal(t, w.sarifFindings("f.sarif"), []string{`p/Kptfile:1 error fnrunner/failure "there are no manifests on stdin, as afte"`})
	w.says(0, "# No manifests.", append(args, "--allow-empty")...)
}

func TestRemediesUnderTheHelmShimNameNoFlagThatItLacks(t *testing.T) {
	w := enterCluster(t, files{
		"local/pipeline/Kptfile":  kptfile("local", "pipeline: {mutators: [{exec: cat}]}\n"),
		"values/pipeline/Kptfile": kptfile("values", ""), "values/pipeline/values.yaml": "a: b\n",
		"result/pipeline/Kptfile": kptfile("result", "pipeline: {validators: [{image: 'result:v1.0.0'}]}\n"),
	})
	w.registry.Push("result:v1.0.0", "cat; echo 'results: [{message: no, severity: error}]'")
	w.useFakeHelm(helmSource + colour("a", "red"))
	remedies := map[string]string{"local": "", "values": "FNRUNNER_SKIP_NON_KRM=true", "result": "FNRUNNER_FAIL_ON=none"}
	for chart, remedy := range remedies {
		t.Run(chart, func(t *testing.T) {
			variable, value, hasVariable := strings.Cut(remedy, "=")
			got := w.runAs("helm", "template", chart)
			if got.Status != 1 || strings.Contains(got.Stderr, "--") || !strings.Contains(got.Stderr, variable) {
				t.Errorf("got %+v, want a failure that names no flag, but %q", got, variable)
			}
			if hasVariable {
				t.Setenv(variable, value)
				equal(t, w.runAs("helm", "template", chart).Status, 0)
			}
		})
	}
}

func TestAPolicyWithNoKptfileIsNotToldToRenderRecursively(t *testing.T) {
	w := enter(t, files{"p/Kptfile": kptfile("p", ""), "policy/a.yaml": colour("a", "red")})
	w.stdin = colour("a", "red")
	for _, command := range []string{"post-render --pipeline policy", "render p --policy policy"} {
		w.says(1, "create one with `kpt pkg init`; then list the steps in its pipeline\n", strings.Fields(command)...)
	}
}
