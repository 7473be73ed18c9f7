package functions

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type runOptions struct {
	functions steps.Flags
	fn        pipeline.Function
	isShim    bool
}

func newRun(env *cli.Env) *cobra.Command {
	o := new(runOptions)
	cmd := &cobra.Command{
		Use:   "run (IMAGE | --pod NAME)",
		Short: "Run a function as a plain filter",
		Long:  "Give stdin to a function, and give back its stdout, stderr and exit code.",
		Example: `  # Let kpt run the function in a pod
  kpt fn eval shop --exec "kubectl fnrunner run set-namespace:v0.4.5" -- namespace=prod`,
		Args: cobra.MaximumNArgs(1),
		RunE: env.RunE(o),
	}
	cmd.Flags().StringVar(&o.fn.Tag, "tag", "", "A `TAG` or semver range, in place of the image's own")
	o.functions.Calls.Add(cmd)
	o.functions.Pods.Add(cmd)
	_ = cmd.RegisterFlagCompletionFunc("pod", env.CompletePods)
	return cmd
}

func (o *runOptions) Complete(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		o.fn.Image = args[0]
	}
	return o.functions.Complete()
}

func (o *runOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If((o.fn.Image == "") == (o.functions.Calls.Pod == ""), "name the function with either an image or --pod")
	return refuse.Err(o.functions.Validate())
}

func (o *runOptions) Run(ctx context.Context, env *cli.Env) error {
	env.Console.Mute() // kpt copies stderr into results and the Kptfile
	runtime, err := o.functions.NewRuntime(env)
	if err != nil {
		return err
	}
	defer runtime.Close()
	// The pod starts while the input is on its way.
	function, _, err := runtime.Open(ctx, o.fn, nil)
	if err != nil {
		return err
	}
	input, err := env.ReadInput(ctx)
	if err != nil {
		return err
	}
	// Nothing is written before the exit code has arrived.
	out, err := function.Evaluate(ctx, evaluator.Call{Stdin: input})
	if e, ok := errors.AsType[*evaluator.Error](err); ok {
		out.Stderr = e.Outcome.Stderr
	}
	_, _ = env.ErrOut.Write(out.Stderr)
	if err != nil {
		return err
	}
	if out.IsSilent() && evaluator.IsResourceList(input) {
		// Fail on empty output, except under the shim, where a validator may print nothing.
		if !o.isShim {
			return shim.ErrSilent
		}
		if out.Stdout, err = shim.OutputForSilence(input); err != nil {
			return err
		}
	}
	if _, err := env.Out.Write(out.Stdout); err != nil {
		return err
	}
	if out.OutOfMemory {
		fmt.Fprintln(env.ErrOut, "error:", cli.Explain(evaluator.ErrOutOfMemory))
	}
	if out.HitReadOnlyRoot() {
		fmt.Fprintln(env.ErrOut, "error:", cli.Explain(evaluator.ErrReadOnlyRoot))
	}
	return cli.ExitStatus(out.ExitCode)
}
