package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
)

func newShim(s *session) *cobra.Command {
	o := new(runOptions)
	var dir string
	cmd := &cobra.Command{
		Use:   "shim (-- COMMAND... | --install DIR)",
		Short: "Run a command with a stand-in for docker on its PATH",
		Long:  "The stand-ins for docker, podman and nerdctl make kpt and kustomize run their functions in pods.",
		Example: `  kubectl fnrunner shim -- kpt fn render shop
  kubectl fnrunner shim -n ci -- kubectl kustomize --enable-alpha-plugins overlays/prod

  # Install the stand-ins in a directory, and save these flags with them
  kubectl fnrunner shim --install /opt/fnrunner/bin -n ci --profile M`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if (len(args) == 0) == (dir == "") {
				return errors.New("give either a command after --, or --install DIR")
			}
			// Bad flags are reported here, and not from deep inside the command.
			_, err := s.newRuntime(&o.runtimeFlags)
			settings, settingsErr := environmentOf(cmd.Flags())
			if err := errors.Join(err, settingsErr); err != nil {
				return err
			}
			if dir != "" {
				return shim.Install(dir, settings)
			}
			// The command may change its directory.
			if list := filepath.SplitList(os.Getenv("KUBECONFIG")); len(list) > 0 {
				for i := range list {
					list[i], _ = filepath.Abs(list[i])
				}
				settings["KUBECONFIG"] = strings.Join(list, string(filepath.ListSeparator))
			}
			endSharing := s.shareConnection(cmd.Context(), settings)
			defer endSharing()
			command := shim.Command{Argv: args, Settings: settings, Stdin: s.In, Stdout: s.Out, Stderr: s.console.out}
			status, err := shim.Run(cmd.Context(), command)
			if err != nil {
				return err
			}
			return exitStatus(status)
		},
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&dir, "install", "", "Install the stand-ins in `DIR`, and save the flags there")
	o.calls.addSettings(cmd)
	o.pods.add(cmd)
	return cmd
}

// shareConnection lets the command's steps share a login and connections, until end is called.
func (s *session) shareConnection(ctx context.Context, settings map[string]string) (end func()) {
	socket, end, err := keepconn.Share(ctx)
	if err != nil {
		s.console.warn("each step connects by itself: " + err.Error())
		return func() {}
	}
	settings[keepconn.SharedVariable] = socket
	return end
}

// standIn is the program when it is called as docker.
func standIn(ctx context.Context, s *session, args []string) error {
	request, err := shim.Parse(args)
	if err != nil {
		return err
	}
	if request.Image == "" {
		_, err := fmt.Fprint(s.Out, request.Answer)
		return err
	}
	o := new(runOptions)
	cmd := new(cobra.Command)
	s.addFlags(cmd.Flags())
	o.calls.addSettings(cmd)
	o.pods.add(cmd)
	recorded, err := shim.Recorded()
	if err := errors.Join(err, readEnvironment(cmd.Flags(), recorded)); err != nil {
		return err
	}
	o.fn.Image = request.Image
	o.isStandIn = true
	o.calls.env = request.Env
	if o.calls.runner.address != "" { // whose protocol carries no variables
		o.calls.env = shim.WithoutDefaults(request.Env)
	}
	o.calls.mounts = request.Mounts
	o.calls.network = request.Network
	o.calls.user = request.User
	if request.PullPolicy != "" {
		o.pods.pullPolicy = string(request.PullPolicy)
	}
	if o.pods.prefix == "" { // kpt has added its own, so a short name is Docker Hub's
		o.pods.prefix = "docker.io/library"
	}
	return o.run(ctx, s)
}
