package pipeline

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A kptfile is the part of a Kptfile that rendering needs.
type kptfile struct {
	mutators   []Function
	validators []Function
}

// kptfileSchema lists the fields that a Kptfile may have. Those of type any are not checked.
type kptfileSchema struct {
	APIVersion   any `json:"apiVersion"`
	Kind         any `json:"kind"`
	Metadata     any `json:"metadata"`
	Upstream     any `json:"upstream"`
	UpstreamLock any `json:"upstreamLock"`
	Info         any `json:"info"`
	Inventory    any `json:"inventory"`
	Status       any `json:"status"`
	Pipeline     struct {
		Mutators   []Function `json:"mutators"`
		Validators []Function `json:"validators"`
	} `json:"pipeline"`
}

// parseKptfile returns a Kptfile's pipeline. Its error lists every mistake, with its field and line.
func parseKptfile(root *yaml.Node) (kptfile, error) {
	version := yamlnode.Text(root, "apiVersion")
	kind := yamlnode.Text(root, "kind")
	switch {
	case version == "kpt.dev/v1alpha1" || version == "kpt.dev/v1alpha2":
		//nolint:staticcheck // Kptfile is a proper name
		return kptfile{}, fmt.Errorf("Kptfile has an old version (%q) of the Kptfile schema; migrate it to kpt.dev/v1",
			path.Base(version))
	case version != "kpt.dev/v1" || kind != "Kptfile":
		return kptfile{}, fmt.Errorf("it must be a Kptfile of kpt.dev/v1, and is a %s of %s", kind, version)
	}
	var schema kptfileSchema
	decoder := yamlnode.Decoder{Strict: true}
	decoder.Decode(root, &schema)
	file := kptfile{mutators: schema.Pipeline.Mutators, validators: schema.Pipeline.Validators}
	problems := slices.Concat(
		decoder.Errors, checkSteps(root, "mutators", file.mutators), checkSteps(root, "validators", file.validators))
	if len(problems) == 0 {
		return file, nil
	}
	var texts []string
	for _, problem := range problems {
		texts = append(texts, describeProblem(problem))
	}
	return file, errors.New("Kptfile is invalid:\n" + strings.Join(texts, "\n\n"))
}

// checkSteps gives each step of one list its line, and returns the mistakes that the field's types do not catch.
func checkSteps(root *yaml.Node, key string, steps []Function) []yamlnode.Problem {
	var problems []yamlnode.Problem
	nodes := items(root, "pipeline", key)
	for i := range steps {
		steps[i].line = nodes[i].Line
		field := fmt.Sprintf("pipeline.%s[%d]", key, i)
		steps[i].check(func(key, text string) {
			problem := yamlnode.Problem{Node: nodes[i], Field: field, Text: text}
			if key != "" {
				problem.Node = yamlnode.Get(nodes[i], key)
				problem.Field += "." + key
			}
			problems = append(problems, problem)
		})
	}
	return problems
}

// check calls fail for each mistake in a step, with the key at fault, or "" for the step as a whole.
func (f *Function) check(fail func(key, text string)) {
	if (f.Image == "") == (f.Exec == "") {
		fail("", "it must have exactly one of `image` and `exec`")
	} else if f.Exec != "" {
		if _, err := SplitExec(f.Exec); err != nil {
			fail("exec", err.Error())
		}
	} else if _, err := image.Parse(image.WithPrefix(f.Image, image.DefaultPrefix)); err != nil {
		fail("image", err.Error())
	}
	if f.ConfigRef != nil && (f.ConfigRef.Kind == "" || f.ConfigRef.Name == "") {
		fail("configRef", "it must have `kind` and `name`")
	}
	if f.ConfigRef != nil && (f.ConfigPath != "" || len(f.ConfigMap) > 0) {
		fail("", "functionConfig must not specify `configRef` together with `configMap` or `configPath`")
	}
	if f.ConfigPath != "" && len(f.ConfigMap) > 0 {
		fail("", "functionConfig must not specify both `configMap` and `configPath` at the same time")
	}
	if f.ConfigPath != "" && !filepath.IsLocal(f.ConfigPath) {
		fail("configPath", "the path must be relative, and stay inside the package")
	}
}

// describeProblem lays a mistake out as kpt does, and adds a hint for two common ones.
func describeProblem(p yamlnode.Problem) string {
	text := fmt.Sprintf("Field: `%s` (line %d)\n", p.Field, p.Node.Line)
	isKey := strings.HasSuffix(p.Field, p.Node.Value)
	if p.Node.Kind == yaml.ScalarNode && !isKey {
		text += fmt.Sprintf("Value: %q\n", p.Node.Value)
	}
	switch {
	case strings.HasSuffix(p.Field, "].condition"):
		p.Text = "a step's condition is called `when`"
	case strings.HasSuffix(p.Field, "].resourceFileRegexp"):
		p.Text += "; it is a regular expression, not a glob"
	}
	return text + "Reason: " + p.Text
}
