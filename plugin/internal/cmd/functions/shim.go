package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/transport/keepconn"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type shimOptions struct {
	// functions is only validated here, so that a bad flag is not reported from deep inside the command.
	functions steps.Flags
	dir       string
	argv      []string
	// A helmPipeline implies withHelm.
	withHelm     bool
	helmPipeline string
	// settings are the flags, as the variables that reach the stand-ins.
	settings map[string]string
}

func newShim(env *cli.Env) *cobra.Command {
	o := new(shimOptions)
	cmd := &cobra.Command{
		Use:   "shim (-- COMMAND... | --install DIR)",
		Short: "Run a command with a stand-in for docker on its PATH",
		Long: "The stand-ins for docker, podman and nerdctl make kpt and kustomize run their functions in pods.\n" +
			"The stand-in for helm sends the output of `helm template` through the chart's pipeline/Kptfile.",
		Example: `  kubectl fnrunner shim -- kpt fn render shop
  kubectl fnrunner shim -n ci -- kubectl kustomize --enable-alpha-plugins overlays/prod
  kubectl fnrunner shim --helm-pipeline policy -- helm template shop ./chart --include-crds

  # Install the stand-ins in a directory, and save these flags with them
  kubectl fnrunner shim --install /opt/fnrunner/bin -n ci --profile M`,
		RunE: env.RunE(o),
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&o.dir, "install", "", "Install the stand-ins in `DIR`, and save the flags there")
	cmd.Flags().BoolVar(&o.withHelm, "helm", false, "Stand in for helm too, and run each chart's pipeline/Kptfile")
	addHelmPipeline(cmd, &o.helmPipeline)
	o.functions.Calls.AddSettings(cmd)
	o.functions.Pods.Add(cmd)
	return cmd
}

func addHelmPipeline(cmd *cobra.Command, dir *string) {
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.StringVar(dir, "helm-pipeline", "", "Like --helm, and then run the pipeline of the package `DIR` over every chart")
	cli.MarkPaths(settings, "helm-pipeline")
	cli.AddSettings(cmd.Flags(), settings)
}

func (o *shimOptions) Complete(cmd *cobra.Command, args []string) error {
	settings, err := cli.EnvironmentOf(cmd.Flags())
	o.argv = args
	o.settings = settings
	o.withHelm = o.withHelm || o.helmPipeline != ""
	return errors.Join(err, o.functions.Complete())
}

func (o *shimOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If((len(o.argv) == 0) == (o.dir == ""), "give either a command after --, or --install DIR")
	return refuse.Err(o.functions.Validate())
}

func (o *shimOptions) Run(ctx context.Context, env *cli.Env) error {
	if o.dir != "" {
		return shim.Install(o.dir, o.settings, o.withHelm)
	}
	if list := absoluteKubeconfigs(); list != "" {
		o.settings["KUBECONFIG"] = list
	}
	// The command's steps share a login, connections and digests.
	socket, endSharing, err := keepconn.Share(ctx)
	if err != nil {
		return err
	}
	defer endSharing()
	o.settings[keepconn.SharedVariable] = socket

	streams := env.Inherited
	command := shim.Command{Argv: o.argv, Settings: o.settings, Stdin: streams.In, Stdout: streams.Out, Stderr: streams.ErrOut}
	return exitStatus(shim.Run(ctx, command, o.withHelm))
}

// exitStatus returns nil for a command that has succeeded.
func exitStatus(status int, err error) error {
	if err != nil || status == 0 {
		return err
	}
	return cli.ExitStatus(status)
}

// absoluteKubeconfigs returns $KUBECONFIG for a command that may change its directory. Like kubectl, it skips empty entries.
func absoluteKubeconfigs() string {
	var list []string
	for _, file := range filepath.SplitList(os.Getenv("KUBECONFIG")) {
		if absolute, err := filepath.Abs(file); file != "" && err == nil {
			list = append(list, absolute)
		}
	}
	return strings.Join(list, string(filepath.ListSeparator))
}

// StandInForDocker is the program when it is called as docker.
func StandInForDocker(ctx context.Context, env *cli.Env, args []string) error {
	request, err := shim.Parse(args)
	if err != nil {
		return err
	}
	if request.Image == "" {
		_, err := fmt.Fprint(env.Out, request.Answer)
		return err
	}

	o := &runOptions{isStandIn: true}
	cmd := newStandInCommand(ctx, env, &o.functions)
	if err := readShimSettings(cmd); err != nil {
		return err
	}
	o.functions.DigestDir = shim.DigestDir(os.Getppid(), request.IsStep)
	calls := &o.functions.Calls
	calls.Env = request.Env
	if calls.UsesRunner() { // whose protocol carries no variables
		calls.Env = shim.WithoutDefaults(request.Env)
	}
	calls.Mounts = request.Mounts
	calls.Network = request.Network
	calls.User = request.User
	pods := &o.functions.Pods
	pods.PullPolicy = cmp.Or(string(request.PullPolicy), pods.PullPolicy)
	// kpt has added its own prefix, so a short name is Docker Hub's.
	pods.Prefix = cmp.Or(pods.Prefix, "docker.io/library")
	if request.WantsHelp {
		return env.RunE(&docOptions{functions: o.functions})(cmd, []string{request.Image})
	}
	return env.RunE(o)(cmd, []string{request.Image})
}

// newStandInCommand has the flags that shim passes on.
func newStandInCommand(ctx context.Context, env *cli.Env, flags *steps.Flags) *cobra.Command {
	cmd := new(cobra.Command)
	cmd.SetContext(ctx)
	env.AddFlags(cmd.Flags())
	flags.Calls.AddSettings(cmd)
	flags.Pods.Add(cmd)
	return cmd
}

// readShimSettings gives a stand-in the flags that shim was given.
func readShimSettings(cmd *cobra.Command) error {
	recorded, err := shim.Recorded()
	return errors.Join(err, cli.ReadEnvironment(cmd.Flags(), recorded))
}
