package functions

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// renderRoots renders several root packages side by side. It writes them in order, so the result is the same as one by one.
func (o *renderOptions) renderRoots(ctx context.Context, out *outcome, runtime *steps.Runtime) error {
	roots, err := steps.FindRoots(o.dirs, o.recursive)
	if err != nil {
		out.addReports(nil, err, o.dirs[0])
		return err
	}
	output := &rootsOutput{outcome: out, roots: roots}
	if err := output.check(); err != nil {
		return err
	}
	o.out.diffPaths = cmp.Or(o.out.diffPaths, fromCwd)

	tally := out.env.Console.ShowTally(len(roots), out.env.Pods)
	defer tally.Hide()
	render := func(ctx context.Context, job *pipeline.Job) renderedRoot {
		root := o.read(ctx, roots[job.Index], job)
		job.SetSize(root.size())
		renderer := o.renderer(runtime, job)
		renderer.Rank = job.Index
		return root.render(ctx, renderer)
	}

	var sum summary
	var failure error
	for root := range pipeline.RunInOrder(ctx, len(roots), out.env.Pods, out.env.ErrOut, render) {
		changedBefore := out.changedFiles
		err := o.commit(ctx, out, root, func() error { return output.write(ctx, root) })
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
	if o.keepGoing {
		failure = sum.printAfter(out, failure)
	}
	return cmp.Or(failure, context.Cause(ctx), output.flush(failure == nil && ctx.Err() == nil))
}

// A rootsOutput implements -o for several root packages.
type rootsOutput struct {
	*outcome
	roots []string
	// held buffers stdout until every package has succeeded. Piped to kubectl apply --prune, a part would delete the rest.
	held bytes.Buffer
}

func (r *rootsOutput) check() error {
	if r.output == toStdout && len(r.roots) > 1 {
		return errors.New("-o stdout writes one package's ResourceList; for several use -o unwrap or -o DIR")
	}
	if r.output == "" || r.output == toStdout || r.output == toUnwrap {
		return nil
	}
	for _, root := range r.roots {
		if path := cli.RealPath(root); path != "" && !filepath.IsLocal(fromWorkingDir(path)) {
			return fmt.Errorf("-o DIR puts each package at its path from the working directory, and %s lies outside that", root)
		}
	}
	return nil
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
	dir := filepath.Join(r.output, fromWorkingDir(root.tree.Path))
	if err := os.MkdirAll(filepath.Dir(dir), 0o777); err != nil {
		return err
	}
	return krm.WriteDir(ctx, dir, resources, root.tree)
}

func (r *rootsOutput) flush(isComplete bool) error {
	if !isComplete || r.held.Len() == 0 {
		return nil
	}
	_, err := r.held.WriteTo(r.env.Out)
	return err
}
