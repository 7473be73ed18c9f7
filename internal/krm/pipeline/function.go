package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/google/shlex"
	"sigs.k8s.io/kustomize/kyaml/yaml"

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

	// Label tells the step from others with the same image. It is the step's name, or else its script's file, or "".
	Label string `json:"-"`
	// Replaced is the Kptfile's image or command, if the user has replaced that with Exec.
	Replaced string `json:"-"`
	// line is where the entry starts in its Kptfile.
	line int
}

// A Runtime turns a step's function into something that can be called. Its methods may be called concurrently.
type Runtime interface {
	// Resolve works out what a function would run, with no request to a cluster or a registry. The config may be nil, and
	// dir is the package's directory, or "" for a stream. It returns the config as it will be sent, which for a script
	// carries the source. The image has its prefix and tag, is "" for a local command, and is valid even with an error.
	Resolve(fn Function, config *yaml.Node, dir string) (image string, sent *yaml.Node, err error)
	// ConnectEarly begins the requests that Open may have to wait for.
	ConnectEarly(ctx context.Context, fn Function)
	// Open returns a function that can be called, although its pod may still be starting. It takes the config that
	// Resolve gave. The image is Resolve's too, with a range of tags narrowed to one.
	Open(ctx context.Context, fn Function, config *yaml.Node) (function evaluator.Evaluator, image string, err error)
}

// SplitExec splits a command into words. It follows a shell's quotes and backslashes, and expands nothing.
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

// labelOf returns the Label for a step with this function config.
func labelOf(fn Function, config *yaml.Node) string {
	if fn.Name != "" || !strings.HasPrefix(fn.Image, scriptRegistry) {
		return cmp.Or(fn.Name, fn.Label)
	}
	file := cmp.Or(yamlnode.Text(config, "data", "sourceFile"), yamlnode.Text(config, "sourceFile"))
	return cmp.Or(file, fn.Label)
}

// scriptRegistry is the prefix of the image names that mean a script's language, such as fnrunner.internal/python.
const scriptRegistry = "fnrunner.internal/"
