package plugin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kubectl-fnrunner/fnrunner/internal/krm"
	"github.com/kubectl-fnrunner/fnrunner/internal/krm/pipeline"
	"github.com/kubectl-fnrunner/fnrunner/plugin/internal/shim"
)

type postRenderOptions struct {
	runtimeFlags
	in        inputFlags
	display   displayFlags
	guards    guardFlags
	pipeline  string
	logFile   string
	allowExec bool
	install   bool
}

func newPostRender(s *session) *cobra.Command {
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
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.install {
				return installHelmPlugin(s)
			}
			return o.run(cmd.Context(), s)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.pipeline, "pipeline", "", "The package (`DIR`) whose Kptfile has the pipeline")
	flags.BoolVar(&o.install, "install-helm-plugin", false, "Install the plugin that Helm 4's --post-renderer fnrunner needs")
	flags.BoolVar(&o.allowExec, "allow-exec", false, "Let the pipeline run local commands")
	flags.BoolVar(&o.calls.network, "allow-network", false, "Let every function use the cluster's network")
	cmd.MarkFlagsMutuallyExclusive("pipeline", "install-helm-plugin")
	settings := pflag.NewFlagSet("", pflag.ContinueOnError)
	settings.StringVar(&o.logFile, "log-file", "", "Append the messages to `FILE` too, since Helm 4 hides them")
	addSettings(flags, settings)
	o.display.add(cmd)
	o.guards.add(cmd)
	o.in.add(cmd)
	o.calls.addSettings(cmd)
	o.pods.add(cmd)
	return cmd
}

func installHelmPlugin(s *session) error {
	dir, err := shim.InstallHelmPlugin()
	if err != nil {
		return fmt.Errorf("cannot install the Helm plugin: %w", err)
	}
	fmt.Fprintf(s.Out, "Installed the Helm 4 plugin %q in %s.\n", shim.HelmPluginName, dir)
	return nil
}

func isHelmPlugin() bool { return os.Getenv("HELM_PLUGIN_NAME") == shim.HelmPluginName }

// copyToTerminal reaches the user of a program that hides our stderr. There may be no terminal.
func (c *console) copyToTerminal() {
	name := "/dev/tty"
	if runtime.GOOS == "windows" {
		name = "CONOUT$"
	}
	if c.width > 0 {
		return
	}
	if terminal, err := os.OpenFile(name, os.O_WRONLY, 0); err == nil {
		c.copyTo(terminal)
	}
}

func (o *postRenderOptions) run(ctx context.Context, s *session) error {
	if o.logFile != "" {
		log, err := os.OpenFile(o.logFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		if err != nil {
			return flagError("log-file", err)
		}
		s.console.copyTo(log)
	}
	if o.pipeline == "" {
		return errors.New("name the package with --pipeline DIR; from Helm, write --post-renderer-args --pipeline=DIR")
	}
	s.console.quiet = o.display.quiet
	o.spellLatest = true
	functions, err := s.newRuntime(&o.runtimeFlags)
	if err != nil {
		return err
	}
	manifests, err := o.render(ctx, s, functions)
	if err != nil {
		return err
	}
	text, err := krm.Unwrap(manifests)
	if err != nil {
		return err
	}
	if len(manifests) == 0 { // Helm 4 refuses an empty output
		text = []byte("# No manifests.\n")
	}
	_, err = s.Out.Write(text)
	return err
}

func (o *postRenderOptions) render(ctx context.Context, s *session, functions *functionRuntime) ([]*krm.Resource, error) {
	options := o.in.options(s)
	options.ByPackage = true
	manifests, err := interruptibly(ctx, func() ([]*krm.Resource, error) { return krm.ReadManifests(s.In, options.Warn) })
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
	renderer := functions.renderer(ctx)
	renderer.AllowExec = o.allowExec
	renderer.FailOn = o.guards.failOn
	// The package's own resources are not printed, so only the chart's are guarded.
	renderer.AllowEmpty = true
	// A release that is blocked should show every violation at once.
	renderer.KeepGoing = true
	renderer.Display = o.display.display(s.console)
	renderer.Display.Quiet = o.display.quiet || (isHelmPlugin() && !o.display.verbose)
	result, err := renderer.Render(ctx, tree)
	if err != nil {
		return nil, err
	}
	rendered := chart.Manifests(result.Resources)
	if o.guards.allowEmpty {
		return rendered, nil
	}
	return rendered, pipeline.CheckNotEmptied("the chart", manifests, rendered)
}
