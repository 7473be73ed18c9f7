package cluster

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

func newUninstall(env *cli.Env) *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove the webhook and fnrunner's pods",
		Long: `Remove all that install applied, the namespace fnrunner-system with it, and the pods
that fnrunner created in any namespace. Evaluator pods of your own keep running.`,
		Example: `  kubectl fnrunner uninstall`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, target, err := connectInstaller(env)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			found, err := target.Remove(ctx)
			if err != nil {
				return err
			}
			if found {
				fmt.Fprintln(env.Out, "fnrunner is uninstalled.")
			} else {
				fmt.Fprintln(env.Out, "fnrunner was not installed.")
			}
			return nil
		},
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 3*time.Minute, "How long to wait until everything is gone")
	return cmd
}
