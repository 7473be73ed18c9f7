package functions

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
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type renderOptions struct {
	functions   steps.Flags
	in          inputFlags
	out         outputFlags
	guards      guardFlags
	allowExec   bool
	writeStatus bool
	recursive   bool
	keepGoing   bool
	dirs        []string
	display     pipeline.Display
	// keepsStatus is set if --replace has changed the steps. The Kptfile's status is then not updated.
	keepsStatus bool
}

func newRender(env *cli.Env) *cobra.Command {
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
		RunE: env.RunE(o),
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.allowExec, "allow-exec", false, "Let the pipelines run local commands")
	flags.BoolVar(&o.functions.Calls.Network, "allow-network", false, "Let every function use the cluster's network")
	flags.BoolVar(&o.writeStatus, "write-status", false, "Record the outcome in the Kptfile's status, even if it has none yet")
	flags.BoolVarP(&o.recursive, "recursive", "R", false, "Render every package below a directory that has no Kptfile")
	flags.BoolVar(&o.keepGoing, "keep-going", false,
		"After a failure, run the other validators and packages, and end with a summary")
	o.in.add(cmd)
	cli.Group(cmd, "Single steps", func() {
		o.functions.Steps.AddReplace(cmd)
		o.functions.Steps.AddInputs(cmd)
	})
	cli.Group(cmd, "Output", func() {
		o.out.add(cmd)
		o.guards.add(cmd)
	})
	o.functions.Calls.AddSettings(cmd)
	o.functions.Pods.Add(cmd)
	return cmd
}

func (o *renderOptions) Complete(_ *cobra.Command, args []string) error {
	o.dirs = args
	if len(args) <= 1 {
		o.dirs = []string{directoryIn(args)}
	}
	o.out.complete()
	o.functions.SpellLatest = true
	o.functions.Repeats = o.out.watch
	return o.functions.Complete()
}

func (o *renderOptions) Validate() error {
	return errors.Join(o.functions.Validate(), o.out.validate())
}

func (o *renderOptions) Run(ctx context.Context, env *cli.Env) error {
	env.Console.Quiet = o.out.display.quiet
	o.display = o.out.display.display(env.Console)
	once := func(runtime *steps.Runtime) error {
		if err := runtime.CheckSteps(ctx, env.Console, o.dirs); err != nil {
			return err
		}
		out, err := o.out.begin(env)
		if err != nil {
			return err
		}
		o.keepsStatus = runtime.Replaces()
		if o.recursive || len(o.dirs) > 1 {
			return out.finish(ctx, o.renderRoots(ctx, out, runtime), "")
		}
		return o.renderOne(ctx, out, runtime, o.dirs[0])
	}
	if !o.out.watch {
		return withRuntime(env, &o.functions, once)
	}
	w := watcher{env: env, flags: &o.functions, outputs: o.out.reportFiles()}
	w.watch(ctx, o.dirs, once)
	return nil
}

// A renderedRoot is the result of rendering a root package and its subpackages, before it is written.
type renderedRoot struct {
	dir string
	// tree is nil if the package could not be read.
	tree    *krm.Tree
	result  pipeline.Rendering
	failure error
	clock   *stopwatch
}

func (o *renderOptions) renderOne(ctx context.Context, out *outcome, runtime *steps.Runtime, dir string) error {
	root := o.read(ctx, dir, out.env.ErrOut)
	if root.tree != nil {
		tally := out.env.Console.ShowTally(len(root.tree.Packages), out.env.Pods)
		renderer := o.renderer(runtime, out.env.ErrOut)
		renderer.OnPackageDone = tally.Add
		root = root.render(ctx, renderer)
		tally.Hide()
	}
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

func (o *renderOptions) read(ctx context.Context, dir string, progress io.Writer) renderedRoot {
	root := renderedRoot{dir: dir, clock: startStopwatch()}
	options := krm.ReadOptions{ByPackage: true, SkipNonKRM: o.in.skipNonKRM, ToWrite: o.out.inPlace()}
	options.Warn = func(warning string) { fmt.Fprintln(progress, "Warning:", warning) }
	root.tree, root.failure = krm.ReadTree(ctx, dir, options)
	root.clock.lap("reading")
	return root
}

func (o *renderOptions) renderer(runtime *steps.Runtime, progress io.Writer) pipeline.Renderer {
	renderer := runtime.Renderer(progress)
	renderer.Display = o.display
	renderer.AllowExec = o.allowExec
	renderer.FailOn = o.guards.failOn
	renderer.AllowEmpty = o.guards.allowEmpty
	renderer.KeepGoing = o.keepGoing
	return renderer
}

func (r renderedRoot) size() int64 {
	if r.tree == nil {
		return 0
	}
	return r.tree.Size
}

func (r renderedRoot) render(ctx context.Context, renderer pipeline.Renderer) renderedRoot {
	if r.failure != nil {
		return r
	}
	r.result, r.failure = renderer.Render(ctx, r.tree)
	r.clock.lap("connecting and running")
	return r
}

// commit writes a root package in place, or with -o calls writeOutput. It returns the error of the render or the write.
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
	if out.env.Console.IsVerbose() {
		root.clock.lap("writing")
		fmt.Fprintln(out.env.ErrOut, root.clock)
	}
	out.addReports(root.result.Reports, err, filepath.Join(root.dir, krm.Kptfile))
	return err
}

// writeInPlace writes the rendered resources and the Kptfile's status, as far as they are to be saved after a failure.
// It returns that failure, joined with any error of the write.
func (o *renderOptions) writeInPlace(
	ctx context.Context, out *outcome, tree *krm.Tree, result pipeline.Rendering, failure error,
) error {
	if failure != nil && o.out.diff {
		return failure
	}
	savesResult := failure == nil || result.SaveOnFailure
	savesStatus := result.Valid && !o.keepsStatus && (o.writeStatus || pipeline.HasStatus(tree.Resources))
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
		fmt.Fprintln(out.env.ErrOut, result.Summary(failure))
	}
	return failure
}
