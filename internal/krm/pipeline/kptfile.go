package pipeline

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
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

// A kptfileReader collects all that is wrong with a Kptfile.
type kptfileReader struct{ problems []string }

func (k *kptfileReader) fail(at *yaml.Node, field, reason string, args ...any) {
	problem := fmt.Sprintf("Field: `%s` (line %d)\n", field, at.Line)
	if at.Kind == yaml.ScalarNode && !strings.HasSuffix(field, at.Value) {
		problem += fmt.Sprintf("Value: %q\n", at.Value)
	}
	k.problems = append(k.problems, problem+"Reason: "+fmt.Sprintf(reason, args...))
}

func parseKptfile(root *yaml.Node) (kptfile, error) {
	version := yamlnode.Text(root, "apiVersion")
	kind := yamlnode.Text(root, "kind")
	switch {
	case version == "kpt.dev/v1alpha1" || version == "kpt.dev/v1alpha2":
		//nolint:staticcheck // a proper name
		return kptfile{}, fmt.Errorf("Kptfile has an old version (%q) of the Kptfile schema; migrate it to kpt.dev/v1",
			path.Base(version))
	case version != "kpt.dev/v1" || kind != "Kptfile":
		return kptfile{}, fmt.Errorf("it must be a Kptfile of kpt.dev/v1, and is a %s of %s", kind, version)
	}
	var k kptfileReader
	k.known(root, "", "apiVersion", "kind", "metadata", "upstream", "upstreamLock",
		"info", "pipeline", "inventory", "status")
	pipeline := yamlnode.Get(root, "pipeline")
	k.known(pipeline, "pipeline", "mutators", "validators")
	file := kptfile{mutators: k.functions(pipeline, "mutators"), validators: k.functions(pipeline, "validators")}
	if len(k.problems) > 0 {
		return file, errors.New("Kptfile is invalid:\n" + strings.Join(k.problems, "\n\n"))
	}
	return file, nil
}

// known checks that a value is a mapping with no keys but these.
func (k *kptfileReader) known(n *yaml.Node, field string, keys ...string) {
	if !yamlnode.IsNull(n) && yamlnode.Target(n).Kind != yaml.MappingNode {
		k.fail(n, field, "it must be a mapping")
	}
	for pair := range slices.Chunk(yamlnode.Entries(n), 2) {
		at := strings.TrimPrefix(field+"."+pair[0].Value, ".")
		if pair[0].Value == "condition" {
			k.fail(pair[0], at, "a step's condition is called `when`")
		} else if !slices.Contains(keys, pair[0].Value) {
			k.fail(pair[0], at, "there is no such field; the fields here are %s", strings.Join(keys, ", "))
		}
	}
}

func (k *kptfileReader) list(n *yaml.Node, field string) []*yaml.Node {
	if yamlnode.IsNull(n) {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		k.fail(n, field, "it must be a list")
		return nil
	}
	return n.Content
}

func (k *kptfileReader) text(parent *yaml.Node, field, key string) string {
	if n := yamlnode.Get(parent, key); n != nil && n.Kind != yaml.ScalarNode {
		k.fail(n, field+"."+key, "it must be a single value; put it in quotes")
	}
	return yamlnode.Text(parent, key)
}

func (k *kptfileReader) stringMap(parent *yaml.Node, field, key string) map[string]string {
	n := yamlnode.Get(parent, key)
	values := map[string]string{}
	if !yamlnode.IsNull(n) && n.Kind != yaml.MappingNode {
		k.fail(n, field+"."+key, "it must be a mapping")
	}
	for pair := range slices.Chunk(yamlnode.Entries(n), 2) {
		values[pair[0].Value] = k.text(yamlnode.Mapping(pair...), field+"."+key, pair[0].Value)
	}
	return values
}

func (k *kptfileReader) functions(pipeline *yaml.Node, key string) (functions []Function) {
	for i, n := range k.list(yamlnode.Get(pipeline, key), "pipeline."+key) {
		field := fmt.Sprintf("pipeline.%s[%d]", key, i)
		k.known(n, field, "name", "image", "tag", "exec", "configPath", "configMap", "configRef",
			"selectors", "exclude", "when")
		fn := Function{
			Name:       k.text(n, field, "name"),
			Image:      k.text(n, field, "image"),
			Tag:        k.text(n, field, "tag"),
			Exec:       k.text(n, field, "exec"),
			ConfigPath: k.text(n, field, "configPath"),
			ConfigMap:  k.stringMap(n, field, "configMap"),
			ConfigRef:  k.configRef(n, field),
			Selectors:  k.selectors(n, field, "selectors"),
			Exclude:    k.selectors(n, field, "exclude"),
			When:       k.text(n, field, "when"),
			line:       n.Line,
		}
		k.validate(fn, n, field)
		functions = append(functions, fn)
	}
	return functions
}

func (k *kptfileReader) validate(fn Function, n *yaml.Node, field string) {
	if (fn.Image == "") == (fn.Exec == "") {
		k.fail(n, field, "it must have exactly one of `image` and `exec`")
	} else if fn.Exec != "" {
		if _, err := SplitExec(fn.Exec); err != nil {
			k.fail(yamlnode.Get(n, "exec"), field+".exec", "%v", err)
		}
	} else if _, err := image.Parse(image.WithPrefix(fn.Image, image.DefaultPrefix)); err != nil {
		k.fail(yamlnode.Get(n, "image"), field+".image", "%v", err)
	}
	if fn.ConfigRef != nil && (fn.ConfigPath != "" || len(fn.ConfigMap) > 0) {
		k.fail(n, field, "functionConfig must not specify `configRef` together with `configMap` or `configPath`")
	}
	if fn.ConfigPath == "" {
		return
	}
	if len(fn.ConfigMap) > 0 {
		k.fail(n, field, "functionConfig must not specify both `configMap` and `configPath` at the same time")
	}
	if !filepath.IsLocal(fn.ConfigPath) {
		k.fail(yamlnode.Get(n, "configPath"), field+".configPath", "the path must be relative, and stay inside the package")
	}
}

func (k *kptfileReader) configRef(step *yaml.Node, stepField string) *ConfigRef {
	n := yamlnode.Get(step, "configRef")
	if yamlnode.IsNull(n) {
		return nil
	}
	field := stepField + ".configRef"
	k.known(n, field, "apiVersion", "kind", "name", "namespace")
	ref := &ConfigRef{
		APIVersion: k.text(n, field, "apiVersion"),
		Kind:       k.text(n, field, "kind"),
		Name:       k.text(n, field, "name"),
		Namespace:  k.text(n, field, "namespace"),
	}
	if ref.Kind == "" || ref.Name == "" {
		k.fail(n, field, "it must have `kind` and `name`")
	}
	return ref
}

func (k *kptfileReader) selectors(step *yaml.Node, stepField, key string) (selectors []Selector) {
	for i, n := range k.list(yamlnode.Get(step, key), stepField+"."+key) {
		field := fmt.Sprintf("%s.%s[%d]", stepField, key, i)
		k.known(n, field, "apiVersion", "kind", "name", "namespace", "labels", "annotations", "resourceFileRegexp")
		selectors = append(selectors, Selector{
			APIVersion:  k.text(n, field, "apiVersion"),
			Kind:        k.text(n, field, "kind"),
			Name:        k.text(n, field, "name"),
			Namespace:   k.text(n, field, "namespace"),
			Labels:      k.stringMap(n, field, "labels"),
			Annotations: k.stringMap(n, field, "annotations"),
			File:        k.pattern(n, field, "resourceFileRegexp"),
		})
	}
	return selectors
}

func (k *kptfileReader) pattern(parent *yaml.Node, field, key string) *regexp.Regexp {
	text := k.text(parent, field, key)
	if text == "" {
		return nil
	}
	pattern, err := regexp.Compile(text)
	if err != nil {
		k.fail(yamlnode.Get(parent, key), field+"."+key, "%v; it is a regular expression, not a glob", err)
	}
	return pattern
}
