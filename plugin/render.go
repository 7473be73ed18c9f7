package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
)

type renderOptions struct {
	runtimeFlags
	in                     inputFlags
	out                    outputFlags
	allowExec, writeStatus bool
}

func newRender(s *session) *cobra.Command {
	o := new(renderOptions)
	cmd := &cobra.Command{
		Use:   "render [PKG]",
		Short: "Run the Kptfile pipelines of a package and its subpackages",
		Example: `  # Render the package in this directory, in place
  kubectl fnrunner render

  # Apply the result, and change no file
  kubectl fnrunner render shop -o unwrap --drop-local-config | kubectl apply -f -`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.run(cmd.Context(), s, directoryIn(args))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&o.allowExec, "allow-exec", false, "Let the pipelines run local commands")
	flags.BoolVar(&o.calls.network, "allow-network", false, "Let every function use the cluster's network")
	flags.BoolVar(&o.writeStatus, "write-status", false, "Record the outcome in the Kptfile's status, even if it has none yet")
	o.in.add(cmd)
	o.out.add(cmd)
	o.calls.addSettings(cmd)
	o.pods.add(cmd)
	return cmd
}

func (o *renderOptions) run(ctx context.Context, s *session, dir string) error {
	o.spellLatest = true
	o.repeats = o.out.watch
	runtime, err := s.newRuntime(&o.runtimeFlags)
	if err := errors.Join(err, o.out.check()); err != nil {
		return err
	}
	once := func(runtime *functionRuntime) error { return o.once(ctx, s, runtime, dir) }
	if !o.out.watch {
		return once(runtime)
	}
	w := watcher{session: s, flags: &o.runtimeFlags, resultsDir: o.out.resultsDir}
	w.watch(ctx, []string{dir}, once)
	return nil
}

func (o *renderOptions) once(ctx context.Context, s *session, runtime *functionRuntime, dir string) error {
	options := o.in.options(s)
	options.ByPackage = true
	options.ToWrite = o.out.inPlace()
	tree, err := krm.ReadTree(ctx, dir, options)
	if err != nil {
		return err
	}
	renderer := pipeline.Renderer{
		Runtime:   runtime,
		Progress:  s.ErrOut,
		AllowExec: o.allowExec,
		Pure:      !o.calls.network && o.calls.runner.address == "" && !runtime.engine.UsesNetworkedEvaluators(ctx),
	}
	result, err := renderer.Render(ctx, tree)
	if o.out.output == "" && ctx.Err() == nil {
		err = o.writeInPlace(ctx, s, tree, result, err)
	} else if err == nil {
		err = o.out.write(ctx, s, tree, result.Resources)
	}
	return o.out.writeResults(ctx, s, result.Reports, err, "")
}

// writeInPlace returns the render's failure, or its own.
func (o *renderOptions) writeInPlace(
	ctx context.Context, s *session, tree *krm.Tree, result pipeline.Rendering, failure error,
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
			return worst(failure, err)
		}
	}
	if err := o.out.writeBack(ctx, s, tree, resources, failure == nil); err != nil {
		return worst(failure, err)
	}
	if savesResult && !o.out.diff {
		fmt.Fprintln(s.ErrOut, result.Summary(failure))
	}
	return failure
}
