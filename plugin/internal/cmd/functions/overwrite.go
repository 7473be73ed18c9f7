package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
)

// overwriteDir makes the directory of -o hold exactly the output. With --diff, it prints the changes instead.
func (o *outcome) overwriteDir(ctx context.Context, output *krm.Output) error {
	plan, err := output.Plan(ctx, o.output, !o.diff, func(warning string) { o.env.Console.Warn(warning) })
	if err != nil {
		return err
	}
	for _, name := range plan.Hidden {
		if o.hasPolicy {
			return krm.InFile(plan.Dir.Show(name),
				errors.New("it is not in the output, so the policy has not checked its resources; move it into a package, or delete it"))
		}
		o.env.Console.Warn(plan.Dir.Show(name) + " holds resources that are not in the output, and is left as it is")
	}
	o.diffPaths = cmp.Or(o.diffPaths, fromCwd)
	return o.applyOrDiff(plan.Dir, plan.Changes, func() error { return plan.Apply(ctx) })
}

// applyOrDiff calls apply to make a directory's changes, and prints the name of each deleted file, even under --quiet.
// With --diff, it only prints the changes, and records them as drift.
func (o *outcome) applyOrDiff(dir atomicwrite.Dir, changes []atomicwrite.Change, apply func() error) error {
	o.changedFiles += len(changes)
	if o.diff {
		return o.printDrift(dir, changes)
	}
	if err := apply(); err != nil {
		return err
	}
	for _, change := range changes {
		if change.After == nil {
			fmt.Fprintln(o.env.ErrOut, "Deleted", dir.Show(change.Path))
		}
	}
	return nil
}

func (o *outcome) printDrift(dir atomicwrite.Dir, changes []atomicwrite.Change) error {
	for _, change := range changes {
		name := change.Path
		if o.diffPaths == fromCwd {
			name = filepath.ToSlash(fromWorkingDir(dir.Abs(change.Path)))
		}
		o.addDrift(dir.Abs(change.Path), change)
		if err := printDiff(o.env.Out, name, change); err != nil {
			return err
		}
	}
	return nil
}
