package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type renderOptions struct {
	functions    steps.Flags
	in           inputFlags
	out          outputFlags
	guards       guardFlags
	allowExec    bool
	writeStatus  bool
	recursive    bool
	keepGoing    bool
	policyDir    string
	changedSince string
	// dirs are the packages that the args stand for, or the directories to search for packages.
	args, dirs []string
	// policy is read from policyDir at the start of each run.
	policy *krm.Tree
	// hasOneRoot is set if the arguments name a single package, whose output then needs no path of its own.
	hasOneRoot bool
	display    pipeline.Display
	// keepsStatus is set if --replace has changed the steps. The Kptfile's status is then not updated.
	keepsStatus bool
}

func newRender(env *cli.Env) *cobra.Command {
	o := new(renderOptions)
	cmd := &cobra.Command{
		Use:   "render [PKG|FILE...]",
		Short: "Run the Kptfile pipelines of a package and its subpackages",
		Example: `  # Render the package in this directory, in place
  kubectl fnrunner render

  # Check a whole repository: exit with 1 for a failure, and with 2 for drift
  kubectl fnrunner render --recursive --keep-going --diff --detailed-exit-code --sarif findings.sarif

  # Check the packages that a branch has changed against one policy
  kubectl fnrunner render --recursive --policy policy --changed-since origin/main --diff --exit-code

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
	flags.StringVar(&o.policyDir, "policy", "",
		"After each root package's pipeline, run that of the package `DIR` over all of its resources")
	flags.StringVar(&o.changedSince, "changed-since", "",
		"With --recursive, render only the packages that git shows as changed since the merge base with `REF`")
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

func (o *renderOptions) Complete(cmd *cobra.Command, args []string) error {
	o.args = args
	o.dirs = []string{"."}
	if len(args) > 1 || directoryIn(args) != "." {
		o.dirs = steps.PackagesOf(args)
	}
	// pre-commit passes the files that have changed. If one of them belongs to the policy, render every package.
	isInPolicy := func(arg string) bool { return isInside(resolvedPath(o.policyDir), resolvedPath(arg)) }
	if o.recursive && o.policyDir != "" && slices.ContainsFunc(args, isInPolicy) {
		o.dirs = []string{"."}
	}
	o.hasOneRoot = len(args) <= 1 && len(o.dirs) == 1 && !o.recursive
	// Refuse an empty --policy or --changed-since, which an unset variable in a script would give.
	var refuse cli.Refusals
	refuse.If(cmd.Flags().Changed("policy") && o.policyDir == "", "--policy is empty")
	refuse.If(cmd.Flags().Changed("changed-since") && o.changedSince == "", "--changed-since is empty")
	for _, arg := range args {
		isKept := slices.Contains(o.dirs, cmp.Or(arg, "."))
		refuse.If(!isKept && o.out.overwrite && !o.hasOneRoot, "--overwrite deletes the output of every package that is not "+
			"named, so it needs whole directories and not %s; to render fewer packages, use --changed-since", arg)
		// With --recursive such a file is skipped, because pre-commit passes every file that has changed.
		refuse.If(!o.recursive && len(steps.PackagesOf([]string{arg})) == 0,
			"%s is in no package; to check a plain manifest, pipe it to post-render", arg)
	}
	o.out.hasPolicy = o.policyDir != ""
	o.out.complete()
	o.functions.SpellLatest = true
	o.functions.Repeats = o.out.watch
	return refuse.Err(o.functions.Complete())
}

func (o *renderOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(o.changedSince != "" && !o.recursive, "--changed-since needs --recursive")
	// With --recursive, the output may lie beside the packages. Those are checked once they are found.
	sources := []string{o.policyDir}
	if !o.recursive {
		sources = append(sources, o.dirs...)
	}
	return refuse.Err(o.functions.Validate(), o.out.validate(sources...))
}

func (o *renderOptions) Run(ctx context.Context, env *cli.Env) error {
	o.display = o.out.display.display(env.Console)
	return o.out.run(ctx, env, &o.functions, o.sources(), o.once)
}

// sources returns the directories that hold the packages and the policy.
func (o *renderOptions) sources() []string {
	return slices.DeleteFunc(append([]string{o.policyDir}, o.dirs...), isEmpty)
}

// once renders the packages. With --watch, it is called after each change.
func (o *renderOptions) once(ctx context.Context, env *cli.Env, runtime *steps.Runtime) error {
	if err := runtime.CheckSteps(ctx, env.Console, o.sources()); err != nil {
		return err
	}
	out, err := o.out.begin(env)
	if err != nil {
		return err
	}
	o.keepsStatus = runtime.Replaces()
	if o.policyDir != "" {
		if o.policy, err = o.in.readPolicy(ctx, env, o.policyDir); err != nil {
			return out.failToRead(ctx, err, o.policyDir)
		}
	}
	if o.hasOneRoot {
		return o.renderOne(ctx, out, runtime, o.dirs[0])
	}
	err = o.renderRoots(ctx, out, runtime)
	if !errors.Is(err, pipeline.ErrReported) {
		out.addReports(nil, err, ".")
	}
	return out.finish(ctx, err, "")
}

// A renderedRoot is the result of rendering a root package and its subpackages, before it is written.
type renderedRoot struct {
	// An ignored root is only judged by the policy. It is neither rendered nor written.
	krm.Root
	// tree is nil if the package could not be read.
	tree    *krm.Tree
	result  pipeline.Rendering
	failure error
	clock   *stopwatch
}

func (o *renderOptions) renderOne(ctx context.Context, out *outcome, runtime *steps.Runtime, dir string) error {
	root := o.read(ctx, krm.Root{Dir: dir}, out.env.ErrOut)
	if root.tree != nil {
		tally := out.env.Console.ShowTally(len(root.tree.Packages), out.env.Pods)
		renderer := o.renderer(runtime, out.env.ErrOut)
		renderer.OnPackageDone = tally.Add
		root = root.render(ctx, renderer)
		tally.Hide()
	}
	err := o.commit(ctx, out, root)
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

func (o *renderOptions) read(ctx context.Context, found krm.Root, progress io.Writer) renderedRoot {
	root := renderedRoot{Root: found, clock: startStopwatch()}
	options := krm.ReadOptions{ByPackage: true, SkipNonKRM: o.in.skipNonKRM, ToWrite: o.out.inPlace()}
	options.Warn = func(warning string) { fmt.Fprintln(progress, "Warning:", warning) }
	if found.Ignored {
		options = krm.ReadOptions{ByPackage: true, Hidden: krm.OnlyHidden}
	} else if o.policy != nil {
		options.Hidden = krm.ReadHidden
	}
	root.tree, root.failure = krm.ReadTree(ctx, found.Dir, options)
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
	renderer.Policy = o.policy
	return renderer
}

func (r renderedRoot) render(ctx context.Context, renderer pipeline.Renderer) renderedRoot {
	if r.failure != nil {
		return r
	}
	r.result, r.failure = renderer.Render(ctx, r.tree)
	r.clock.lap("connecting and running")
	return r
}

// commit writes a root package in place, or gives it to -o. It returns the error of the render or the write.
func (o *renderOptions) commit(ctx context.Context, out *outcome, root renderedRoot) error {
	err := root.failure
	switch {
	case root.tree == nil || root.Ignored:
	case ctx.Err() != nil:
		err = cmp.Or(err, context.Cause(ctx))
	case o.out.output == "":
		err = o.writeInPlace(ctx, out, root.tree, root.result, err)
	case err == nil && o.hasOneRoot:
		err = out.write(ctx, root.tree, root.result.Resources)
	case err == nil:
		err = out.add(ctx, outputDirOf(root.tree.Path), root.tree, root.result.Resources)
	}
	if out.env.Console.IsVerbose() {
		root.clock.lap("writing")
		fmt.Fprintln(out.env.ErrOut, root.clock)
	}
	out.addReports(root.result.Reports, err, filepath.Join(root.Dir, krm.Kptfile))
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
