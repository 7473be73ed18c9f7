package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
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
	// withHelm is also set if there is a helmPipeline.
	withHelm     bool
	helmPipeline string
	// choseHelm is set if the flags say whether there is to be a helm shim.
	choseHelm bool
	// settings are the flags, as the environment variables that the shims read.
	settings map[string]string
}

func newShim(env *cli.Env) *cobra.Command {
	o := new(shimOptions)
	cmd := &cobra.Command{
		Use:   "shim (-- COMMAND... | --install DIR)",
		Short: "Run a command with a docker shim on its PATH",
		Long: "The shims for docker, podman and nerdctl make kpt and kustomize run their functions in pods.\n" +
			"The helm shim sends the output of `helm template` through the chart's pipeline/Kptfile.",
		Example: `  kubectl fnrunner shim -- kpt fn render shop
  kubectl fnrunner shim -n ci -- kubectl kustomize --enable-alpha-plugins overlays/prod
  kubectl fnrunner shim --helm-pipeline policy -- helm template shop ./chart --include-crds

  # Install the shims in a directory, and save these flags with them
  kubectl fnrunner shim --install /opt/fnrunner/bin -n ci --profile M`,
		RunE: env.RunE(o),
	}
	cmd.Flags().SetInterspersed(false)
	cmd.Flags().StringVar(&o.dir, "install", "", "Install the shims in `DIR`, and save the flags there")
	cmd.Flags().BoolVar(&o.withHelm, "helm", false, "Add a helm shim, which runs each chart's pipeline/Kptfile")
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
	o.choseHelm = o.withHelm || cmd.Flags().Changed("helm")
	return errors.Join(err, o.functions.Complete())
}

func (o *shimOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If((len(o.argv) == 0) == (o.dir == ""), "give either a command after --, or --install DIR")
	if o.withHelm && len(o.argv) > 0 {
		name := filepath.Base(o.argv[0])
		refuse.If(name != o.argv[0] && strings.TrimSuffix(name, ".exe") == shim.Helm,
			"%s would skip the pipelines, because it is not the shim; call it as helm, and put its directory on PATH", o.argv[0])
	}
	dropped := o.droppedSettings()
	refuse.If(len(dropped) > 0, "the shims in %s were installed with %s, which this command would drop; "+
		"give each again, with a value such as --helm=false or --helm-pipeline= to turn it off", o.dir, strings.Join(dropped, ", "))
	return refuse.Err(o.functions.Validate())
}

// droppedSettings returns the flags of an earlier --install in the same directory that this one does not mention.
func (o *shimOptions) droppedSettings() []string {
	if o.dir == "" {
		return nil
	}
	var dropped []string
	earlier, hadHelm := shim.Installed(o.dir)
	if hadHelm && !o.choseHelm {
		dropped = append(dropped, "--helm")
	}
	for _, variable := range slices.Sorted(maps.Keys(earlier)) {
		if _, isGiven := o.settings[variable]; !isGiven && earlier[variable] != "" {
			flag := strings.ReplaceAll(strings.TrimPrefix(variable, "FNRUNNER_"), "_", "-")
			dropped = append(dropped, "--"+strings.ToLower(flag))
		}
	}
	return dropped
}

func (o *shimOptions) Run(ctx context.Context, env *cli.Env) error {
	if o.dir != "" {
		return shim.Install(o.dir, o.settings, o.withHelm)
	}
	if list := absoluteKubeconfigs(); list != "" {
		o.settings["KUBECONFIG"] = list
	}
	// The shims that the command starts share credentials and connections through this process.
	socket, endSharing, err := keepconn.Share(ctx)
	if err != nil {
		return err
	}
	defer endSharing()
	o.settings[keepconn.SharedVariable] = socket

	return shim.Run(ctx, shim.Command{Argv: o.argv, Settings: o.settings, IOStreams: env.Inherited}, o.withHelm)
}

// absoluteKubeconfigs returns $KUBECONFIG with absolute paths, because the command may change its directory.
// Like kubectl, it skips empty entries.
func absoluteKubeconfigs() string {
	var list []string
	for _, file := range filepath.SplitList(os.Getenv("KUBECONFIG")) {
		if absolute, err := filepath.Abs(file); file != "" && err == nil {
			list = append(list, absolute)
		}
	}
	return strings.Join(list, string(filepath.ListSeparator))
}

// RunDockerShim runs the program as docker, podman or nerdctl.
func RunDockerShim(ctx context.Context, env *cli.Env, args []string) error {
	request, err := shim.Parse(args)
	if err != nil {
		return fmt.Errorf("fnrunner's docker shim: %w", err)
	}
	if request.Image == "" {
		_, err := fmt.Fprint(env.Out, request.Answer)
		return err
	}

	o := &runOptions{isShim: true}
	cmd := new(cobra.Command)
	cmd.SetContext(ctx)
	if _, err := readShimSettings(cmd, env, &o.functions); err != nil {
		return err
	}
	o.functions.DigestDir = shim.DigestDir(os.Getppid(), request.IsStep)
	calls := &o.functions.Calls
	calls.Env = request.Env
	if calls.UsesRunner() { // The runner's protocol cannot carry variables.
		calls.Env = shim.WithoutDefaults(request.Env)
	}
	calls.Mounts = request.Mounts
	calls.Network = request.Network
	calls.User = request.User
	calls.WantsHelp = request.WantsHelp
	pods := &o.functions.Pods
	pods.PullPolicy = cmp.Or(string(request.PullPolicy), pods.PullPolicy)
	// kpt has already added its catalog prefix, so a short name that gets here means Docker Hub, as it does to Docker.
	pods.Prefix = cmp.Or(pods.Prefix, "docker.io/library")
	return env.RunE(o)(cmd, []string{request.Image})
}

// readShimSettings adds the flags that the shim command passes on to a shim. It then sets all flags of cmd from the
// environment, or else from the file beside an installed shim.
func readShimSettings(cmd *cobra.Command, env *cli.Env, flags *steps.Flags) (isInstalled bool, err error) {
	env.AddFlags(cmd.Flags())
	flags.Calls.AddSettings(cmd)
	flags.Pods.Add(cmd)
	recorded, err := shim.Recorded()
	return recorded != nil, errors.Join(err, cli.ReadEnvironment(cmd.Flags(), recorded))
}
