package functions

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/internal/problem"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// guardFlags say when a command fails even though its functions exited with 0.
type guardFlags struct {
	failOn     pipeline.FailOn
	allowEmpty bool
}

func (f *guardFlags) add(cmd *cobra.Command) {
	f.failOn = pipeline.FailOnError
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.Func("fail-on", "Fail a step that exits with 0 for a result of this `SEVERITY` or above: error, warning or none",
		f.setFailOn)
	settings.Lookup("fail-on").DefValue = string(f.failOn)
	cli.AddSettings(cmd.Flags(), settings)
	cli.CompleteWords(cmd, "fail-on", "error", "warning", "none")
	cmd.Flags().BoolVar(&f.allowEmpty, "allow-empty", false,
		"Accept an input or a result that has no resources, a lost Kptfile, and a function that replaces all of its input")
}

func (f *guardFlags) setFailOn(text string) error {
	f.failOn = pipeline.FailOn(text)
	if f.failOn != pipeline.FailOnError && f.failOn != pipeline.FailOnWarning && f.failOn != pipeline.FailOnNone {
		return errors.New("it must be error, warning or none")
	}
	return nil
}

// inputFlags say how a package is read.
type inputFlags struct{ skipNonKRM bool }

func (f *inputFlags) add(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.BoolVar(&f.skipNonKRM, "skip-non-krm", false,
		"Skip files that hold no KRM resources, such as Helm values, instead of failing")
	cli.AddSettings(cmd.Flags(), flags)
}

func (f *inputFlags) options(env *cli.Env) krm.ReadOptions {
	return krm.ReadOptions{SkipNonKRM: f.skipNonKRM, Warn: func(warning string) { env.Console.Warn(warning) }}
}

// readPolicy reads a package whose pipeline is to run over other resources than its own.
func (f *inputFlags) readPolicy(ctx context.Context, env *cli.Env, dir string) (*krm.Tree, error) {
	options := f.options(env)
	options.ByPackage = true
	tree, err := krm.ReadTree(ctx, dir, options)
	// The usual remedy, --recursive, does not apply to a policy.
	return tree, problem.Remedies{problem.NoKptfile: "then list the steps in its pipeline"}.Add(err)
}

// displayFlags choose how much a command prints about its steps.
type displayFlags struct {
	quiet bool
	trace traceFlag
}

func (f *displayFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.quiet, "quiet", "q", false, "Print only findings, warnings and failures")
	f.trace.add(cmd)
}

func (f *displayFlags) display(c *cli.Console) pipeline.Display {
	return pipeline.Display{
		Quiet:          f.quiet,
		Verbose:        c.IsVerbose(),
		LiveStderr:     c.IsTerminal(),
		KeepsExchanges: f.trace.dir != "",
		Remedies:       cli.Remedies,
	}
}
