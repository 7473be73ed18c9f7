package functions

import (
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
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
	settings.Var((*failOnValue)(&f.failOn), "fail-on",
		"Fail a step that exits with 0 for a result of this `SEVERITY` or above: error, warning or none")
	cli.AddSettings(cmd.Flags(), settings)
	cli.CompleteWords(cmd, "fail-on", "error", "warning", "none")
	cmd.Flags().BoolVar(&f.allowEmpty, "allow-empty", false,
		"Accept an input or a result that has no resources, a lost Kptfile, and a function that replaces all of its input")
}

// failOnValue is the pflag.Value of --fail-on.
type failOnValue pipeline.FailOn

func (v *failOnValue) String() string { return string(*v) }
func (*failOnValue) Type() string     { return "string" }

func (v *failOnValue) Set(text string) error {
	known := []pipeline.FailOn{pipeline.FailOnError, pipeline.FailOnWarning, pipeline.FailOnNone}
	if !slices.Contains(known, pipeline.FailOn(text)) {
		return errors.New("it must be error, warning or none")
	}
	*v = failOnValue(text)
	return nil
}
