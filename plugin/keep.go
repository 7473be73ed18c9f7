package plugin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"github.com/kubectl-fnrunner/fnrunner/internal/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/internal/version"
)

const (
	// slowConnecting is a login and a first request that are worth a hint, which comes once in each hintPeriod.
	slowConnecting = 200 * time.Millisecond
	hintPeriod     = 7 * 24 * time.Hour
)

// keepFlag is --keep-connection. Unset, a command still uses a connection that is kept, and with 0 it does not.
type keepFlag struct {
	duration time.Duration
	isSet    bool
}

func (f *keepFlag) add(flags *pflag.FlagSet) {
	flags.Var(f, "keep-connection", "Keep the login and the connections in a background process for later commands, "+
		"until it has been idle for `DURATION`; 0 uses none")
}

func (f *keepFlag) Type() string { return "duration" }

func (f *keepFlag) String() string {
	if !f.isSet {
		return ""
	}
	return f.duration.String()
}

func (f *keepFlag) Set(text string) error {
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return fmt.Errorf("%q must be a time such as 10m or 8h, or 0", text)
	}
	f.duration = duration
	f.isSet = true
	return nil
}

// joinKeptConnection returns nil if the command is to connect by itself.
func (s *session) joinKeptConnection(ctx context.Context, config *rest.Config, namespace string) *keepconn.Client {
	if s.connectsDirectly {
		return nil
	}
	client, err := keepconn.Join(ctx, keepconn.Options{
		Config:     config,
		Identity:   s.identity(),
		Namespace:  namespace,
		Keep:       s.keep.duration,
		OnlyShared: s.keep.isSet && s.keep.duration == 0,
	})
	if err != nil && s.keep.duration > 0 && ctx.Err() == nil {
		s.console.warn("the connection is not kept: " + err.Error())
	}
	return client
}

func (s *session) identity() keepconn.Identity {
	loader := s.flags.ToRawKubeConfigLoader()
	files := loader.ConfigAccess().GetLoadingPrecedence()
	for i := range files {
		files[i], _ = filepath.Abs(files[i])
	}
	identity := keepconn.Identity{
		Kubeconfig: strings.Join(files, string(filepath.ListSeparator)),
		Context:    *s.flags.Context,
		Version:    version.Version,
	}
	if raw, err := loader.RawConfig(); err == nil && identity.Context == "" {
		identity.Context = raw.CurrentContext
	}
	return identity
}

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

func newKeepServer() *cobra.Command {
	return &cobra.Command{
		Use:    keepconn.ServeCommand + " SOCKET",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		// The variables are those of the command that started it.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE:             func(cmd *cobra.Command, args []string) error { return keepconn.Serve(cmd.Context(), args[0]) },
	}
}

// A firstRequestTimer notes how long the first request took, which includes connecting.
type firstRequestTimer struct {
	http.RoundTripper
	once sync.Once
	note func(time.Duration)
}

func (t *firstRequestTimer) RoundTrip(req *http.Request) (*http.Response, error) {
	begun := time.Now()
	resp, err := t.RoundTripper.RoundTrip(req)
	if err == nil {
		t.once.Do(func() { t.note(time.Since(begun)) })
	}
	return resp, err
}

// suggestKeeping follows a command that succeeded.
func (s *session) suggestKeeping() {
	took := time.Duration(s.connecting.Load())
	if took < slowConnecting || s.pool == nil || s.keep.isSet || s.kept != nil || s.connectsDirectly {
		return
	}
	if s.console.width == 0 || s.console.quiet {
		return
	}
	// Where the last hint cannot be recorded, there is none.
	mark := filepath.Join(s.cacheDir(), "keep-connection-hint")
	if last, err := os.Stat(mark); (err == nil && time.Since(last.ModTime()) < hintPeriod) || !filepath.IsAbs(mark) {
		return
	}
	if os.MkdirAll(filepath.Dir(mark), 0o750) != nil || os.WriteFile(mark, []byte(time.Now().String()), 0o600) != nil {
		return
	}
	s.console.notice(fmt.Sprintf("Hint: connecting to the cluster took %s. With --keep-connection 30m, "+
		"or FNRUNNER_KEEP_CONNECTION=30m, later commands reuse the connection.", took.Round(10*time.Millisecond)))
}
