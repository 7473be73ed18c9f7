package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

type renderOptions struct {
	runtimeFlags
	in          inputFlags
	out         outputFlags
	guards      guardFlags
	allowExec   bool
	writeStatus bool
	recursive   bool
	keepGoing   bool
}

func newRender(s *session) *cobra.Command {
	o := new(renderOptions)
	cmd := &cobra.Command{
		Use:   "render [PKG...]",
		Short: "Run the Kptfile pipelines of a package and its subpackages",
		Example: `  # Render the package in this directory, in place
  kubectl fnrunner render

  # Check a whole repository: exit with 1 for a failure, and with 2 for drift
  kubectl fnrunner render --recursive --keep-going --diff --detailed-exit-code --sarif findings.sarif

  # Apply the result, and change no file
  kubectl fnrunner render shop -o unwrap --drop-local-config | kubectl apply -f -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) <= 1 {
				args = []string{directoryIn(args)}
			}
			return o.run(cmd.Context(), s, args)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.allowExec, "allow-exec", false, "Let the pipelines run local commands")
	flags.BoolVar(&o.calls.network, "allow-network", false, "Let every function use the cluster's network")
	flags.BoolVar(&o.writeStatus, "write-status", false, "Record the outcome in the Kptfile's status, even if it has none yet")
	flags.BoolVarP(&o.recursive, "recursive", "R", false, "Render every package below a directory that has no Kptfile")
	flags.BoolVar(&o.keepGoing, "keep-going", false,
		"After a failure, run the other validators and packages, and end with a summary")
	o.in.add(cmd)
	o.out.add(cmd)
	o.guards.add(cmd)
	o.calls.addSettings(cmd)
	o.pods.add(cmd)
	return cmd
}

func (o *renderOptions) run(ctx context.Context, s *session, dirs []string) error {
	o.spellLatest = true
	o.repeats = o.out.watch
	s.console.quiet = o.out.display.quiet
	runtime, err := s.newRuntime(&o.runtimeFlags)
	if err := errors.Join(err, o.out.check()); err != nil {
		return err
	}
	once := func(runtime *functionRuntime) error {
		out := &outcome{outputFlags: &o.out, session: s}
		if o.recursive || len(dirs) > 1 {
			return out.finish(ctx, o.renderRoots(ctx, out, runtime, dirs), "")
		}
		return o.renderOne(ctx, out, runtime, dirs[0])
	}
	if !o.out.watch {
		return once(runtime)
	}
	w := watcher{session: s, flags: &o.runtimeFlags, outputs: o.out.reportFiles()}
	w.watch(ctx, dirs, once)
	return nil
}

// A renderedRoot is a package and its subpackages, rendered and not yet written.
type renderedRoot struct {
	dir string
	// tree is nil if it could not be read.
	tree    *krm.Tree
	result  pipeline.Rendering
	failure error
	clock   *stopwatch
}

func (o *renderOptions) renderOne(ctx context.Context, out *outcome, runtime *functionRuntime, dir string) error {
	root := o.render(ctx, runtime, dir, out.session.ErrOut)
	err := o.commit(ctx, out, root, func() error { return out.write(ctx, root.tree, root.result.Resources) })
	if o.keepGoing {
		var sum summary
		sum.add(root, err, out.changedFiles)
		err = sum.printAfter(out, err)
	}
	if root.tree == nil {
		return pipeline.JoinFailures(err, out.writeSARIF(ctx))
	}
	return out.finish(ctx, err, "")
}

func (o *renderOptions) render(ctx context.Context, runtime *functionRuntime, dir string, progress io.Writer) renderedRoot {
	root := renderedRoot{dir: dir, clock: startStopwatch()}
	options := krm.ReadOptions{ByPackage: true, SkipNonKRM: o.in.skipNonKRM, ToWrite: o.out.inPlace()}
	options.Warn = func(warning string) { fmt.Fprintln(progress, "Warning:", warning) }
	root.tree, root.failure = krm.ReadTree(ctx, dir, options)
	if root.failure != nil {
		return root
	}
	root.clock.lap("reading")
	renderer := runtime.renderer(ctx)
	renderer.Progress = progress
	renderer.Display = o.out.display.display(runtime.console)
	renderer.AllowExec = o.allowExec
	renderer.FailOn = o.guards.failOn
	renderer.AllowEmpty = o.guards.allowEmpty
	renderer.KeepGoing = o.keepGoing
	root.result, root.failure = renderer.Render(ctx, root.tree)
	root.clock.lap("connecting and running")
	return root
}

// commit writes a root in place or, with -o, by writeOutput. It returns the root's failure, or its own.
func (o *renderOptions) commit(ctx context.Context, out *outcome, root renderedRoot, writeOutput func() error) error {
	err := root.failure
	switch {
	case root.tree == nil:
	case ctx.Err() != nil:
		err = cmp.Or(err, context.Cause(ctx))
	case o.out.output == "":
		err = o.writeInPlace(ctx, out, root.tree, root.result, err)
	case err == nil:
		err = writeOutput()
	}
	if o.out.display.verbose {
		root.clock.lap("writing")
		fmt.Fprintln(out.session.ErrOut, root.clock)
	}
	out.addReports(root.result.Reports, err, filepath.Join(root.dir, krm.Kptfile))
	return err
}

// writeInPlace returns the render's failure, or its own.
func (o *renderOptions) writeInPlace(
	ctx context.Context, out *outcome, tree *krm.Tree, result pipeline.Rendering, failure error,
) error {
	if failure != nil && o.out.diff {
		return failure
	}
	savesResult := failure == nil || result.SaveOnFailure
	savesStatus := result.Valid && (o.writeStatus || pipeline.HasStatus(tree.Resources))
	if !savesResult && !savesStatus {
		return failure
	}
	resources := tree.Resources
	if savesResult {
		resources = result.Resources
	}
	if savesStatus {
		var err error
		resources, err = pipeline.WithStatus(resources, result.Reports, failure)
		if err != nil {
			return pipeline.JoinFailures(failure, err)
		}
	}
	if err := out.writeBack(ctx, tree, resources, failure == nil); err != nil {
		return pipeline.JoinFailures(failure, err)
	}
	if savesResult && !o.out.diff && !o.out.display.quiet {
		fmt.Fprintln(out.session.ErrOut, result.Summary(failure))
	}
	return failure
}
