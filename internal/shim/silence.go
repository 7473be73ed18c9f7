package shim

import (
	"errors"
	"path"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/image"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/yamlnode"
)

// ErrSilent refuses the empty output of a function that is no validator.
var ErrSilent = errors.New("the function wrote nothing, which kpt would take as an order to delete every file")

// OutputForSilence returns what to write for a function that succeeded and wrote nothing.
// The command line does not say whether it is a validator, so this goes by its input.
func OutputForSilence(input []byte, function string) ([]byte, error) {
	list, err := krm.ParseList(input)
	if err != nil {
		return nil, ErrSilent
	}
	allHave := func(annotation string) bool {
		lacks := func(item *yaml.Node) bool { return yamlnode.Get(item, "metadata", "annotations", annotation) == nil }
		return !slices.ContainsFunc(list.Items, lacks)
	}
	// kustomize writes no file, and refuses a validator that returns its input.
	if allHave("kustomize.config.k8s.io/id") {
		return nil, nil
	}
	isRender := allHave("internal.config.kubernetes.io/package-path")
	if !isRender || (isStep(list.Items, "mutators", function) && !isStep(list.Items, "validators", function)) {
		return nil, ErrSilent
	}
	// If selectors hid the Kptfile and it is a mutator after all, this changes nothing.
	return input, nil
}

func isStep(items []*yaml.Node, role, function string) bool {
	repository, _, _ := image.Split(function)
	isFunction := func(step *yaml.Node) bool {
		written, _, _ := image.Split(yamlnode.Text(step, "image"))
		return written == repository || (path.Base(repository) == written && written != "")
	}
	return slices.ContainsFunc(items, func(item *yaml.Node) bool {
		steps := yamlnode.Get(item, "pipeline", role)
		return yamlnode.Text(item, "kind") == krm.Kptfile && steps != nil && slices.ContainsFunc(steps.Content, isFunction)
	})
}
