package pipeline_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

const localMark = "  annotations:\n    config.kubernetes.io/local-config: 'true' # for tools\n"

func kptfileOf(rest string) string {
	return "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: p\n" + rest
}

func configMap(name, metadata, colour string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n" + metadata + "data:\n  colour: " + colour + "\n"
}

// catalogLike treats only top-level items as resources, and passes over local config, as the catalog's functions do.
// Its config's data.do says what it does: "deny" red, "paint" red blue, or "copy" the resource named template.
func catalogLike(call evaluator.Call) (evaluator.Outcome, error) {
	list, err := krm.ParseList(call.Stdin)
	if err != nil {
		return evaluator.Outcome{}, err
	}
	var results []string
	for i, item := range list.Items {
		name := yamlnode.Text(item, "metadata", "name")
		isRed := yamlnode.Text(item, "data", "colour") == "red"
		isSkipped := yamlnode.Get(item, "metadata", "annotations", krm.LocalConfigKey) != nil
		switch action := yamlnode.Text(list.Config, "data", "do"); {
		case action == "deny" && isRed && !isSkipped:
			results = append(results, "{message: red, severity: error, field: {path: data.colour}, resourceRef: {name: "+name+"}}")
		case action == "paint" && isRed && !isSkipped:
			list.Items[i] = yamlnode.Set(item, yamlnode.String("blue"), "data", "colour")
		case action == "copy" && name == "template":
			made := yamlnode.Set(item, yamlnode.String("made"), "metadata", "name")
			made = yamlnode.Set(made, nil, "metadata", "annotations", "config.kubernetes.io/index")
			made = yamlnode.Set(made, nil, "metadata", "annotations", "internal.config.kubernetes.io/index")
			list.Items = append(list.Items, made, yaml.MustParse(configMap("note", localMark, "grey")).YNode())
		}
	}
	list.Config = nil
	list.Results = yaml.MustParse("[" + strings.Join(results, ",") + "]").YNode()
	stdout, err := list.Encode()
	return evaluator.Outcome{Stdout: stdout}, err
}

func policyStep(action string) string { return "{image: fn, configMap: {do: " + action + "}}" }

// enterFiles makes a new working directory with these files.
func enterFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func policyRenderer(t *testing.T) pipeline.Renderer {
	policy, err := krm.ReadTree(t.Context(), "policy", krm.ReadOptions{ByPackage: true})
	if err != nil {
		t.Fatal(err)
	}
	return pipeline.Renderer{Runtime: fakeFunction(catalogLike), Progress: io.Discard, Policy: policy, KeepGoing: true}
}

// renderWithPolicy renders the package p. It returns the findings' locations and the files that would be written.
func renderWithPolicy(t *testing.T, options krm.ReadOptions) (places []string, written map[string]string, err error) {
	options.ByPackage = true
	tree, err := krm.ReadTree(t.Context(), "p", options)
	if err != nil {
		return nil, nil, err
	}
	result, err := policyRenderer(t).Render(t.Context(), tree)
	changes, planErr := tree.Plan(result.Resources, true)
	written = map[string]string{}
	for _, change := range changes {
		written[change.Path] = string(change.After)
	}
	return placesOf(result), written, errors.Join(err, planErr)
}

func placesOf(result pipeline.Rendering) []string {
	var places []string
	for _, report := range result.Reports {
		for _, finding := range report.Results {
			for _, location := range finding.Locations {
				places = append(places, filepath.ToSlash(location.String()))
			}
		}
	}
	return places
}

func asListItem(header, item string) string {
	return header + "items:\n- " + strings.ReplaceAll(strings.TrimSuffix(item, "\n"), "\n", "\n  ") + "\n"
}

// The test plants one forbidden resource, under any mix of disguises, in any place that a package can hide it.
func TestNothingHidesFromAPolicysValidators(t *testing.T) {
	wrappers := []string{
		"apiVersion: v1\nkind: List\n",
		"apiVersion: v1\nkind: ConfigMapList\nmetadata: {name: all}\n",
		"apiVersion: v1\nkind: Secret\nmetadata:\n  name: plain\n" + localMark,
	}
	neighbours := []string{"", "replicas: 3\n---\n", "{{ if .Values.on }}\n: [\n---\n", configMap("fine", "", "green") + "---\n"}
	places := []string{"a.yaml", "dir/a.json", "sub/a.yaml", "..data/a.yaml", "sub/deep/a.yml"}
	ignores := []string{"", "*.yaml\n*.json\n*.yml\n", "dir/\nsub/\n", "*\n"}
	autoIgnore := kptfileOf("  annotations: {kpt.dev/auto-ignore-non-krm: 'true'}\n")
	judged := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 7))
		pick := func(values ...string) string { return values[random.IntN(len(values))] }
		text := configMap("planted", pick("", localMark), "red")
		for range random.IntN(3) {
			text = asListItem(pick(wrappers...), text)
		}
		text = pick(neighbours...) + text
		place := "p/" + pick(places...)
		files := map[string]string{
			place: text, "p/Kptfile": pick(kptfileOf(""), autoIgnore), "p/.krmignore": pick(ignores...),
			"p/sub/Kptfile": pick(kptfileOf(""), autoIgnore), "p/sub/.krmignore": pick(ignores...),
			"policy/Kptfile": kptfileOf(""), "policy/sub/Kptfile": kptfileOf(""),
		}
		files[pick("policy/Kptfile", "policy/sub/Kptfile")] += "pipeline: {validators: [" + policyStep("deny") + "]}\n"
		options := krm.ReadOptions{Hidden: krm.ReadHidden + krm.HiddenFiles(random.IntN(2)), SkipNonKRM: random.IntN(2) == 0}
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			enterFiles(t, files)
			got, written, err := renderWithPolicy(t, options)
			if len(krm.FileErrors(err)) > 0 { // a neighbour is no resource, and nothing excuses it
				return
			}
			judged++
			want := fmt.Sprintf("%s:%d", place, strings.Count(text[:strings.Index(text, "colour: red")], "\n")+1)
			if err == nil || !slices.Equal(got, []string{want}) || len(written) > 0 {
				t.Errorf("got %v, %v and %v; want a finding at %s in %q", got, written, err, want, files)
			}
		})
	}
	if judged < 200 {
		t.Errorf("only %d of the generated packages reached the policy", judged)
	}
}

func TestAPolicyOverAPackage(t *testing.T) {
	type files = map[string]string
	paint := "pipeline:\n  mutators: [" + policyStep("paint") + "]\n"
	deny := "pipeline:\n  validators: [" + policyStep("deny") + "]\n"
	red := configMap("a", "", "red")
	for name, c := range map[string]struct {
		files, written files
		places         []string
		err            string
	}{
		"a mutator keeps the mark, and leaves hidden files and the policy's own alone": {
			files: files{
				"policy/Kptfile": kptfileOf(paint), "policy/a.yaml": red, "p/.krmignore": "b.yaml", "p/b.yaml": red,
				"p/a.yaml": configMap("a", localMark+"    other: kept\n", "red"), "p/c.yaml": configMap("c", localMark, "green"),
			},
			written: files{"a.yaml": configMap("a", localMark+"    other: kept\n", "blue")},
		},
		"a subpackage's validator judges what the root's mutator leaves": {
			files:   files{"policy/Kptfile": kptfileOf(paint), "policy/sub/Kptfile": kptfileOf(deny), "p/a.yaml": red},
			written: files{"a.yaml": configMap("a", "", "blue")},
		},
		"it judges what the package's own pipeline leaves": {
			files:   files{"policy/Kptfile": kptfileOf(deny), "p/Kptfile": kptfileOf(paint), "p/a.yaml": red},
			written: files{"a.yaml": configMap("a", "", "blue")},
		},
		"it still runs after the package's own validator has failed": {
			files:  files{"policy/Kptfile": kptfileOf(deny), "p/Kptfile": kptfileOf(deny), "p/a.yaml": red},
			places: []string{"p/a.yaml:6", "p/a.yaml:6"},
			err:    "a function failed",
		},
		"its selectors see the mark and the file": {
			files: files{
				"policy/Kptfile": kptfileOf("pipeline:\n  validators:\n  - {image: fn, configMap: {do: deny}, exclude: " +
					"[{annotations: {config.kubernetes.io/local-config: 'true'}}, {resourceFileRegexp: ^old/}]}\n"),
				"policy/old/a.yaml": red, "p/old/a.yaml": red, "p/a.yaml": configMap("a", localMark, "red"),
			},
		},
		"the package cannot replace its config": {
			files: files{
				"policy/Kptfile": kptfileOf("pipeline:\n  validators:\n  - {image: fn, configPath: c.yaml}\n" +
					"  - {image: fn, configRef: {kind: ConfigMap, name: c}}\n"),
				"policy/c.yaml": configMap("c", "", "grey\n  do: deny"), "p/c.yaml": configMap("c", "", "red\n  do: nothing"),
			},
			places: []string{"p/c.yaml:6", "p/c.yaml:6", "policy/c.yaml:6"},
			err:    "a function failed",
		},
		"a copy of its template is added, and new local config is not": {
			files: files{
				"policy/Kptfile":       kptfileOf("pipeline:\n  mutators: [" + policyStep("copy") + "]\n"),
				"policy/template.yaml": configMap("template", "", "grey"),
			},
			written: files{"configmap_made.yaml": configMap("made", "", "grey")},
		},
		"its mutators cannot reach a named list": {
			files: files{
				"policy/Kptfile": kptfileOf(paint),
				"p/a.yaml":       asListItem("apiVersion: v1\nkind: ConfigMapList\nmetadata: {name: all}\n", red),
			},
			err: "a.yaml: ConfigMapList/all has resources in its `items`",
		},
		"a subpackage cannot pass for the policy": {
			files: files{"policy/Kptfile": kptfileOf(deny), "p/.fnrunner-policy/Kptfile": kptfileOf("")},
			err:   "is reserved for the policy's own files",
		},
		"a hidden file that only kubectl can read": {
			files: files{"policy/Kptfile": kptfileOf(deny), "p/.krmignore": "a.yaml", "p/a.yaml": "# {{\n" + red + "kind: ConfigMap\n"},
			err:   "the policy must read this file",
		},
		"a kustomization names a file with another extension": {
			files: files{
				"policy/Kptfile": kptfileOf(deny), "p/k/kustomization.yaml": "resources: [a.txt, gone.txt]\n",
				"p/k/a.txt": red, "p/k/README.md": red,
			},
			places: []string{"p/k/a.txt:6"},
			err:    "a function failed",
		},
		"it has no steps": {files: files{"policy/Kptfile": kptfileOf("")}, err: "has no steps"},
		"hidden files that nobody could deploy": {
			files: files{
				"policy/Kptfile": kptfileOf(deny), "p/.krmignore": "chart/",
				"p/chart/values.yaml": "a: 1\na: 2\n", "p/chart/a.yaml": configMap("{{ .Name }}", "", "red"),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.files["p/Kptfile"] = max(c.files["p/Kptfile"], kptfileOf(""))
			enterFiles(t, c.files)
			places, written, err := renderWithPolicy(t, krm.ReadOptions{Hidden: krm.ReadHidden})
			if (err == nil) != (c.err == "") || (err != nil && !strings.Contains(err.Error(), c.err)) {
				t.Errorf("got the error %v, want %q", err, c.err)
			}
			if diff := cmp.Diff(c.places, places) + cmp.Diff(c.written, written, cmpopts.EquateEmpty()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestLinksToDirectoriesHideNothingFromAPolicy(t *testing.T) {
	deny := kptfileOf("pipeline:\n  validators: [" + policyStep("deny") + "]\n")
	for name, c := range map[string]struct{ ignore, link, target, want string }{
		"from the package":       {link: "p/link", target: "../shared", want: "[p/link/a.yaml:6]"},
		"ignored":                {ignore: "link", link: "p/link", target: "../shared", want: "[p/link/a.yaml:6]"},
		"to the policy's rules":  {link: "policy/sub", target: "../rules", want: "would not run"},
		"to rules that are gone": {link: "policy/sub", target: "../absent", want: "would not run"},
		"to the policy's data":   {link: "policy/data", target: "../shared", want: "[] <nil>"},
	} {
		t.Run(name, func(t *testing.T) {
			enterFiles(t, map[string]string{
				"policy/Kptfile": deny, "rules/Kptfile": deny, "p/Kptfile": kptfileOf(""), "p/.krmignore": c.ignore,
				"shared/a.yaml": configMap("a", "", "red"),
			})
			if err := errors.Join(os.Symlink(c.target, c.link), os.Symlink(".", "shared/loop")); err != nil {
				t.Fatal(err)
			}
			places, _, err := renderWithPolicy(t, krm.ReadOptions{Hidden: krm.ReadHidden})
			if got := fmt.Sprint(places, err); !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestAPolicyRefusesATreeWithoutItsHiddenFiles(t *testing.T) {
	enterFiles(t, map[string]string{"policy/Kptfile": kptfileOf(""), "p/Kptfile": kptfileOf("")})
	if _, _, err := renderWithPolicy(t, krm.ReadOptions{}); !strings.Contains(fmt.Sprint(err), "without its hidden files") {
		t.Errorf("got %v", err)
	}
}

func TestFindingsInAStreamNameTheSourceFile(t *testing.T) {
	origin := func(path string) string {
		return "  annotations:\n    config.kubernetes.io/origin: |\n      path: " + path + "\n"
	}
	red := configMap("a", "", "red")
	enterFiles(t, map[string]string{
		"policy/Kptfile":                  kptfileOf("pipeline:\n  validators: [" + policyStep("deny") + "]\n"),
		"base/kustomization.yaml":         "",
		"base/all.yaml":                   configMap("web", "", "green") + "---\n" + configMap("web-admin", "", "red"),
		"overlays/dev/kustomization.yaml": "configMapGenerator: [{name: settings}]\n",
		"overlays/dev/extra.yaml":         configMap("debug", "", "red"),
		"overlays/prod/kustomization.yml": "",
		"overlays/prod/extra.yaml":        configMap("alerts", "", "red"),
		"charts/v2/Chart.yaml":            "name: shop\n",
		"charts/v2/templates/a.yaml":      configMap("{{ .Name }}", "", "red"),
		"charts/v2/crds/a.yaml":           "---\n" + configMap("b", "", "green") + "---\n" + red,
	})
	for name, c := range map[string]struct{ stream, chartDir, want string }{
		"a base, renamed":     {stream: configMap("prod-web-admin", origin("../../base/all.yaml"), "red"), want: "base/all.yaml:13"},
		"one of two overlays": {stream: configMap("alerts", origin("extra.yaml"), "red"), want: "overlays/prod/extra.yaml:6"},
		"a generator": {
			stream: configMap("settings-5f7k", origin("''\n      configuredIn: kustomization.yaml"), "red"),
			want:   "overlays/dev/kustomization.yaml:1",
		},
		"a missing file": {stream: configMap("a", origin("gone.yaml"), "red"), want: "gone.yaml"},
		"a remote base":  {stream: configMap("a", origin("all.yaml\n      repo: https://example.test/r"), "red")},
		"a template":     {stream: "# Source: shop/templates/a.yaml\n" + red, want: "charts/v2/templates/a.yaml"},
		"a known chart": {
			stream: "# Source: alias/templates/a.yaml\n" + red, chartDir: "charts/v2", want: "charts/v2/templates/a.yaml",
		},
		"a remote chart": {stream: "# Source: other/templates/a.yaml\n" + red, want: "other/templates/a.yaml"},
		"a later CRD": {
			stream: "# Source: shop/crds/a.yaml\n---\n" + configMap("b", "", "green") + "---\n" + red,
			want:   "charts/v2/crds/a.yaml:14",
		},
		"added after a template": {stream: "# Source: shop/templates/a.yaml\n" + configMap("b", "", "green") + "---\n" + red},
	} {
		t.Run(name, func(t *testing.T) {
			manifests, err := krm.ReadManifests(bytes.NewBufferString(c.stream), func(string) {})
			if err != nil {
				t.Fatal(err)
			}
			renderer := policyRenderer(t)
			renderer.ChartDir = c.chartDir
			result, err := renderer.RunPolicy(t.Context(), renderer.Policy, manifests)
			if got := placesOf(result); err == nil || !slices.Equal(got, []string{c.want}) || !slices.Equal(result.Resources, manifests) {
				t.Errorf("got %q and %v, want %q", got, err, c.want)
			}
		})
	}
}
