// Package script runs functions that have no image of their own.
//
// A script's pod runs a stock Python or Node image, whose command is a small launcher (launcher.py,
// launcher.js). The source travels with each call, so an edit needs no new pod. Only the runtime and
// the dependencies, together an Environment, decide which pod a script needs.
//
// An Evaluator turns the YAML into JSON before the call, and merges the reply back into the original
// nodes after it. So a script needs no YAML library, and resources keep their comments and spelling.
package script

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

const (
	// pseudoRegistry is the host in the image names that select a runtime, such as fnrunner.internal/python.
	// No registry exists there.
	pseudoRegistry = "fnrunner.internal"
	// maxSource bounds the size of a script.
	maxSource = 4 << 20
	// maxDependencies bounds the list of dependencies, which must fit in one environment variable.
	maxDependencies = 64 << 10
)

// A Runtime is a language and an optional version.
type Runtime struct{ Name, Version string }

const python, node = "python", "node"

var version = regexp.MustCompile(`^(\d+(\.\d+){0,2})?$`)

// ParseRuntime reads NAME[:VERSION].
func ParseRuntime(text string) (Runtime, error) {
	name, v, _ := strings.Cut(strings.TrimSuffix(text, ":latest"), ":")
	v = strings.TrimPrefix(v, "v")
	if (name != python && name != node) || !version.MatchString(v) {
		return Runtime{}, fmt.Errorf("%q is not a runtime; write python or node, with an optional version: python:3.12", text)
	}
	return Runtime{Name: name, Version: v}, nil
}

// RuntimeOf returns the runtime that a file's extension implies.
func RuntimeOf(file string) (Runtime, error) {
	switch strings.ToLower(path.Ext(file)) {
	case ".py":
		return Runtime{Name: python}, nil
	case ".js", ".mjs", ".cjs":
		return Runtime{Name: node}, nil
	}
	return Runtime{}, problem.Errorf(problem.ScriptLanguage, "%s ends in none of .py, .js and .mjs", file)
}

// Is reports whether an image name selects a script runtime, and not a real image.
func Is(ref string) bool { return strings.HasPrefix(ref, pseudoRegistry+"/") }

// ParseImage returns the runtime that an image name selects. A Kptfile's tag field overrides the name's own tag.
func ParseImage(ref, tag string) (Runtime, error) {
	if repository, _, _ := image.Split(ref); tag != "" {
		ref = repository + ":" + tag
	}
	return ParseRuntime(strings.TrimPrefix(ref, pseudoRegistry+"/"))
}

func (r Runtime) String() string { return strings.TrimSuffix(r.Name+":"+r.Version, ":") }

// Image returns the image name that selects the runtime.
func (r Runtime) Image() string { return pseudoRegistry + "/" + r.String() }

// A Script is the code of one function.
type Script struct {
	// Name is the file name that tracebacks show.
	Name                 string
	Source, Dependencies []byte
}

// A script that was read from a file travels in these annotations of the function config, in
// base64. Any bytes survive that, and the script may have a parameter that is called "source".
const (
	nameKey         = "fnrunner.dev/script-name"
	sourceKey       = "fnrunner.dev/script-source"
	dependenciesKey = "fnrunner.dev/script-dependencies"
)

// AddTo returns a function config that carries the script.
func (s Script) AddTo(config *yaml.Node) *yaml.Node {
	encode := base64.StdEncoding.EncodeToString
	annotate := func(key, text string) {
		value := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Style: yaml.DoubleQuotedStyle, Value: text}
		config = yamlnode.Set(yamlnode.Expand(config), value, "metadata", "annotations", key)
	}
	annotate(nameKey, s.Name)
	annotate(sourceKey, encode(s.Source))
	annotate(dependenciesKey, encode(s.Dependencies))
	return config
}

// fromConfig returns the script in a function config, and the config without the annotations that carried it.
func fromConfig(r Runtime, config *yaml.Node) (s Script, rest *yaml.Node, err error) {
	if annotations := yamlnode.Get(config, "metadata", "annotations"); yamlnode.Get(annotations, sourceKey) != nil {
		var dependenciesErr error
		s.Name = yamlnode.Text(annotations, nameKey)
		s.Source, err = base64.StdEncoding.DecodeString(yamlnode.Text(annotations, sourceKey))
		s.Dependencies, dependenciesErr = base64.StdEncoding.DecodeString(yamlnode.Text(annotations, dependenciesKey))
		for _, key := range []string{nameKey, sourceKey, dependenciesKey} {
			config = yamlnode.Set(config, nil, "metadata", "annotations", key)
		}
		err = errors.Join(err, dependenciesErr)
	} else {
		dependencies := keyPath(config, "dependencies")
		if n := yamlnode.Get(config, dependencies...); n != nil && n.Kind != yaml.ScalarNode {
			err = errors.New("`dependencies` must be the text of a requirements.txt or a package.json; write `dependencies: |`")
		}
		s.Source = []byte(yamlnode.Text(config, keyPath(config, "source")...))
		s.Dependencies = []byte(yamlnode.Text(config, dependencies...))
	}
	s.Name = cmp.Or(s.Name, map[string]string{python: "source.py", node: "source.js"}[r.Name])
	switch {
	case len(s.Source) == 0 && sourceFileOf(config) != "":
		err = fmt.Errorf("the function config names the file %q, but only the config reaches a function under kpt, "+
			"kustomize or Porch, or from stdin; put the script itself in the config, as `source: |`", sourceFileOf(config))
	case len(s.Source) == 0:
		err = fmt.Errorf("%s needs a script: the function config's `source` (in a ConfigMap, `data.source`) is missing or empty",
			r.Image())
	case len(s.Source) > maxSource:
		err = fmt.Errorf("the script has %d bytes, over the limit of %d MiB", len(s.Source), maxSource>>20)
	case len(s.Dependencies) > maxDependencies:
		err = fmt.Errorf("the list of dependencies has %d bytes, over the limit of %d KiB", len(s.Dependencies), maxDependencies>>10)
	}
	return s, config, err
}
