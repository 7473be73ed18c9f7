package pipeline

import (
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const kptfileHeader = "apiVersion: kpt.dev/v1\nkind: Kptfile\n"

func TestParseKptfile(t *testing.T) {
	got, err := parseKptfile(yaml.MustParse(kptfileHeader + `info: {anything: [goes]}
pipeline:
  mutators:
  - &first {image: a, tag: 1.10, configMap: {n: 010, b: yes, empty: , none: null}}
  - {<<: *first, name: second, configMap: {}}
  validators:
  - exec: ./check 'a b'
    configRef: {kind: K, name: n}
    selectors: [{labels: {a: 1}, resourceFileRegexp: ^a}]
    when: "true"
`).YNode())
	want := kptfile{
		mutators: []Function{
			{Image: "a", Tag: "1.10", ConfigMap: map[string]string{"n": "010", "b": "yes", "empty": "", "none": ""}, line: 6},
			{Name: "second", Image: "a", Tag: "1.10", ConfigMap: map[string]string{}, line: 7},
		},
		validators: []Function{{
			Exec:      "./check 'a b'",
			ConfigRef: &ConfigRef{Kind: "K", Name: "n"},
			Selectors: []Selector{{Labels: map[string]string{"a": "1"}, File: regexp.MustCompile("^a")}},
			When:      "true",
			line:      9,
		}},
	}
	byText := cmp.Transformer("text", (*regexp.Regexp).String)
	if diff := cmp.Diff(want, got, byText, cmp.AllowUnexported(kptfile{}, Function{})); diff != "" || err != nil {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestKptfileMistakesAreNamedWithTheirLines(t *testing.T) {
	step := func(text string) string { return kptfileHeader + "pipeline:\n  mutators:\n  - " + text + "\n" }
	const invalid = "Kptfile is invalid:\n"
	const atStep = "Field: `pipeline.mutators[0]` (line 5)\nReason: "
	for name, c := range map[string]struct{ text, want string }{
		"an old version": {
			"apiVersion: kpt.dev/v1alpha1\nkind: Kptfile",
			`Kptfile has an old version ("v1alpha1") of the Kptfile schema; migrate it to kpt.dev/v1`,
		},
		"another kind": {"apiVersion: v1\nkind: Pod", "it must be a Kptfile of kpt.dev/v1, and is a Pod of v1"},
		"a misspelt field": {
			kptfileHeader + "pipelin: {}",
			invalid + "Field: `pipelin` (line 3)\nReason: there is no such field; did you mean \"pipeline\"?",
		},
		"no list": {
			kptfileHeader + "pipeline: {validators: {image: a}}",
			invalid + "Field: `pipeline.validators` (line 3)\nReason: this must be a list (- item)",
		},
		"an empty step":  {step(""), invalid + atStep + "it must have exactly one of `image` and `exec`"},
		"image and exec": {step("{image: a, exec: b}"), invalid + atStep + "it must have exactly one of `image` and `exec`"},
		"an open quote": {
			step(`exec: a "b`),
			invalid + "Field: `pipeline.mutators[0].exec` (line 5)\nValue: \"a \\\"b\"\n" +
				`Reason: the command "a \"b" has a quote or a backslash that is not closed`,
		},
		"two mistakes": {
			step("{image: a, configMap: {a: b}, configPath: ../c}"),
			invalid + atStep + "functionConfig must not specify both `configMap` and `configPath` at the same time\n\n" +
				"Field: `pipeline.mutators[0].configPath` (line 5)\nValue: \"../c\"\n" +
				"Reason: the path must be relative, and stay inside the package",
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseKptfile(yaml.MustParse(c.text).YNode())
			if err == nil || err.Error() != c.want {
				t.Errorf("got %v\nwant %s", err, c.want)
			}
		})
	}
}
