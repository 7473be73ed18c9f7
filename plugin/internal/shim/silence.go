package shim

import (
	"errors"
	"slices"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
)

// ErrSilent is the error for a function that printed no data and may be a mutator.
var ErrSilent = errors.New("the function wrote nothing, which kpt would take as an order to delete every file")

const packagePathKey = "internal.config.kubernetes.io/package-path"

// unbuildable is a resource that makes kustomize fail when it resolves a build's references. The error shows its name.
const unbuildable = `apiVersion: v1
kind: Pod
metadata:
  name: the-function-wrote-nothing
spec:
  volumes: only a validator may write nothing
`

// unplaceable is a resource that makes kpt fail, because its package path is invalid. The error shows that path.
const unplaceable = `apiVersion: v1
kind: ConfigMap
metadata:
  name: the-function-wrote-nothing
  annotations:
    ` + packagePathKey + `: the function wrote nothing, which only a validator may do
`

// OutputForSilence returns the output to print for a function that succeeded and printed no data.
//
// That is fine for a validator, but for a mutator the caller would delete every resource, and the command line does not
// say which the function is. So the output has one invalid resource. `kpt fn render` and kustomize ignore a validator's
// resources, which means that only a mutator fails. For any other caller, the result is ErrSilent.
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
	case len(list.Items) == 0: // With no input, nothing can be lost.
		return nil, nil
	case allHave("kustomize.config.k8s.io/id"): // kustomize refuses a validator that returns its input.
		list.Items = []*yaml.Node{yaml.MustParse(unbuildable).YNode()}
	case allHave(packagePathKey):
		list.Items = append(list.Items, yaml.MustParse(unplaceable).YNode())
	default:
		return nil, ErrSilent
	}
	return list.Encode()
}
