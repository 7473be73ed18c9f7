package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
)

// keptConnections returns the background processes of the current kubeconfig and context, and all others.
func keptConnections(ctx context.Context, env *cli.Env) (current, others []keepconn.Process, err error) {
	all, err := keepconn.List(ctx)
	own := env.Identity()
	for _, p := range all {
		// Count a process that does not answer as the current context's, since it may hold that context's credentials.
		if p.IsSilent || (p.Kubeconfig == own.Kubeconfig && p.Context == own.Context) {
			current = append(current, p)
		} else {
			others = append(others, p)
		}
	}
	return current, others, err
}

func newDisconnect(env *cli.Env) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "disconnect",
		Short: "End the background process of --keep-connection",
		Long: `End the background processes of the current kubeconfig and context, and so discard their
credentials. Running commands switch to direct connections.`,
		Example: `  kubectl fnrunner disconnect --all`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			wanted, others, err := keptConnections(cmd.Context(), env)
			if err != nil {
				return err
			}
			if all {
				wanted = append(wanted, others...)
				others = nil
			}
			var errs []error
			for _, p := range wanted {
				if err := p.Stop(cmd.Context()); err != nil {
					errs = append(errs, fmt.Errorf("process %d did not answer; end it with kill: %w", p.PID, err))
					continue
				}
				fmt.Fprintf(env.Out, "disconnected from context %q (process %d)\n", p.Context, p.PID)
			}
			if len(wanted) == 0 {
				fmt.Fprintln(env.ErrOut, "No connection is kept for this context.")
			}
			if len(others) > 0 {
				fmt.Fprintf(env.ErrOut, "%d connection(s) are kept for other contexts; --all ends them too.\n", len(others))
			}
			return errors.Join(errs...)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "End the background processes of every kubeconfig and context")
	return cmd
}

// NewKeepServer returns the hidden command that is the background process.
func NewKeepServer() *cobra.Command {
	return &cobra.Command{
		Use:    keepconn.ServeCommand + " SOCKET",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		// Ignore the FNRUNNER_* variables, which were meant for the command that started this process.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE:             func(cmd *cobra.Command, args []string) error { return keepconn.Serve(cmd.Context(), args[0]) },
	}
}
