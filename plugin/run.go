package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
)

type runOptions struct {
	runtimeFlags
	fn pipeline.Function
	// isStandIn is set under the shim, where a function may be a validator.
	isStandIn bool
}

func newRun(s *session) *cobra.Command {
	o := new(runOptions)
	cmd := &cobra.Command{
		Use:   "run (IMAGE | --pod NAME)",
		Short: "Run a function as a plain filter",
		Long:  "Give stdin to a function, and give back its stdout, stderr and exit code.",
		Example: `  # Let kpt run the function in a pod
  kpt fn eval shop --exec "kubectl fnrunner run set-namespace:v0.4.5" -- namespace=prod`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) == 0) == (o.calls.pod == "") {
				return errors.New("name the function with either an image or --pod")
			}
			if len(args) > 0 {
				o.fn.Image = args[0]
			}
			return o.run(cmd.Context(), s)
		},
	}
	cmd.Flags().StringVar(&o.fn.Tag, "tag", "", "A `TAG` or semver range, in place of the image's own")
	o.calls.add(cmd)
	o.pods.add(cmd)
	_ = cmd.RegisterFlagCompletionFunc("pod", s.completePods)
	return cmd
}

func (o *runOptions) run(ctx context.Context, s *session) error {
	// kpt copies stderr into results and the Kptfile.
	s.console.quiet = true
	s.console.muted = true
	s.console.colour = false
	runtime, err := s.newRuntime(&o.runtimeFlags)
	if err != nil {
		return err
	}
	function, err := runtime.open(ctx, o.fn)
	if err != nil {
		return err
	}
	// The pod starts while the input is on its way.
	if err := function.Prepare(ctx, nil); err != nil {
		return err
	}
	input, err := s.readInput(ctx)
	if err != nil {
		return err
	}
	// Nothing is written before the exit code has arrived.
	out, err := function.Evaluate(ctx, evaluator.Call{Stdin: input})
	if e, ok := errors.AsType[*evaluator.Error](err); ok {
		out.Stderr = e.Outcome.Stderr
	}
	_, _ = s.ErrOut.Write(out.Stderr)
	if err != nil {
		return err
	}
	if out.IsSilent() && evaluator.IsResourceList(input) {
		if !o.isStandIn {
			return shim.ErrSilent
		}
		if out.Stdout, err = shim.OutputForSilence(input); err != nil {
			return err
		}
	}
	if _, err := s.Out.Write(out.Stdout); err != nil {
		return err
	}
	if out.OutOfMemory {
		fmt.Fprintln(s.ErrOut, "error:", explain(evaluator.ErrOutOfMemory))
	}
	return exitStatus(out.ExitCode)
}
