package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// renderRoots renders several root packages side by side. It writes them in order, so the result is the same as one by one.
func (o *renderOptions) renderRoots(ctx context.Context, out *outcome, runtime *steps.Runtime) error {
	roots, err := o.findRoots(ctx, out)
	if err != nil {
		return err
	}
	if len(roots) == 0 && !out.display.quiet {
		fmt.Fprintln(out.env.ErrOut, "There is no package to render.")
	}
	o.out.diffPaths = cmp.Or(o.out.diffPaths, fromCwd)

	tally := out.env.Console.ShowTally(len(roots), out.env.Pods)
	defer tally.Hide()
	render := func(ctx context.Context, job *pipeline.Job) renderedRoot {
		root := o.read(ctx, roots[job.Index], job)
		if root.tree != nil {
			job.SetSize(root.tree.Size)
		}
		renderer := o.renderer(runtime, job)
		renderer.Rank = job.Index
		return root.render(ctx, renderer)
	}

	var sum summary
	var failure error
	for root := range pipeline.RunInOrder(ctx, len(roots), out.env.Pods, out.env.ErrOut, render) {
		changedBefore := out.changedFiles
		err := o.commit(ctx, out, root)
		tally.Add()
		sum.add(root, err, out.changedFiles-changedBefore)
		if err == nil {
			continue
		}
		if ctx.Err() != nil {
			return err
		}
		failure = printError(out.env, fmt.Errorf("package %s: %w", root.Dir, err))
		if !o.keepGoing {
			fmt.Fprintf(out.env.ErrOut, "Stopped at %s, package %d of %d; --keep-going renders the rest.\n",
				root.Dir, sum.total(), len(roots))
			return failure
		}
	}
	failure = cmp.Or(o.judgeUnpackaged(ctx, out, runtime, &sum), failure)
	if o.keepGoing {
		failure = sum.printAfter(out, failure)
	}
	if err := cmp.Or(failure, context.Cause(ctx)); err != nil {
		return err
	}
	return out.flush(ctx)
}

// findRoots returns the root packages to render or to judge. It fails if -o cannot hold them.
func (o *renderOptions) findRoots(ctx context.Context, out *outcome) ([]krm.Root, error) {
	changes, err := o.changes(ctx, out.env)
	if err != nil {
		return nil, err
	}
	query := steps.RootQuery{Dirs: o.dirs, Recursive: o.recursive, Policy: o.policyDir, Changes: changes}
	roots, err := query.Find()
	if err != nil {
		return nil, err
	}
	// Do not judge the output of an earlier run, which this one replaces.
	roots = slices.DeleteFunc(roots, func(root krm.Root) bool {
		return root.Ignored && out.overwrite && isInside(resolvedPath(out.output), resolvedPath(root.Dir))
	})
	rendered := withoutIgnored(roots)
	if out.output == toStdout && len(rendered) > 1 {
		return nil, errors.New("-o stdout writes one package's ResourceList; for several use -o unwrap or -o DIR")
	}
	if err := out.checkOutputDirs(rendered); err != nil {
		return nil, err
	}
	if !out.overwrite {
		return roots, nil
	}
	query.Changes = nil
	all, err := query.Find()
	all = withoutIgnored(all)
	// Git shows no change in output that was never written.
	for _, root := range all {
		written, _ := os.ReadDir(filepath.Join(out.output, outputDirOf(root.Dir)))
		if len(written) == 0 && !slices.Contains(roots, root) {
			roots = append(roots, root)
		}
	}
	return roots, cmp.Or(err, out.checkOutputDirs(all), out.prepareOverwrite(all, withoutIgnored(roots)))
}

func (o *outcome) checkOutputDirs(roots []krm.Root) error {
	for _, root := range roots {
		if o.toDir() && !filepath.IsLocal(outputDirOf(root.Dir)) {
			return fmt.Errorf("-o DIR puts each package at its path from the working directory, and %s lies outside that", root.Dir)
		}
	}
	return nil
}

func withoutIgnored(roots []krm.Root) []krm.Root {
	return slices.DeleteFunc(slices.Clone(roots), func(root krm.Root) bool { return root.Ignored })
}

// outputDirOf returns where a package goes in the directory of -o.
func outputDirOf(dir string) string { return filepath.ToSlash(fromWorkingDir(resolvedPath(dir))) }

// prepareOverwrite refuses a directory that overlaps any root, and keeps the output of the roots that are not rendered.
func (o *outcome) prepareOverwrite(all, rendered []krm.Root) error {
	for _, root := range all {
		if err := krm.CheckOverwrite(o.output, root.Dir); err != nil {
			return fmt.Errorf("%w; if that is only the output of an earlier run, list %s in .krmignore", err, o.output)
		}
		o.files = cmp.Or(o.files, new(krm.Output))
		if !slices.Contains(rendered, root) {
			o.files.Keep(outputDirOf(root.Dir))
		}
	}
	return nil
}
