package plugin

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
)

// inputFlags say how a package is read.
type inputFlags struct{ skipNonKRM bool }

func (f *inputFlags) add(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.BoolVar(&f.skipNonKRM, "skip-non-krm", false,
		"Skip files that hold no KRM resources, such as Helm values, instead of failing")
	addSettings(cmd.Flags(), flags)
}

func (f *inputFlags) options(s *session) krm.ReadOptions {
	return krm.ReadOptions{SkipNonKRM: f.skipNonKRM, Warn: func(warning string) { s.console.warn(warning) }}
}
