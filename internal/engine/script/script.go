// Package script runs functions that have no image of their own.
//
// A script's pod is a stock Python or Node image, whose command is a small
// harness. The source travels with each call, so an edit needs no new pod, and
// only the dependencies shape one. YAML is turned into JSON and back on this
// side, which is how a script needs no library and the resources keep their form.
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
)

const (
	// pseudoRegistry is the host of the image names that stand for a runtime. Nothing is served there.
	pseudoRegistry = "fnrunner.internal"
	// maxSource bounds a script.
	maxSource = 4 << 20
	// maxDependencies keeps their list within what Linux allows one environment variable.
	maxDependencies = 64 << 10
)

// A Runtime is a language, and perhaps its version.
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

// RuntimeOf goes by a file's extension.
func RuntimeOf(file string) (Runtime, error) {
	switch strings.ToLower(path.Ext(file)) {
	case ".py":
		return Runtime{Name: python}, nil
	case ".js", ".mjs", ".cjs":
		return Runtime{Name: node}, nil
	}
	return Runtime{}, fmt.Errorf("%s ends in none of .py, .js and .mjs; name its language with --runtime", file)
}

// Is reports whether an image name stands for a runtime.
func Is(ref string) bool { return strings.HasPrefix(ref, pseudoRegistry+"/") }

// ParseImage returns the runtime of an image name that Is one. A Kptfile's tag overrides the name's.
func ParseImage(ref, tag string) (Runtime, error) {
	if repository, _, _ := image.Split(ref); tag != "" {
		ref = repository + ":" + tag
	}
	return ParseRuntime(strings.TrimPrefix(ref, pseudoRegistry+"/"))
}

func (r Runtime) String() string { return strings.TrimSuffix(r.Name+":"+r.Version, ":") }

// Image returns the name that stands for the runtime.
func (r Runtime) Image() string { return pseudoRegistry + "/" + r.String() }

// A Script is the code of one function.
type Script struct {
	// Name is what tracebacks call it.
	Name                 string
	Source, Dependencies []byte
}

// A script from a file travels in these annotations of the function config, so
// that any bytes survive and any parameter may be called "source".
const (
	nameKey         = "fnrunner.dev/script-name"
	sourceKey       = "fnrunner.dev/script-source"
	dependenciesKey = "fnrunner.dev/script-dependencies"
)

// AddTo returns a function config that carries the script.
func (s Script) AddTo(config *yaml.Node) *yaml.Node {
	encode := base64.StdEncoding.EncodeToString
	for _, pair := range [][2]string{{nameKey, s.Name}, {sourceKey, encode(s.Source)}, {dependenciesKey, encode(s.Dependencies)}} {
		value := &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Style: yaml.DoubleQuotedStyle, Value: pair[1]}
		config = yamlnode.Set(yamlnode.Expand(config), value, "metadata", "annotations", pair[0])
	}
	return config
}

// fromConfig returns the script in a function config, and the config as the script is to see it.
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
		holder := config
		if yamlnode.Text(config, "kind") == "ConfigMap" {
			holder = yamlnode.Get(config, "data")
		}
		if n := yamlnode.Get(holder, "dependencies"); n != nil && n.Kind != yaml.ScalarNode {
			err = errors.New("`dependencies` must be the text of a requirements.txt or a package.json; write `dependencies: |`")
		}
		s.Source = []byte(yamlnode.Text(holder, "source"))
		s.Dependencies = []byte(yamlnode.Text(holder, "dependencies"))
	}
	s.Name = cmp.Or(s.Name, map[string]string{python: "source.py", node: "source.js"}[r.Name])
	switch {
	case len(s.Source) == 0 && sourceFileOf(config) != "":
		err = fmt.Errorf("the function config names the file %q, but only the config reaches a function under kpt, "+
			"kustomize or Porch, or from stdin; put the script itself in the config, as `source: |`", sourceFileOf(config))
	case len(s.Source) == 0:
		err = fmt.Errorf(
			"%s needs a script: the function config's `source` (in a ConfigMap, `data.source`) is missing or empty",
			r.Image(),
		)
	case len(s.Source) > maxSource:
		err = fmt.Errorf("the script has %d bytes, over the limit of %d MiB", len(s.Source), maxSource>>20)
	case len(s.Dependencies) > maxDependencies:
		err = fmt.Errorf("the list of dependencies has %d bytes, over the limit of %d KiB", len(s.Dependencies), maxDependencies>>10)
	}
	return s, config, err
}
