package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
)

// keptConnections returns the background processes of the current kubeconfig and context, and all others.
func (s *session) keptConnections(ctx context.Context) (current, others []keepconn.Process, err error) {
	all, err := keepconn.List(ctx)
	own := s.identity()
	for _, p := range all {
		if p.Kubeconfig == own.Kubeconfig && p.Context == own.Context {
			current = append(current, p)
		} else {
			others = append(others, p)
		}
	}
	return current, others, err
}

func newDisconnect(s *session) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "disconnect",
		Short: "End the background process of --keep-connection",
		Long: `End the background processes of the current kubeconfig and context, and so discard their logins.
Commands that are using one go on with connections of their own.`,
		Example: `  kubectl fnrunner disconnect --all`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			wanted, others, err := s.keptConnections(cmd.Context())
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
				fmt.Fprintf(s.Out, "disconnected from context %q (process %d)\n", p.Context, p.PID)
			}
			if len(wanted) == 0 {
				fmt.Fprintln(s.ErrOut, "No connection is kept for this context.")
			}
			if len(others) > 0 {
				fmt.Fprintf(s.ErrOut, "%d connection(s) are kept for other contexts; --all ends them too.\n", len(others))
			}
			return errors.Join(errs...)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "End those of every kubeconfig and context")
	return cmd
}
