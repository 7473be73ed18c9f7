package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// renderChangedRoots renders the root packages that the changes affect, or all if those are nil. It renders
// them side by side and writes them in order, so the result is the same as one by one.
func (o *renderOptions) renderChangedRoots(
	ctx context.Context, out *outcome, runtime *steps.Runtime, changes *steps.Changes,
) error {
	query := steps.RootQuery{Dirs: o.dirs, Recursive: o.recursive, Policy: o.policyDir, Changes: changes}
	roots, err := query.Find()
	if err != nil {
		out.addReports(nil, err, o.dirs[0])
		return err
	}
	// Do not judge the output of an earlier run, which this one replaces.
	roots = slices.DeleteFunc(roots, func(root krm.Root) bool {
		return root.Ignored && out.overwrite && isInside(resolvedPath(out.output), resolvedPath(root.Dir))
	})
	if len(roots) == 0 && !out.display.quiet {
		fmt.Fprintln(out.env.ErrOut, "There is no package to render.")
	}
	output := &rootsOutput{outcome: out, roots: withoutIgnored(roots)}
	if err := cmp.Or(output.check(), output.prepareOverwrite(query)); err != nil {
		return err
	}
	o.out.diffPaths = cmp.Or(o.out.diffPaths, fromCwd)

	tally := out.env.Console.ShowTally(len(roots), out.env.Pods)
	defer tally.Hide()
	render := func(ctx context.Context, job *pipeline.Job) renderedRoot {
		read := o.read
		if roots[job.Index].Ignored {
			read = readIgnored
		}
		root := read(ctx, roots[job.Index].Dir, job)
		job.SetSize(root.size())
		renderer := o.renderer(runtime, job)
		renderer.Rank = job.Index
		return root.render(ctx, renderer)
	}

	var sum summary
	var failure error
	for root := range pipeline.RunInOrder(ctx, len(roots), out.env.Pods, out.env.ErrOut, render) {
		changedBefore := out.changedFiles
		err := root.failure
		if roots[sum.total()].Ignored {
			out.addReports(root.result.Reports, err, filepath.Join(root.dir, krm.Kptfile))
		} else {
			err = o.commit(ctx, out, root, func() error { return output.write(ctx, root) })
		}
		tally.Add()
		sum.add(root, err, out.changedFiles-changedBefore)
		if err == nil {
			continue
		}
		if ctx.Err() != nil {
			return err
		}
		failure = pipeline.ErrReported
		if !errors.Is(err, pipeline.ErrReported) {
			fmt.Fprintf(out.env.ErrOut, "error: package %s: %v\n", root.dir, cli.Explain(err))
		}
		if !o.keepGoing {
			fmt.Fprintf(out.env.ErrOut, "Stopped at %s, package %d of %d; --keep-going renders the rest.\n",
				root.dir, sum.total(), len(roots))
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
	return output.flush(ctx)
}

func withoutIgnored(roots []krm.Root) []krm.Root {
	return slices.DeleteFunc(slices.Clone(roots), func(root krm.Root) bool { return root.Ignored })
}

// readIgnored reads a package that a .krmignore lists. The policy judges it, and it is neither rendered nor written.
func readIgnored(ctx context.Context, dir string, _ io.Writer) renderedRoot {
	root := renderedRoot{dir: dir, clock: startStopwatch()}
	root.tree, root.failure = krm.ReadTree(ctx, dir, krm.ReadOptions{ByPackage: true, Hidden: krm.OnlyHidden})
	return root
}

// A rootsOutput implements -o for several root packages.
type rootsOutput struct {
	*outcome
	roots []krm.Root
	// held buffers stdout until every package has succeeded. Piped to kubectl apply --prune, a part would delete the rest.
	held bytes.Buffer
	// files does the same for --overwrite. It is nil if there is no package at all, so that the directory is not emptied.
	files *krm.Output
}

func (r *rootsOutput) check() error {
	if r.output == toStdout && len(r.roots) > 1 {
		return errors.New("-o stdout writes one package's ResourceList; for several use -o unwrap or -o DIR")
	}
	if !r.toDir() {
		return nil
	}
	for _, root := range r.roots {
		if path := cli.RealPath(root.Dir); path != "" && !filepath.IsLocal(fromWorkingDir(path)) {
			return fmt.Errorf("-o DIR puts each package at its path from the working directory, and %s lies outside that", root.Dir)
		}
	}
	return nil
}

// prepareOverwrite refuses a directory that overlaps any root, and keeps the output of the roots that have not changed.
func (r *rootsOutput) prepareOverwrite(query steps.RootQuery) error {
	if !r.overwrite {
		return nil
	}
	query.Changes = nil
	all, err := query.Find()
	for _, root := range withoutIgnored(all) {
		if err := krm.CheckOverwrite(r.output, root.Dir); err != nil {
			return fmt.Errorf("%w; if that is only the output of an earlier run, list %s in .krmignore", err, r.output)
		}
		r.files = cmp.Or(r.files, new(krm.Output))
		if !slices.Contains(r.roots, root) {
			r.files.Keep(filepath.ToSlash(fromWorkingDir(cli.RealPath(root.Dir))))
		}
	}
	return err
}

func (r *rootsOutput) write(ctx context.Context, root renderedRoot) error {
	resources := r.forOutput(root.result.Resources)
	switch r.output {
	case toStdout:
		return r.outcome.write(ctx, root.tree, resources)
	case toUnwrap:
		text, err := krm.Unwrap(resources)
		if r.held.Len() > 0 && len(text) > 0 {
			r.held.WriteString("---\n")
		}
		r.held.Write(text)
		return err
	}
	if r.overwrite {
		return r.files.Add(filepath.ToSlash(fromWorkingDir(root.tree.Path)), resources, root.tree)
	}
	dir := filepath.Join(r.output, fromWorkingDir(root.tree.Path))
	if err := os.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return err
	}
	return krm.WriteDir(ctx, dir, resources, root.tree)
}

// flush writes what was held back, once every package has succeeded.
func (r *rootsOutput) flush(ctx context.Context) error {
	if r.files != nil {
		return r.overwriteDir(ctx, r.files)
	}
	_, err := r.held.WriteTo(r.env.Out)
	return err
}
