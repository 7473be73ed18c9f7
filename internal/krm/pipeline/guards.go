package pipeline

import (
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/yamlnode"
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

func emptied(text string) error {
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
	return emptied("the result leaves " + what + " with no resources")
}

// CheckKptfileStays fails if steps have deleted or moved the Kptfile of the package in dir, a path from the root package.
func CheckKptfileStays(what, dir string, before, after []*krm.Resource) error {
	if len(inFile(before, dir, krm.Kptfile)) == 0 || len(inFile(after, dir, krm.Kptfile)) > 0 {
		return nil
	}
	isMoved := func(r *krm.Resource) bool {
		return r.Path != krm.Kptfile && yamlnode.Text(r.Node, "kind") == krm.Kptfile
	}
	if slices.ContainsFunc(after, isMoved) {
		return EmptiedError("the result moves the Kptfile of " + what + "; a function must keep each item's metadata.annotations, " +
			"which hold its path")
	}
	return emptied("the result removes the Kptfile of " + what)
}
