package shim

import (
	"errors"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// ErrSilent refuses the empty output of a function that is no validator.
var ErrSilent = errors.New("the function wrote nothing, which kpt would take as an order to delete every file")

const packagePathKey = "internal.config.kubernetes.io/package-path"

// unbuildable is an item that kustomize fails on, naming it, when it resolves the references of a build.
const unbuildable = `apiVersion: v1
kind: Pod
metadata:
  name: the-function-wrote-nothing
spec:
  volumes: only a validator may write nothing
`

// unplaceable is an item that kpt cannot place in the package, and whose path its error quotes.
const unplaceable = `apiVersion: v1
kind: ConfigMap
metadata:
  name: the-function-wrote-nothing
  annotations:
    ` + packagePathKey + `: the function wrote nothing, which only a validator may do
`

// OutputForSilence returns what to write for a function that succeeded and wrote nothing.
// The command line does not say whether it is a validator. But kpt's render and kustomize
// both drop the items that a validator adds, so an item that they cannot use fails only a mutator.
func OutputForSilence(input []byte) ([]byte, error) {
	list, err := krm.ParseList(input)
	if err != nil {
		return nil, ErrSilent
	}
	allHave := func(annotation string) bool {
		lacks := func(item *yaml.Node) bool { return yamlnode.Get(item, "metadata", "annotations", annotation) == nil }
		return !slices.ContainsFunc(list.Items, lacks)
	}
	switch {
	case len(list.Items) == 0: // nothing can be lost
		return nil, nil
	case allHave("kustomize.config.k8s.io/id"): // kustomize refuses a validator that returns its input
		list.Items = []*yaml.Node{yaml.MustParse(unbuildable).YNode()}
	case allHave(packagePathKey):
		list.Items = append(list.Items, yaml.MustParse(unplaceable).YNode())
	default:
		return nil, ErrSilent
	}
	return list.Encode()
}
