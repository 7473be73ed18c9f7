package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/pipeline"
)

type renderOptions struct {
	pods                   podFlags
	calls                  callFlags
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
			return o.run(cmd.Context(), s, cmp.Or(append(args, ".")...))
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
	runtime, err := s.newRuntime(&o.pods, &o.calls)
	if err := errors.Join(err, o.out.check()); err != nil {
		return err
	}
	if runtime.spellLatest = true; o.out.watch {
		runtime.backoff = 0 // the next edit may be the cure
	}
	return o.out.watchFiles(ctx, s, []string{dir}, func() error { return o.once(ctx, s, runtime, dir) })
}

func (o *renderOptions) once(ctx context.Context, s *session, runtime *functionRuntime, dir string) error {
	options := o.in.options(s)
	options.ByPackage = true
	options.ToWrite = o.out.inPlace()
	tree, err := krm.ReadTree(ctx, dir, options)
	if err != nil {
		return err
	}
	result, err := pipeline.Renderer{Runtime: runtime, Progress: s.ErrOut, AllowExec: o.allowExec, Pure: !o.calls.network && o.calls.runner.address == ""}.Render(ctx, tree)
	if o.out.output == "" && ctx.Err() == nil {
		err = o.writeInPlace(ctx, s, tree, result, err)
	} else if err == nil {
		err = o.out.write(ctx, s, tree, result.Resources)
	}
	return o.out.writeResults(ctx, s, result.Reports, err, "")
}

// writeInPlace returns the render's failure, or its own.
func (o *renderOptions) writeInPlace(ctx context.Context, s *session, tree *krm.Tree, result pipeline.Rendering, failure error) (err error) {
	resources, saved := result.Resources, failure == nil || result.SaveOnFailure
	if failure != nil && o.out.diff {
		return failure
	}
	if !saved {
		resources = tree.Resources
	}
	if result.Valid && (o.writeStatus || pipeline.HasStatus(tree.Resources)) {
		resources, err = pipeline.WithStatus(resources, result.Reports, failure)
	} else if !saved {
		return failure
	}
	if err == nil {
		err = o.out.writeBack(ctx, s, tree, resources, failure == nil)
	}
	if err == nil && saved && !o.out.diff {
		fmt.Fprintln(s.ErrOut, result.Summary(failure))
	}
	return worst(failure, err)
}
