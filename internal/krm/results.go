package krm

import (
	"cmp"
	"fmt"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
)

// A Result is a function's result, with the places in the user's files that it is about.
type Result struct {
	evaluator.Result
	// Locations has an entry for each resource that fits the result. It is zero for one that is in no file.
	Locations []Location `json:"-"`
}

// LocationsOr returns the result's locations, with a fallback in place of each that is unknown.
func (r Result) LocationsOr(fallback Location) []Location {
	if len(r.Locations) == 0 {
		return []Location{fallback}
	}
	locations := make([]Location, len(r.Locations))
	for i, location := range r.Locations {
		locations[i] = cmp.Or(location, fallback)
	}
	return locations
}

// Ambiguity returns a remark to print after a result that fits several resources, and "" for any other.
func (r Result) Ambiguity() string {
	if len(r.Locations) < 2 {
		return ""
	}
	return fmt.Sprintf(" (matches %d resources, and may be about any of them)", len(r.Locations))
}

// parseResults reads the value of a ResourceList's results field.
func parseResults(list *yaml.Node) []Result {
	var results []Result
	for _, result := range evaluator.ParseResults(list) {
		results = append(results, Result{Result: result})
	}
	return results
}
