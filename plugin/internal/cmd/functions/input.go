package functions

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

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

// announceStdin says that the command waits for input, if stdin is a terminal. The command would otherwise seem to hang.
func announceStdin(env *cli.Env) {
	if file, ok := env.In.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		fmt.Fprintln(env.ErrOut, "Reading resources from stdin; Ctrl-D ends the input.")
	}
}
