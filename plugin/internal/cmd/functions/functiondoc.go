package functions

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/engine/script"
	"github.com/kubectl-fnrunner/fnrunner/internal/evaluator"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/plaintext"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type docOptions struct {
	functions steps.Flags
	fn        pipeline.Function
}

func newDoc(env *cli.Env) *cobra.Command {
	o := new(docOptions)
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

func (o *docOptions) Complete(_ *cobra.Command, args []string) error {
	o.fn.Image = args[0]
	o.functions.Calls.WantsHelp = true
	return o.functions.Complete()
}

func (o *docOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(script.Is(o.fn.Image), "%s runs the script in its config, and has no help of its own", o.fn.Image)
	return refuse.Err(o.functions.Validate())
}

func (o *docOptions) Run(ctx context.Context, env *cli.Env) error {
	return withRuntime(ctx, env, &o.functions, o.printHelp)
}

func (o *docOptions) printHelp(ctx context.Context, env *cli.Env, runtime *steps.Runtime) error {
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
