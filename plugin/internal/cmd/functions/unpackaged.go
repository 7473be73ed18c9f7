package functions

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// searchedDirs returns the directories that --recursive looks at. An argument that is a manifest in no package stands
// for its directory.
func (o *renderOptions) searchedDirs() []string {
	dirs := slices.Clone(o.dirs)
	for _, arg := range o.args {
		if krm.IsInput(arg) && len(steps.PackagesOf([]string{arg})) == 0 {
			dirs = append(dirs, filepath.Dir(arg))
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// judgeUnpackaged runs the validators of --policy over the manifests that --recursive passes by, because they are in no
// package. They could be deployed all the same. It prints its failures, and adds them to the summary.
func (o *renderOptions) judgeUnpackaged(ctx context.Context, out *outcome, runtime *steps.Runtime, sum *summary) error {
	if o.policy == nil || !o.recursive {
		return nil
	}
	var failure error
	for _, dir := range o.searchedDirs() {
		root := o.readUnpackaged(ctx, dir)
		if root.failure == nil && (root.tree == nil || len(root.tree.Hidden) == 0) {
			continue
		}
		root = root.render(ctx, o.renderer(runtime, out.env.ErrOut))
		out.addReports(root.result.Reports, root.failure, filepath.Join(o.policyDir, krm.Kptfile))
		if root.failure == nil {
			continue
		}
		failure = printError(out.env, root.failure)
		fmt.Fprintf(out.env.ErrOut, "The policy also judges the manifests below %s that are in no package; "+
			"to leave them out, name the directories that hold only packages.\n", dir)
		sum.add(root, root.failure, 0)
	}
	return failure
}

// readUnpackaged reads what lies below a directory, but for its packages and the output of -o. The tree is nil if the
// directory is a package itself.
func (o *renderOptions) readUnpackaged(ctx context.Context, dir string) renderedRoot {
	root := renderedRoot{Root: krm.Root{Dir: dir + " (outside the packages)"}, clock: startStopwatch()}
	if _, err := os.Lstat(filepath.Join(dir, krm.Kptfile)); err == nil {
		return root
	}
	options := krm.ReadOptions{ByPackage: true, Hidden: krm.OnlyHidden}
	// Ignore the error: a directory need not have packages, and one that this misses is read below.
	packages, _ := krm.RootSearch{WithIgnored: true}.Find(cli.RealPath(dir))
	for _, found := range packages {
		options.Skip = append(options.Skip, found.Dir)
	}
	if o.out.toDir() {
		options.Skip = append(options.Skip, resolvedPath(o.out.output))
	}
	root.tree, root.failure = krm.ReadTree(ctx, dir, options)
	return root
}
