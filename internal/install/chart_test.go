package install

import (
	"encoding/json"
	"flag"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

const chartDir = "../../manifests/chart"

var update = flag.Bool("update", false, "rewrite the plain manifests from the chart")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPlainManifestsAreCurrent(t *testing.T) {
	var values Values
	values.Runner.Enabled = true
	want, err := renderChart(values)
	must(t, err)
	for name, text := range want {
		want[name] = "# Generated from chart/templates/" + name + " by `make generate`.\n" + text
		if *update {
			must(t, os.WriteFile(filepath.Join("../../manifests", name), []byte(want[name]), 0o644))
		}
	}

	got := map[string]string{}
	manifests := os.DirFS("../../manifests")
	for _, dir := range []string{"", "runner/"} {
		text, err := fs.ReadFile(manifests, dir+"kustomization.yaml")
		must(t, err)
		var kustomization struct{ Resources []string }
		must(t, yaml.Unmarshal(text, &kustomization))
		for _, name := range kustomization.Resources {
			text, err := fs.ReadFile(manifests, dir+name)
			must(t, err)
			got[dir+name] = string(text)
		}
	}
	equal(t, got, want)
}

// program returns the path of a program that `make test` installs. Outside CI, a test without it is skipped.
func program(t *testing.T, dirVariable, name string) string {
	if dir := os.Getenv(dirVariable); dir != "" {
		name = filepath.Join(dir, name)
	}
	path, err := exec.LookPath(name)
	if testing.Short() || (err != nil && os.Getenv("CI") != "true") {
		t.Skipf("it needs %s, which `make test` installs", name)
	}
	must(t, err)
	return path
}

// helmTemplate returns what Helm prints for the chart, with the values given as JSON or YAML.
func helmTemplate(t *testing.T, helm, values string, flags ...string) (string, error) {
	args := []string{"template", "fnrunner", chartDir, "-n", "fnrunner-system", "--kube-version", "1.30.0", "-f", "-"}
	cmd := exec.CommandContext(t.Context(), helm, append(args, flags...)...)
	cmd.Stdin = strings.NewReader(values)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func byName(objects []*unstructured.Unstructured) map[string]map[string]any {
	named := map[string]map[string]any{}
	for _, object := range objects {
		named[Describe(object)] = object.Object
	}
	return named
}

// generateValues sets each value that install can set, or leaves it out.
// Its texts are ones that YAML or a template could misread.
func generateValues(random *rand.Rand) Values {
	texts := []string{"no", "0755", "a: b # c", "*star", "$(HOME)", "{{ .Values }}", "it's \"quoted\"", "two\nlines\n", "<é>"}
	isSet := func() bool { return random.IntN(2) == 0 }
	text := func() string { return texts[random.IntN(len(texts))] }
	some := func(suffix string) []string {
		var list []string
		for range random.IntN(3) {
			list = append(list, strings.ReplaceAll(text(), "\n", "")+suffix)
		}
		return slices.Compact(list)
	}
	optional := func() string { return strings.Join(some(""), "") }

	var v Values
	v.Image.Registry = "registry.test:5000/team"
	v.Image.Tag = "v1.2.3"
	v.Image.PullSecret = optional()
	v.Image.Architectures = some("")
	if isSet() {
		v.Image.Digests = map[string]string{"fnrunner-wrapper": "sha256:" + strings.Repeat("a", 64)}
	}
	v.AllowedImages = some("/*")
	v.Registries.Mirrors = some("=to")
	v.Registries.PlainHTTP = some("")
	v.Registries.AllowedNetworks = some("/8")
	v.Registries.CloudCredentials = isSet()
	v.Registries.CA = strings.Repeat(text(), random.IntN(2))
	v.Registries.PullSecretsFrom = []string{"ci", "no", "123"}[:random.IntN(4)]
	v.Env = map[string]string{}
	for _, name := range some("") {
		v.Env[name] = text()
	}
	v.Webhook.Replicas = random.IntN(3)
	v.Webhook.TLSSecret = optional()
	if isSet() {
		v.Webhook.Port = 9443
		v.Webhook.HostNetwork = isSet()
	}
	v.Runner.Enabled = isSet()
	v.Runner.AllowOpen = true
	return v
}

func TestHelmAndInstallRenderTheSameObjects(t *testing.T) {
	for _, variable := range []string{"HELM3", "HELM4"} {
		t.Run(variable, func(t *testing.T) {
			helm := program(t, variable, "helm")
			for seed := range uint64(12) {
				values := generateValues(rand.New(rand.NewPCG(seed, 0)))
				text, err := json.Marshal(values)
				must(t, err)
				printed, err := helmTemplate(t, helm, string(text))
				if err != nil {
					t.Fatalf("seed %d: %s", seed, printed)
				}
				helms, err := kustomize(map[string]string{"all.yaml": printed}, nil)
				must(t, err)
				ours, err := Render(Config{Values: values})
				must(t, err)

				// Only install makes its namespace and records its flags, and only Helm is told to keep a namespace.
				got, want := byName(helms), byName(ours)
				delete(want, "namespace/fnrunner-system")
				unstructured.RemoveNestedField(want["deployment/fnrunner-webhook in fnrunner-system"], "metadata", "annotations")
				unstructured.RemoveNestedField(got["namespace/fnrunner-functions"], "metadata", "annotations")
				equal(t, got, want)
			}
		})
	}
}

func TestTheOperatorsTextReachesTheServersUnchanged(t *testing.T) {
	for seed := range uint64(30) {
		values := generateValues(rand.New(rand.NewPCG(seed, 0)))
		objects, err := Render(Config{Values: values})
		must(t, err)
		spec, err := PodSpecOf(FindDeployment(objects, WebhookName))
		must(t, err)

		var allowed []string
		for _, arg := range spec.Containers[0].Args {
			if value, ok := strings.CutPrefix(arg, "--allowed-images="); ok {
				allowed = append(allowed, value)
			}
		}
		equal(t, allowed, values.AllowedImages)
		env := map[string]string{}
		for _, variable := range spec.Containers[0].Env[2:] {
			env[variable.Name] = strings.ReplaceAll(variable.Value, "$$", "$") // The kubelet does this.
		}
		equal(t, env, values.Env)
		equal(t, objects[0].GetKind(), "Namespace")
		equal(t, objects[len(objects)-1].GetKind(), "Deployment")
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	helm := program(t, "HELM4", "helm")
	for name, test := range map[string]struct{ values, flag, want string }{
		"no registry":        {flag: "--set=image.registry=", want: "image.registry is not set"},
		"another namespace":  {flag: "--namespace=other", want: "must be installed in the namespace fnrunner-system"},
		"an open runner":     {values: "runner: {enabled: true}", want: "set runner.tlsSecret"},
		"the kubelet's port": {values: "webhook: {hostNetwork: true}", want: "needs another webhook.port"},
		"two certificates":   {values: "{certManager: {enabled: true}, webhook: {tlsSecret: s}}", want: "set only one"},
		"a misspelt key":     {values: "allowedImage: [a]", want: "'allowedImage' not allowed"},
		"a template's key":   {values: "clusterTemplate: {junk: x}", want: "'junk' not allowed"},
		"a URL as an image":  {values: "allowedImages: ['https://a/b']", want: "/allowedImages/0"},
		"a wrong type":       {values: "webhook: {replicas: two}", want: "/webhook/replicas"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := helmTemplate(t, helm, test.values, strings.Fields("--set=image.registry=r.test "+test.flag)...)
			if err == nil || !strings.Contains(out, test.want) {
				t.Errorf("got %v, and want %q in:\n%.500s", err, test.want, out)
			}
		})
	}
}

func TestTheChartsOptionalValues(t *testing.T) {
	values, err := os.ReadFile("testdata/optional.values.yaml")
	must(t, err)
	var flags []string
	for _, name := range []string{"certificate", "configmaps", "networkpolicy", "runner/runner", "webhook"} {
		flags = append(flags, "--show-only=templates/"+name+".yaml")
	}
	printed, err := helmTemplate(t, program(t, "HELM4", "helm"), string(values), flags...)
	if err != nil {
		t.Fatal(printed)
	}
	if *update {
		must(t, os.WriteFile("testdata/optional.rendered.yaml", []byte(printed), 0o644))
	}
	want, err := os.ReadFile("testdata/optional.rendered.yaml")
	must(t, err)
	equal(t, printed, string(want))
}

func TestTheAlertsFireUnderPromtool(t *testing.T) {
	const values = "{image: {registry: r.test}, prometheusRule: {enabled: true}, runner: {enabled: true, allowOpen: true}}"
	printed, err := helmTemplate(t, program(t, "HELM4", "helm"), values, "--show-only=templates/monitoring.yaml")
	if err != nil {
		t.Fatal(printed)
	}
	var rule struct{ Spec json.RawMessage }
	must(t, yaml.Unmarshal([]byte(printed), &rule))
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rule.Spec, 0o644))

	for _, args := range [][]string{{"check", "rules", "rules.yaml"}, {"test", "rules", "alerts.yaml"}} {
		cmd := exec.CommandContext(t.Context(), program(t, "", "promtool"), args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %s", args[0], out)
		}
	}
}
