package functions

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/cli"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/helm"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/steps"
)

type postRenderOptions struct {
	functions steps.Flags
	in        inputFlags
	display   displayFlags
	guards    guardFlags
	pipeline  string
	logFile   string
	allowExec bool
	install   bool
}

func newPostRender(env *cli.Env) *cobra.Command {
	o := new(postRenderOptions)
	cmd := &cobra.Command{
		Use:   "post-render (--pipeline DIR | --install-helm-plugin)",
		Short: "Run a Kptfile's pipeline over a Helm chart's manifests",
		Long: `Read manifests from stdin, and print them as the package's pipeline leaves them, with what
its functions have added. The package's own files are neither printed nor changed.`,
		Example: `  # Helm 4
  kubectl fnrunner post-render --install-helm-plugin
  helm install shop ./chart --post-renderer fnrunner --post-renderer-args --pipeline=policy

  # Helm 3
  helm install shop ./chart --post-renderer kubectl-fnrunner \
    --post-renderer-args post-render --post-renderer-args --pipeline=policy`,
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error { return o.openLog(env) },
		RunE:    env.RunE(o),
	}
	flags := cmd.Flags()
	flags.StringVar(&o.pipeline, "pipeline", "", "The package (`DIR`) whose Kptfile has the pipeline")
	flags.BoolVar(&o.install, "install-helm-plugin", false, "Install the plugin that Helm 4's --post-renderer fnrunner needs")
	flags.BoolVar(&o.allowExec, "allow-exec", false, "Let the pipeline run local commands")
	flags.BoolVar(&o.functions.Calls.Network, "allow-network", false, "Let every function use the cluster's network")
	cmd.MarkFlagsMutuallyExclusive("pipeline", "install-helm-plugin")
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.StringVar(&o.logFile, "log-file", "", "Append the messages to `FILE` too, since Helm 4 hides them")
	cli.AddSettings(flags, settings)
	o.functions.Steps.AddReplace(cmd)
	o.display.add(cmd)
	o.guards.add(cmd)
	o.in.add(cmd)
	o.functions.Calls.AddSettings(cmd)
	o.functions.Pods.Add(cmd)
	return cmd
}

// openLog starts copying messages to --log-file. It runs before validation, so that a bad flag is logged too.
func (o *postRenderOptions) openLog(env *cli.Env) error {
	if o.logFile == "" {
		return nil
	}
	log, err := os.OpenFile(o.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return cli.FlagError("log-file", err)
	}
	env.Console.CopyTo(log)
	return nil
}

func installHelmPlugin(env *cli.Env) error {
	dir, err := shim.InstallHelmPlugin()
	if err != nil {
		return fmt.Errorf("cannot install the Helm plugin: %w", err)
	}
	fmt.Fprintf(env.Out, "Installed the Helm 4 plugin %q in %s.\n", shim.HelmPluginName, dir)
	return nil
}

func (o *postRenderOptions) Complete(*cobra.Command, []string) error {
	o.functions.SpellLatest = true
	return o.functions.Complete()
}

func (o *postRenderOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(o.pipeline == "" && !o.install,
		"name the package with --pipeline DIR; from Helm, write --post-renderer-args --pipeline=DIR")
	return refuse.Err(o.functions.Validate(), o.display.trace.validate(o.logFile))
}

func (o *postRenderOptions) Run(ctx context.Context, env *cli.Env) error {
	if o.install {
		return installHelmPlugin(env)
	}
	env.Console.Quiet = o.display.quiet
	followHelm(env, helm.ClusterOf(os.Getppid()))
	text, err := o.filter(ctx, env, env.In)
	if err != nil {
		return err
	}
	_, err = env.Out.Write(text)
	return err
}

// filter reads manifests, runs the pipeline over them, and returns the resulting manifests.
func (o *postRenderOptions) filter(ctx context.Context, env *cli.Env, in io.Reader) ([]byte, error) {
	runtime, err := o.functions.NewRuntime(env)
	if err != nil {
		return nil, err
	}
	defer runtime.Close()
	if err := cmp.Or(runtime.CheckSteps(ctx, env.Console, []string{o.pipeline}), o.display.trace.begin()); err != nil {
		return nil, err
	}
	manifests, err := o.render(ctx, env, runtime, in)
	if err != nil {
		return nil, err
	}
	if len(manifests) == 0 { // Helm 4 refuses an empty output.
		return []byte("# No manifests.\n"), nil
	}
	return krm.Unwrap(manifests)
}

func (o *postRenderOptions) render(
	ctx context.Context, env *cli.Env, functions *steps.Runtime, in io.Reader,
) ([]*krm.Resource, error) {
	options := o.in.options(env)
	options.ByPackage = true
	manifests, err := cli.Interruptibly(ctx, func() ([]*krm.Resource, error) { return krm.ReadManifests(in, options.Warn) })
	if err != nil {
		return nil, err
	}
	tree, err := krm.ReadTree(ctx, o.pipeline, options)
	if err != nil {
		return nil, err
	}
	chart, err := tree.AddChart(manifests)
	if err != nil {
		return nil, err
	}
	renderer := functions.Renderer(env.ErrOut)
	renderer.AllowExec = o.allowExec
	renderer.FailOn = o.guards.failOn
	// The package's own resources are not printed, so they may all go. The chart's manifests are checked below.
	renderer.AllowEmpty = true
	// Run every validator, so that a blocked release shows all of its violations at once.
	renderer.KeepGoing = true
	renderer.Display = o.display.display(env.Console)
	renderer.Display.Quiet = o.display.quiet || (shim.IsHelmPlugin() && !env.Console.IsVerbose())
	result, err := renderer.Render(ctx, tree)
	if err := pipeline.JoinFailures(err, o.display.trace.keep(result.Reports)); err != nil {
		return nil, err
	}
	rendered := chart.Manifests(result.Resources)
	if o.guards.allowEmpty {
		return rendered, nil
	}
	return rendered, pipeline.CheckNotEmptied("the chart", manifests, rendered)
}
