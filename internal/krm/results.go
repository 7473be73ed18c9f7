package krm

import (
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// A Result is a function's result, with the places in the user's files that it is about.
type Result struct {
	evaluator.Result
	// Location is ours, and no part of kpt's format.
	Location Location `json:"-"`
}

// ParseResults reads the value of a ResourceList's results field.
func ParseResults(list *yaml.Node) []Result {
	var results []Result
	for _, result := range evaluator.ParseResults(list) {
		results = append(results, Result{Result: result})
	}
	return results
}
