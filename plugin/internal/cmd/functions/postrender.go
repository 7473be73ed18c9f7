package functions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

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
	manifestFilter
	logFile string
	sarif   string
	install bool
}

func newPostRender(env *cli.Env) *cobra.Command {
	o := &postRenderOptions{manifestFilter: manifestFilter{env: env, remedies: cli.Remedies}}
	cmd := &cobra.Command{
		Use:   "post-render (--pipeline DIR | --install-helm-plugin)",
		Short: "Run a Kptfile's pipeline over the output of Helm or kustomize",
		Long: `Read manifests from stdin, and print them as the package's pipeline leaves them, with what
its functions have added. The package's own files are neither printed nor changed.`,
		Example: `  # Check an overlay
  kustomize build overlays/prod | kubectl fnrunner post-render --pipeline policy --sarif findings.sarif

  # Helm 4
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
	flags.StringVar(&o.sarif, "sarif", "", "Write the findings to `FILE` as SARIF 2.1.0")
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

func (o *postRenderOptions) Complete(*cobra.Command, []string) error {
	o.functions.SpellLatest = true
	return o.functions.Complete()
}

func (o *postRenderOptions) Validate() error {
	var refuse cli.Refusals
	refuse.If(o.pipeline == "" && !o.install,
		"name the package with --pipeline DIR; from Helm, write --post-renderer-args --pipeline=DIR")
	return refuse.Err(o.functions.Validate(), checkSARIFFlag(o.sarif), o.display.trace.validate(o.logFile, o.sarif))
}

func (o *postRenderOptions) Run(ctx context.Context, env *cli.Env) error {
	if o.install {
		dir, err := shim.InstallHelmPlugin()
		if err != nil {
			return fmt.Errorf("cannot install the Helm plugin: %w", err)
		}
		fmt.Fprintf(env.Out, "Installed the Helm 4 plugin %q in %s.\n", shim.HelmPluginName, dir)
		return nil
	}
	env.Console.Quiet = o.display.quiet
	cluster, chart := helm.Caller(os.Getppid())
	followHelm(env, cluster)
	if info, err := os.Stat(chart); err == nil && info.IsDir() {
		o.chartDir = fromWorkingDir(chart)
	}
	text, err := o.filterStdin(ctx)
	out := outcome{outputFlags: &outputFlags{sarif: o.sarif}, env: env}
	out.addReports(o.reports, err, filepath.Join(o.pipeline, krm.Kptfile))
	if err := pipeline.JoinFailures(err, out.writeSARIF(ctx)); err != nil {
		return err
	}
	_, err = env.Out.Write(text)
	return err
}

func (o *postRenderOptions) filterStdin(ctx context.Context) ([]byte, error) {
	if err := o.display.trace.begin(); err != nil {
		return nil, err
	}
	announceStdin(o.env)
	text, err := o.env.ReadInput(ctx)
	if err != nil {
		return nil, err
	}
	return o.filter(&o.functions, text, func(runtime *steps.Runtime, manifests []*krm.Resource) ([]*krm.Resource, error) {
		stepsErr := runtime.CheckSteps(ctx, o.env.Console, []string{o.pipeline})
		if err := cmp.Or(stepsErr, krm.CheckHooksInLists(manifests, o.chartDir)); err != nil {
			return nil, err
		}
		if len(manifests) == 0 && !o.guards.allowEmpty {
			return nil, errors.New("there are no manifests on stdin, as after a failed build or with Helm 3's --output-dir; " +
				"if none are expected, pass --allow-empty")
		}
		return o.runPipeline(ctx, runtime, o.pipeline, manifests)
	})
}
