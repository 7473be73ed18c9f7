package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/google/shlex"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// A Function is an entry of a Kptfile's pipeline.
type Function struct {
	Name       string            `json:"name,omitempty"`
	Image      string            `json:"image,omitempty"`
	Tag        string            `json:"tag,omitempty"`
	Exec       string            `json:"exec,omitempty"`
	ConfigPath string            `json:"configPath,omitempty"`
	ConfigMap  map[string]string `json:"configMap,omitempty"`
	ConfigRef  *ConfigRef        `json:"configRef,omitempty"`
	Selectors  []Selector        `json:"selectors,omitempty"`
	Exclude    []Selector        `json:"exclude,omitempty"`
	// When is a CEL expression. If it is false, the step is skipped.
	When string `json:"when,omitempty"`

	// Label is the step's name, or else its script's file, or "". A Step sets it.
	Label string `json:"-"`
	// Replaced is the image or command that Exec runs in place of, or "".
	Replaced string `json:"-"`
	// line is the entry's in its Kptfile.
	line int
}

// A Runtime readies functions to be called. Its methods may be called concurrently.
type Runtime interface {
	// ConnectEarly begins to connect to the pod that a function is likely to have.
	ConnectEarly(ctx context.Context, fn Function)
	// Open returns at once, while a pod may still be starting. That may depend on the config, which may
	// be nil. The image is the function's with its prefix and tag, and "" for an executable.
	Open(ctx context.Context, fn Function, config *yaml.Node) (e evaluator.Evaluator, image string, err error)
	// Image returns as much of that image as is known without asking a registry.
	Image(fn Function) string
	// CompleteConfig returns a config with what it needs of the files in dir, which is "" if there are none.
	CompleteConfig(fn Function, config *yaml.Node, dir string) (*yaml.Node, error)
	// Explain adds the remedy to an error that goes into a Report. It keeps nil.
	Explain(err error) error
}

// SplitExec cuts an exec string into words, with a shell's quotes and nothing else of it.
func SplitExec(command string) ([]string, error) {
	argv, err := shlex.Split(command)
	if err != nil {
		return nil, fmt.Errorf("the command %q has a quote or a backslash that is not closed", command)
	}
	if len(argv) == 0 {
		return nil, fmt.Errorf("the command %q is empty", command)
	}
	return argv, nil
}

// labelOf returns what tells a step from others of its image.
func labelOf(fn Function, config *yaml.Node) string {
	if fn.Name != "" || !strings.HasPrefix(fn.Image, scriptRegistry) {
		return cmp.Or(fn.Name, fn.Label)
	}
	file := cmp.Or(yamlnode.Text(config, "data", "sourceFile"), yamlnode.Text(config, "sourceFile"))
	return cmp.Or(file, fn.Label)
}

// scriptRegistry begins the image names that stand for a script's runtime.
const scriptRegistry = "fnrunner.internal/"
