package functions

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm/atomicwrite"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

func newRecover(env *cli.Env) *cobra.Command {
	return &cobra.Command{
		Use:   "recover [DIR]",
		Short: "Undo a write that was interrupted",
		Long: `Put back the files that the directory's .fnrunner-journal holds, and delete it.
A journal can name any file below its directory, so run this only if the write was yours.`,
		Example: `  kubectl fnrunner recover shop`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := atomicwrite.Resolve(directoryIn(args))
			if err != nil {
				return err
			}
			return dir.Recover(cmd.Context(), func(note string) { fmt.Fprintln(env.ErrOut, note) })
		},
	}
}
