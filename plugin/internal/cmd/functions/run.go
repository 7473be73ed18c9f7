package functions

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

// runOptions are the options of run, of doc, and of the docker shim, which does either.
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

func newDoc(env *cli.Env) *cobra.Command {
	o := new(runOptions)
	o.functions.Calls.WantsHelp = true
	cmd := &cobra.Command{
		Use:     "doc IMAGE",
		Short:   "Print a function's own help",
		Long:    "Run the function with --help, in a pod that is deleted afterwards.",
		Example: `  kubectl fnrunner doc registry.example/fn/check-schema:v1.0.0`,
		Args:    cobra.ExactArgs(1),
		RunE:    env.RunE(o),
	}
	o.functions.Pods.Add(cmd)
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
	refuse.If(o.functions.Calls.WantsHelp && script.Is(o.fn.Image),
		"%s runs the script in its config, and has no help of its own", o.fn.Image)
	return refuse.Err(o.functions.Validate())
}

func (o *runOptions) Run(ctx context.Context, env *cli.Env) error {
	if o.functions.Calls.WantsHelp {
		return withRuntime(ctx, env, &o.functions, o.printHelp)
	}
	env.Console.Mute() // kpt copies stderr into results and the Kptfile.
	return withRuntime(ctx, env, &o.functions, o.filter)
}

func (o *runOptions) filter(ctx context.Context, env *cli.Env, runtime *steps.Runtime) error {
	// The pod starts while the input is on its way.
	function, _, err := runtime.Open(ctx, o.fn, nil)
	if err != nil {
		return err
	}
	announceStdin(env)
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

func (o *runOptions) printHelp(ctx context.Context, env *cli.Env, runtime *steps.Runtime) error {
	function, _, err := runtime.Open(ctx, o.fn, nil)
	if err != nil {
		return err
	}
	out, err := function.Evaluate(ctx, evaluator.Call{})
	if err != nil {
		return err
	}
	// Many programs print their help to stderr.
	help := plaintext.Escape(string(out.Stdout) + string(out.Stderr))
	if help != "" {
		if _, err := fmt.Fprintln(env.Out, strings.TrimSuffix(help, "\n")); err != nil {
			return err
		}
	}
	if out.ExitCode != 0 || help == "" {
		return fmt.Errorf("%s may have no help: given --help, it exited with code %d", o.fn.Image, out.ExitCode)
	}
	return nil
}
