package functions

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// overwriteDir makes the directory of -o hold exactly the output. With --diff, it prints the changes instead.
func (o *outcome) overwriteDir(ctx context.Context, output *krm.Output) error {
	warn := func(warning string) { o.env.Console.Warn(warning) }
	plan, err := output.Plan(ctx, o.output, !o.diff, warn)
	if err != nil {
		return err
	}
	o.changedFiles += len(plan.Changes)
	if o.diff {
		return o.printOverwrite(plan)
	}
	if err := plan.Apply(ctx); err != nil {
		return err
	}
	for _, change := range plan.Changes {
		if change.After == nil {
			fmt.Fprintln(o.env.ErrOut, "Deleted", plan.Dir.Show(change.Path))
		}
	}
	return nil
}

// printOverwrite prints the drift. Its paths start at the working directory, unless --diff-paths says otherwise.
func (o *outcome) printOverwrite(plan *krm.Overwrite) error {
	for _, change := range plan.Changes {
		name := change.Path
		if o.diffPaths != fromPackage {
			name = filepath.ToSlash(fromWorkingDir(plan.Dir.Abs(change.Path)))
		}
		o.addDrift(plan.Dir.Abs(change.Path), change)
		if err := printDiff(o.env.Out, name, change); err != nil {
			return err
		}
	}
	return nil
}
