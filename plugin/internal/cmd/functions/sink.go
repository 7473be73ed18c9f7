package functions

import (
	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

func newSink(env *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:     "sink DIR",
		Short:   "Write the resources on stdin to a new directory, to end a pipe",
		Example: `  kubectl fnrunner render shop -o stdout | kubectl fnrunner sink out`,
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := atomicwrite.CheckNewDir(args[0]); err != nil {
				return err
			}
			resources, err := env.ReadResources(cmd.Context())
			if err != nil {
				return err
			}
			return krm.WriteDir(cmd.Context(), args[0], resources, nil)
		},
	}
}
