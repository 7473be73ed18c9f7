package pipeline

import (
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
)

// FailOn is the lowest severity of a result that fails a step whose function exits with 0.
type FailOn string

// These are the values of FailOn. The zero value means FailOnError.
const (
	FailOnError   FailOn = "error"
	FailOnWarning FailOn = "warning"
	FailOnNone    FailOn = "none"
)

func (f FailOn) isFailedBy(result krm.Result) bool {
	switch f {
	case FailOnNone:
		return false
	case FailOnWarning:
		return result.IsFinding()
	default:
		return result.IsError()
	}
}

// An EmptiedError refuses a result with no resources or no Kptfile, which is more likely a bug in a function than its purpose.
type EmptiedError string

func (e EmptiedError) Error() string { return string(e) }

// emptied returns the error for a result that lost too much. If the functions returned only new resources, they are
// generators that forgot their input. The error then has no Reason, whose remedy would be to accept the loss.
func emptied(text string, before, after []*krm.Resource) error {
	nameOf := func(r *krm.Resource) string { return r.Text("kind") + "/" + r.Text("metadata", "name") }
	existed := map[string]bool{}
	unsent := map[*krm.Resource]bool{}
	for _, r := range before {
		existed[nameOf(r)] = true
		unsent[r] = true
	}
	returned := slices.DeleteFunc(slices.Clone(after), func(r *krm.Resource) bool { return unsent[r] })
	if len(returned) > 0 && !slices.ContainsFunc(returned, func(r *krm.Resource) bool { return existed[nameOf(r)] }) {
		return EmptiedError(text + "; a function's output replaces its input, so a generator must return its input too")
	}
	return &problem.Error{Reason: problem.PackageEmptied, Err: EmptiedError(text)}
}

// CheckNotEmptied fails if steps have deleted every resource, or every one that is not local config. A resource
// that was not sent to the steps, such as a step's own config, does not count. The error names the package as what.
func CheckNotEmptied(what string, before, after []*krm.Resource, steps ...*Step) error {
	isContent := func(r *krm.Resource) bool {
		isConfig := slices.ContainsFunc(steps, func(s *Step) bool { return s.isOwnConfig(r) })
		return !r.Withheld && !isConfig && !r.IsLocalConfig()
	}
	if len(after) >= len(before) || slices.ContainsFunc(after, isContent) {
		return nil
	}
	if len(after) > 0 && !slices.ContainsFunc(before, isContent) {
		return nil
	}
	return emptied("the result leaves "+what+" with no resources", before, after)
}

// CheckKptfileStays fails if steps have deleted or moved the Kptfile of the package in dir, a path from the root package.
func CheckKptfileStays(what, dir string, before, after []*krm.Resource) error {
	if len(inFile(before, dir, krm.Kptfile)) == 0 || len(inFile(after, dir, krm.Kptfile)) > 0 {
		return nil
	}
	return emptied("the result removes the Kptfile of "+what, before, after)
}
